"""The checks that every metric makes of its input."""

import numpy as np

from tf_lifelong.errors import LifelongError


def as_sample(values: np.ndarray, metric: str, minimum: int) -> np.ndarray:
    """Return at least `minimum` finite vectors as a float64 matrix, one a row."""
    sample = np.asarray(values, np.float64)
    if sample.ndim != 2:
        raise LifelongError(f"{metric} takes one vector a row; got the shape {sample.shape}.")
    if len(sample) < minimum:
        raise LifelongError(f"{metric} needs {minimum} or more samples; got {len(sample)}.")
    if not np.isfinite(sample).all():
        raise LifelongError(f"{metric} needs finite values; got NaN or infinity.")
    return sample


def as_sample_pair(
    first: np.ndarray, second: np.ndarray, metric: str, minimum: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return two samples from one vector space."""
    first, second = as_sample(first, metric, minimum), as_sample(second, metric, minimum)
    if first.shape[1] != second.shape[1]:
        raise LifelongError(
            f"{metric} compares vectors of one length; got {first.shape[1]} and {second.shape[1]}."
        )
    return first, second


def require_equal_counts(first: np.ndarray, second: np.ndarray, metric: str) -> None:
    """Refuse two arrays whose rows cannot be paired."""
    if len(first) != len(second):
        raise LifelongError(
            f"{metric} needs two arrays with equally many rows; got {len(first)} and {len(second)}."
        )
