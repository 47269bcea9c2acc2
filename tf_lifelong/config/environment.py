"""Keeping our dependencies from changing the process of whoever calls us."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

_SET_BY_IMPORTS = (
    "TF_",
    "TF2_",
    "TPU_",
    "KMP_",
    "ENABLE_RUNTIME_",
    "KERAS_",
    "CUDA_MODULE_",
    "HDF5_PLUGIN_",
)
"""The starts of the variables that TensorFlow, tf2onnx and scikit-learn set as they load."""


@contextmanager
def process_left_alone() -> Iterator[None]:
    """Undo what libraries do to the environment within a block, and shield the root logger.

    absl and ONNX Runtime give the root logger a handler if it has none, after which the caller's
    own `logging.basicConfig` would do nothing. TensorFlow takes each new task's functions for
    needless retracing, and that warning is held back.
    """
    before = _library_variables()
    # This handler prints what Python prints when there is none.
    stand_in = None if logging.root.handlers else logging.lastResort or logging.NullHandler()
    if stand_in:
        logging.root.addHandler(stand_in)
    tensorflow = logging.getLogger("tensorflow")
    tensorflow.addFilter(quiet := lambda record: "tf.function retracing" not in str(record.msg))
    try:
        yield
    finally:
        tensorflow.removeFilter(quiet)
        if stand_in:
            logging.root.removeHandler(stand_in)
        if (after := _library_variables()) != before:
            for name in after.keys() - before.keys():
                os.environ.pop(name, None)
            os.environ.update(before)


def _library_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith(_SET_BY_IMPORTS)}
