"""Learn image tasks one after another, keep no old images, and do not forget.

Each name is imported on first use, so that importing the package does not import TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tf_lifelong.errors import DivergedError, ForgettingError, LabelError, LifelongError

if TYPE_CHECKING:
    from tf_lifelong.api.checking import check
    from tf_lifelong.api.deployment import export, serve
    from tf_lifelong.api.editing import merge, rename, rollback
    from tf_lifelong.api.estimator import LifelongClassifier
    from tf_lifelong.api.evaluating import evaluate
    from tf_lifelong.api.forgetting import forget
    from tf_lifelong.api.learning import learn
    from tf_lifelong.api.loading import classify, info, load
    from tf_lifelong.api.reporting import report
    from tf_lifelong.api.training import train
    from tf_lifelong.deploy.client import Client
    from tf_lifelong.model.model import Model

_HOMES = {
    "train": "api.training",
    "learn": "api.learning",
    "load": "api.loading",
    "info": "api.loading",
    "classify": "api.loading",
    "rename": "api.editing",
    "merge": "api.editing",
    "rollback": "api.editing",
    "forget": "api.forgetting",
    "check": "api.checking",
    "evaluate": "api.evaluating",
    "report": "api.reporting",
    "export": "api.deployment",
    "serve": "api.deployment",
    "LifelongClassifier": "api.estimator",
    "Client": "deploy.client",
    "Model": "model.model",
}

__all__ = [
    "Client",
    "DivergedError",
    "ForgettingError",
    "LabelError",
    "LifelongClassifier",
    "LifelongError",
    "Model",
    "check",
    "classify",
    "evaluate",
    "export",
    "forget",
    "info",
    "learn",
    "load",
    "merge",
    "rename",
    "report",
    "rollback",
    "serve",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
