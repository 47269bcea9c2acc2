"""Comparing an export with the Python model, before anyone can load it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from tf_lifelong.deploy.shipment import ExportedModel
from tf_lifelong.errors import LifelongError
from tf_lifelong.store.format import Arrays

Route = Callable[[str, Arrays], Arrays]
"""Runs a signature on named inputs."""

_PROBES = 64
_SEED = 2**31
"""Far from the seeds that calibrate int8, so that these images are new to it."""
_FLOAT_TOLERANCE = 1e-4
_PIXEL_TOLERANCE = 1
_INT8_TOLERANCE = 0.1


def verify(exported: ExportedModel, name: str, route: Route, *, int8_encoder: bool = False) -> None:
    """Raise unless a route gives the model's answers, on a batch and on a single row."""
    with _full_float32():
        for signature, inputs in exported.generated_inputs(_PROBES, _SEED).items():
            coarse = int8_encoder and signature == "encode"
            single = {key: array[:1] for key, array in inputs.items()}
            for batch in [inputs] if coarse else [inputs, single]:
                actual = route(signature, batch)
                for output, expected in exported.run(signature, batch).items():
                    if problem := _mismatch(actual[output], expected, coarse):
                        advice = " Export it without int8." if coarse else ""
                        raise LifelongError(
                            f"Nothing was exported: in {name}, {output} of {signature} "
                            f"{problem}.{advice}"
                        )


def _mismatch(actual: np.ndarray, expected: np.ndarray, coarse: bool) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
    difference = np.abs(actual.astype(np.float64) - expected)
    if coarse:
        error, limit = difference.sum() / (np.abs(expected).sum() or 1), _INT8_TOLERANCE
    elif expected.dtype == np.uint8:
        error, limit = difference.max(), _PIXEL_TOLERANCE
    else:
        error = difference.max(initial=0) / np.abs(expected).max(initial=1)
        limit = _FLOAT_TOLERANCE
    return None if error <= limit else f"differs from the model's by {error:.2g}, over {limit}"


@contextmanager
def _full_float32() -> Iterator[None]:
    """Keep a GPU from rounding products to ten bits, which is more than the tolerance."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)
