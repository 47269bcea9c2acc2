"""One version of the SavedModel, loaded and warmed up."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_lifelong.deploy.checks import check_layouts, check_values
from tf_lifelong.deploy.description import DESCRIBE_INPUTS, Description, TensorLayout
from tf_lifelong.deploy.folders import require_checksums
from tf_lifelong.deploy.protocol import DEFAULT_SIGNATURE, MAX_BATCH_SIZE
from tf_lifelong.deploy.warmup import read_warmup
from tf_lifelong.errors import LifelongError
from tf_lifelong.store.format import Arrays


class Servable:
    """Runs the signatures in a session, as TF-Serving does. Threads may share it."""

    def __init__(self, folder: Path) -> None:
        require_checksums(folder)
        (meta_graph,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        with self._session.graph.as_default():
            saver = tf.compat.v1.train.import_meta_graph(meta_graph)
            saver.restore(self._session, str(folder / "variables" / "variables"))
        self.signature_defs = dict(meta_graph.signature_def)
        (text,) = self.run("describe", DESCRIBE_INPUTS)["description"]
        self._description = Description.from_json(text)
        layouts = self._description.inputs
        self.layouts = {**layouts, DEFAULT_SIGNATURE: layouts["encode"]}
        for request in read_warmup(folder):
            signature = request.model_spec.signature_name
            self.run(signature, self.parse(signature, request.inputs))

    def parse(self, signature: str, tensors: Mapping[str, TensorProto]) -> Arrays:
        """Return a request's tensors as arrays, or raise if the signature cannot take them."""
        try:
            # A few bytes can claim any shape, so it is checked before anything is allocated.
            layouts = {name: _layout(tensor) for name, tensor in tensors.items()}
            if (size := check_layouts(self.layouts[signature], layouts)) > MAX_BATCH_SIZE:
                raise LifelongError(f"A request holds at most {MAX_BATCH_SIZE} rows; got {size}.")
            inputs = {name: tf.make_ndarray(tensor) for name, tensor in tensors.items()}
        except (OverflowError, TypeError, ValueError) as error:
            raise LifelongError(f"A tensor cannot be parsed: {error}") from error
        check_values(self._description.catalog, inputs)
        return inputs

    def run(self, signature: str, inputs: Arrays) -> dict[str, np.ndarray]:
        """Return the named outputs of a signature."""
        definition = self.signature_defs[signature]
        feeds = {definition.inputs[name].name: array for name, array in inputs.items()}
        fetches = {name: tensor.name for name, tensor in definition.outputs.items()}
        return self._session.run(fetches, feeds)


def _layout(tensor: TensorProto) -> TensorLayout:
    shape = tuple(dimension.size for dimension in tensor.tensor_shape.dim)
    return TensorLayout(tf.as_dtype(tensor.dtype).name, shape)
