"""Learn image tasks one after another, keep no old images, and do not forget.

Each name is imported on first use, so that importing the package does not import TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tf_lifelong.errors import DivergedError, ForgettingError, LifelongError
from tf_lifelong.runtime import start_tensorflow

if TYPE_CHECKING:
    from tf_lifelong.api.learning import learn
    from tf_lifelong.api.loading import load
    from tf_lifelong.api.training import train
    from tf_lifelong.model.model import Model

_HOMES = {
    "train": "api.training",
    "learn": "api.learning",
    "load": "api.loading",
    "Model": "model.model",
}

__all__ = ["DivergedError", "ForgettingError", "LifelongError", "Model", "learn", "load", "train"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not _HOMES[name].startswith("api."):
        start_tensorflow()
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
