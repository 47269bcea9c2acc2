"""Running a network over more images than should be in flight at once."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from tf_lifelong.images import Shape

_PIXELS_PER_BATCH = 2**17


def run_in_batches(
    function: Callable[..., Mapping[str, tf.Tensor]],
    count: int,
    inputs: Callable[[slice], list[np.ndarray]],
    shape: Shape,
) -> dict[str, np.ndarray]:
    """Apply a function to `count` rows, a cache-sized batch at a time, and join its outputs."""
    size = _PIXELS_PER_BATCH // (shape[0] * shape[1])
    outputs: dict[str, np.ndarray] = {}
    for start in range(0, max(count, 1), size):
        rows = slice(start, start + size)
        for name, tensor in function(*inputs(rows)).items():
            if not start:
                outputs[name] = np.empty((count, *tensor.shape[1:]), tensor.dtype.as_numpy_dtype)
            outputs[name][rows] = tensor
    return outputs
