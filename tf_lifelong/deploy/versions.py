"""Loading the versions of an export, and following its folder as they change."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from tf_lifelong.deploy.description import (
    DESCRIBE_INPUTS,
    Description,
    TensorLayout,
    check_layouts,
    check_values,
)
from tf_lifelong.deploy.folders import WARMUP, require_checksums, version_folders
from tf_lifelong.deploy.protocol import DEFAULT_SIGNATURE, MAX_BATCH_SIZE
from tf_lifelong.errors import LifelongError
from tf_lifelong.store.format import Arrays

logger = logging.getLogger(__name__)

SERVED_VERSIONS = 2
"""The previous version stays, for callers that are between `encode` and `decode`."""

_Stamp = frozenset[tuple[Path, int, int]]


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


def read_warmup(version: Path) -> Iterator[PredictRequest]:
    """Yield the requests of a version."""
    for record in tf.data.TFRecordDataset(str(version / WARMUP)).as_numpy_iterator():
        yield PredictionLog.FromString(record).predict_log.request


class Version(NamedTuple):
    """What became of a version's folder. With neither a servable nor an error, it is retired."""

    stamp: _Stamp
    servable: Servable | None = None
    error: str | None = None


class Versions:
    """The versions seen under a base path. One thread refreshes, and any number read."""

    def __init__(self, base_path: Path) -> None:
        self.base_path = base_path
        self.known: dict[int, Version] = {}
        """Replaced and never changed, so that readers need no lock."""

    def served(self) -> dict[int, Servable]:
        """Return the versions that take requests."""
        return {number: each.servable for number, each in self.known.items() if each.servable}

    def refresh(self) -> None:
        """Load new versions, and only then retire the ones that they replace."""
        wanted: list[int] = []
        for number, folder in version_folders(self.base_path).items():
            if len(wanted) < SERVED_VERSIONS and self._offer(number, folder):
                wanted.append(number)
        # With nothing to replace them, as when a mount has gone, the loaded ones stay.
        for number in self.served().keys() - wanted if wanted else ():
            self.known = {**self.known, number: Version(frozenset())}
            logger.info("Version %d is retired.", number)

    def _offer(self, number: int, folder: Path) -> bool:
        """Return whether a version is served, after loading it if its files are new."""
        known = self.known.get(number)
        if known and known.servable:
            return True
        stamp = _stamp(folder)
        if known and known.error and known.stamp == stamp:
            return False
        try:
            version = Version(stamp, Servable(folder))
            logger.info("Version %d is loaded.", number)
        except Exception as error:  # Damaged files raise many types, and none may end the server.
            version = Version(stamp, error=str(error))
            logger.warning("Version %d is not served: %s", number, error)
        self.known = {**self.known, number: version}
        return version.servable is not None


def _stamp(folder: Path) -> _Stamp:
    """Return a value that changes when a copy in progress, or a repair, changes the files."""
    stats = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
    return frozenset((path, stat.st_size, stat.st_ctime_ns) for path, stat in stats.items())
