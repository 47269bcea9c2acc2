"""The learning methods. To add one, write a module here whose `METHOD` is a `Method` subclass.

The module `my_method.py` is `--method my-method`.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from tf_lifelong.methods.shared.stages import Stage

if TYPE_CHECKING:
    from tf_lifelong.methods.shared.context import TaskContext

_SAME_CODE = {"joint": "vaegan", "finetune": "vae-replay"}
"""Methods that differ from another only in the settings that presets.yaml gives them."""


def network_stages(context: "TaskContext") -> Sequence[Stage]:
    """Return the stages in which the chosen method trains the networks."""
    name = _SAME_CODE.get(context.config.method, context.config.method)
    return import_module(f"{__name__}.{name.replace('-', '_')}").METHOD(context).stages()
