"""Starting TensorFlow: late, since it takes seconds, and without its start-up chatter."""

import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_STDERR = 2


def prefer_onednn() -> None:
    """Ask for oneDNN on x86 CPUs without AVX-512 too, before TensorFlow starts.

    It saves a fifth of training there. A server must go without: on those CPUs it convolves a
    batch of one image a hundred times more slowly.
    """
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def start_tensorflow() -> None:
    """Import TensorFlow quietly, unless the user has imported it or asked for its log."""
    if "tensorflow" in sys.modules or os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    # The native libraries print some notices before they read the log level.
    with _native_stderr_discarded(), collector_paused():
        import tensorflow as tf

        tf.config.list_physical_devices()
    tf.get_logger().setLevel(logging.ERROR)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Keep the garbage collector from scanning, over and over, what a large import creates."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


@contextmanager
def _native_stderr_discarded() -> Iterator[None]:
    sys.stderr.flush()
    saved = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), _STDERR)
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
