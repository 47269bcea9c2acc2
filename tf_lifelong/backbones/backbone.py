"""A frozen backbone, as a model holds and runs it.

KerasHub defines the network. It is converted once to ONNX graphs, which are cached, so later
commands get features several times faster and need not start TensorFlow.
"""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tf_lifelong.backbones.record import BackboneRecord, fetch_backbone
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing, Shape, fit_nhwc
from tf_lifelong.store.files import atomically

if TYPE_CHECKING:
    from tf_lifelong.backbones.network import BackboneNetwork

logger = logging.getLogger(__name__)

_GRAPH_REVISION = 3
"""Raise this when the conversion changes, so that cached graphs are made again."""
_LEAST_FAST_COSINE = 0.98
_FLOAT_TOLERANCE = 1e-4
_OUTPUT_VARIANCE, _EARLIER_LAYER_VARIANCE, _SPREAD_VARIANCE = 0.5, 0.2, 0.05

Run = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Backbone:
    """Turns uint8 images into features of unit length."""

    record: BackboneRecord
    weights: bytes
    """The publisher's safetensors file, with every weight and statistic of the network."""

    @classmethod
    def fetch(cls, choice: str, size: int | None = None) -> Backbone:
        """Return the backbone of a known name, an hf:// address or a folder."""
        return cls(*fetch_backbone(choice, size))

    @property
    def shape(self) -> Shape:
        """The shape of the images that it takes."""
        return self.record.size, self.record.size, 3

    @cached_property
    @process_left_alone()
    def network(self) -> "BackboneNetwork":
        """The TensorFlow form, from which the graphs and the exports are made."""
        from tf_lifelong.backbones.network import BackboneNetwork

        return BackboneNetwork(self.record, self.weights)

    def features(self, images: np.ndarray, *, fast: bool = False) -> np.ndarray:
        """Return a row for each image. The `fast` form computes its dense layers in int8."""
        run = self._fast if fast else self._exact
        # An image for each core is faster than all the cores on each image.
        with ThreadPoolExecutor(_cores()) as pool:
            return np.array(list(pool.map(run, images)))

    def typical_variance(self, width: int) -> np.ndarray:
        """Return roughly how much each of `width` features varies within a class of photos."""
        variance = np.full(width, _EARLIER_LAYER_VARIANCE / width, np.float32)
        variance[: self.record.embedding_size] = _OUTPUT_VARIANCE / width
        if self.record.embedding_size and self.record.is_transformer:
            variance[-self.record.embedding_size :] = _SPREAD_VARIANCE / width
        return variance

    @cached_property
    def _exact(self) -> Run:
        return _open_graph(self._graph("float32"))

    @cached_property
    def _fast(self) -> Run:
        return _open_graph(self._graph("int8"))

    def _graph(self, precision: str) -> bytes:
        try:
            return self._cache_path(precision).read_bytes()
        except OSError:
            return self._converted[precision]

    def _cache_path(self, precision: str) -> Path:
        from platformdirs import user_cache_path

        name = f"{self.record.fingerprint}-{_GRAPH_REVISION}-{precision}.onnx"
        return user_cache_path("tf-lifelong") / name

    @cached_property
    @process_left_alone()
    def _converted(self) -> dict[str, bytes]:
        logger.info("Preparing %s for this machine. That happens once.", self.record.name)
        from filelock import FileLock
        from sklearn.datasets import load_sample_images

        from tf_lifelong.backbones.conversion import fused_graph, quantise_products

        photos = fit_nhwc(np.array(load_sample_images().images), Preprocessing(self.shape))
        expected = self.network(photos).numpy()
        graph = fused_graph(self.network)
        exact = graph.SerializeToString()
        if not np.allclose(list(map(_open_graph(exact), photos)), expected, 0, _FLOAT_TOLERANCE):
            raise LifelongError(
                f"The backbone {self.record.name} is not supported: its ONNX form gives other "
                "features than its Keras form."
            )
        quantise_products(graph)
        fast = graph.SerializeToString()
        # Some networks have a few huge activations, which leave int8 no precision for the rest.
        cosines = np.sum(expected * list(map(_open_graph(fast), photos)), axis=1)
        graphs = {"float32": exact, "int8": fast if cosines.min() >= _LEAST_FAST_COSINE else exact}
        for precision, content in graphs.items():
            path = self._cache_path(precision)
            # A cache that cannot be written only costs the next command this conversion.
            with suppress(LifelongError, OSError), FileLock(path.with_suffix(".lock")):  # noqa: SIM117
                with atomically(path) as draft:
                    draft.write_bytes(content)
        return graphs


@process_left_alone()
def _open_graph(graph: bytes) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda image: session.run(None, {"image": image[None]})[0][0]


@cache
@process_left_alone()
def _cores() -> int:
    from joblib import cpu_count  # It heeds a container's limit, which os.cpu_count does not.

    return cpu_count()
