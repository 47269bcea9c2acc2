"""Running a network over more images than should be in flight at once."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from tf_lifelong.images import Shape

_PIXELS_PER_BATCH = 2**17
_SMALL_PER_FULL_BATCH = 6
_LEAST_BATCH = 2
"""Without AVX-512, oneDNN convolves one image far more slowly than two."""


def run_in_batches(
    function: Callable[..., Mapping[str, tf.Tensor]],
    count: int,
    inputs: Callable[[slice], list[np.ndarray]],
    shape: Shape,
) -> dict[str, np.ndarray]:
    """Apply a function to `count` rows, a cache-sized batch at a time, and join its outputs."""
    outputs: dict[str, np.ndarray] = {}
    for start, size in _batches(count, _PIXELS_PER_BATCH // (shape[0] * shape[1])):
        rows, used = slice(start, start + size), min(size, count - start)
        arrays = [x if used == size else np.resize(x, (size, *x.shape[1:])) for x in inputs(rows)]
        for name, tensor in function(*arrays).items():
            if not start:
                outputs[name] = np.empty((count, *tensor.shape[1:]), tensor.dtype.as_numpy_dtype)
            outputs[name][rows] = tensor.numpy()[:used]
    return outputs


def _batches(count: int, full: int) -> Iterator[tuple[int, int]]:
    """Yield the start and the size of each batch. The last may need padding.

    There are only three sizes, because oneDNN keeps megabytes of buffers for each one it meets.
    """
    if count <= _LEAST_BATCH:
        yield 0, _LEAST_BATCH
        return
    rest, small = count - count % full, max(_LEAST_BATCH, full // _SMALL_PER_FULL_BATCH)
    yield from ((start, full) for start in range(0, rest, full))
    yield from ((start, small) for start in range(rest, count, small))
