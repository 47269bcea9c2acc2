"""Where decoded images are kept: in memory, or in a nameless file once they would crowd it."""

import tempfile
from collections.abc import Iterable

import numpy as np
import psutil

from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Shape

MEMORY_SHARE = 0.25


def build_store(batches: Iterable[np.ndarray], shape: Shape) -> np.ndarray:
    """Join uint8 NHWC batches, whose total size need not be known, without a second copy."""
    budget = MEMORY_SHARE * psutil.virtual_memory().available
    remaining = (batch.tobytes() for batch in batches)
    pixels = bytearray()
    for content in remaining:
        pixels += content
        if len(pixels) > budget:
            return _spill(pixels, remaining).reshape(-1, *shape)
    return np.frombuffer(pixels, np.uint8).reshape(-1, *shape)


def _spill(head: bytearray, tail: Iterable[bytes]) -> np.ndarray:
    try:
        # The file has no name, so the system reclaims it however this process ends.
        with tempfile.TemporaryFile() as file:
            file.write(head)
            head.clear()
            file.writelines(tail)
            file.flush()
            return np.memmap(file, np.uint8, mode="r")
    except OSError as error:
        raise LifelongError(
            f"The decoded images are too large for memory, and {tempfile.gettempdir()} cannot "
            f"take them: {error.strerror}. Set TMPDIR to a folder on a disk with more room."
        ) from error
