"""Keeping BLAS off the cores that other work needs."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from tf_lifelong.config.environment import process_left_alone


def one_blas_thread() -> AbstractContextManager:
    """Return a context in which NumPy and SciPy multiply matrices on the calling thread."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
@process_left_alone()
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  It brings a BLAS of its own, which must be loaded to be found.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
