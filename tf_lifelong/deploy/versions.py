"""Loading the versions of an export, and following its folder as they change."""

import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions, ConfigProto
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from tf_lifelong.deploy.description import (
    DESCRIBE_INPUTS,
    Arrays,
    Description,
    TensorLayout,
    check_layouts,
    check_values,
)
from tf_lifelong.deploy.folders import WARMUP, require_checksums, version_folders
from tf_lifelong.deploy.protocol import (
    DEFAULT_SIGNATURE,
    MAX_BATCH_SIZE,
    Message,
    PredictRequest,
    as_array,
    description_tag,
    shape_of,
)
from tf_lifelong.errors import LifelongError

logger = logging.getLogger(__name__)

SERVED_VERSIONS = 2
"""The previous version stays, for callers that are between `encode` and `decode`."""

_Stamp = frozenset[tuple[Path, int, int, int]]


class Servable:
    """One version's SavedModel, run in a session as TF-Serving runs it. Threads may share it."""

    def __init__(self, folder: Path) -> None:
        require_checksums(folder)
        self.signature_defs = dict((graph := read_graph(folder)).signature_def)
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=session_config())
        with self._session.graph.as_default():
            saver = tf.compat.v1.train.import_meta_graph(graph)
            saver.restore(self._session, str(folder / "variables" / "variables"))
        self._functions = {
            name: self._prepare(definition)
            for name, definition in self.signature_defs.items()
            if definition.inputs
        }
        (text,) = self.run("describe", DESCRIBE_INPUTS)["description"]
        self._description, self.tag = Description.from_json(text), description_tag(text)
        layouts = self._description.inputs
        self.layouts = {**layouts, DEFAULT_SIGNATURE: layouts["encode"]}
        for request in read_warmup(folder):
            signature = request.model_spec.signature_name
            self.run(signature, self.parse(signature, request))

    def parse(self, signature: str, request: Message) -> Arrays:
        """Return a request's tensors as arrays, or raise if the signature cannot take them."""
        tensors = {entry.key: entry.value for entry in request.inputs}
        try:
            # A few bytes can claim any shape, so it is checked before anything is allocated.
            layouts = {
                name: TensorLayout(tf.as_dtype(tensor.dtype).name, shape_of(tensor))
                for name, tensor in tensors.items()
            }
            if (size := check_layouts(self.layouts[signature], layouts)) > MAX_BATCH_SIZE:
                raise LifelongError(f"A request holds at most {MAX_BATCH_SIZE} rows; got {size}.")
            inputs = {name: as_array(tensor) for name, tensor in tensors.items()}
        except (OverflowError, TypeError, ValueError) as error:
            raise LifelongError(f"A tensor cannot be parsed: {error}") from error
        check_values(self._description.catalog, inputs)
        return inputs

    def run(self, signature: str, inputs: Arrays) -> dict[str, np.ndarray]:
        """Return the named outputs of a signature."""
        return self._functions[signature](inputs)

    def _prepare(self, definition: Message) -> Callable[[Arrays], dict[str, np.ndarray]]:
        feeds = {name: tensor.name for name, tensor in definition.inputs.items()}
        fetches = {name: tensor.name for name, tensor in definition.outputs.items()}
        # `Session.run` looks up every name on each call, and the public `make_callable` falls
        # back to it as soon as there are inputs. For a small model that is a fifth of the work.
        call = self._session._make_callable_from_options(
            CallableOptions(feed=feeds.values(), fetch=fetches.values())
        )
        return lambda inputs: dict(
            zip(fetches, call(*(inputs[name] for name in feeds)), strict=True)
        )


def session_config() -> ConfigProto:
    """Return a session's options, which keep it off the GPU unless TF32 is turned off.

    TF32 rounds products to ten bits, so answers would differ from the verified ones. It can only
    be turned off for a whole process, which is not ours to do.
    """
    rounds = (
        tf.config.experimental.tensor_float_32_execution_enabled()
        and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    )
    return ConfigProto(device_count={"GPU": 0} if rounds else {}, allow_soft_placement=True)


def read_graph(version: Path) -> Message:
    """Return the graph and the signatures of a SavedModel."""
    (graph,) = SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs
    return graph


def read_warmup(version: Path) -> Iterator[Message]:
    """Yield the warm-up requests of a SavedModel."""
    for record in tf.data.TFRecordDataset(str(version / WARMUP)).as_numpy_iterator():
        request = PredictionLog.FromString(record).predict_log.request
        yield PredictRequest.FromString(request.SerializeToString())


class Version(NamedTuple):
    """What became of a version's folder. With neither a servable nor an error, it is retired."""

    stamp: _Stamp | None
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
            self.known = {**self.known, number: Version(None)}
            logger.info("Version %d is retired.", number)

    def _offer(self, number: int, folder: Path) -> bool:
        """Return whether a version is served, after loading it if its files have changed."""
        known, stamp = self.known.get(number, Version(None)), _stamp(folder)
        if known.stamp == stamp:
            return known.servable is not None
        try:
            version = Version(stamp, Servable(folder))
            if _stamp(folder) != stamp:
                raise LifelongError("Its files changed while they were read.")
            logger.info("Version %d is %s.", number, "reloaded" if known.servable else "loaded")
        except Exception as error:  # Damaged files raise many types, and none may end the server.
            # While a folder is being replaced, what was loaded from it goes on answering.
            version = Version(stamp, known.servable, str(error))
            logger.warning("The files of version %d cannot be loaded: %s", number, error)
        self.known = {**self.known, number: version}
        return version.servable is not None


def _stamp(folder: Path) -> _Stamp:
    """Return a value that changes when any file of a folder is written or replaced."""
    stats = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
    return frozenset((path, s.st_ino, s.st_size, s.st_ctime_ns) for path, s in stats.items())
