"""Tuning of the whole process, which only the command line may do: it owns its process."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

_STDERR = 2
_IDLE_PASSES = ("loop_optimization", "shape_optimization", "implementation_selector")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process(*, training: bool) -> None:
    """Make TensorFlow start quickly and quietly, if a command turns out to need it."""
    if "tensorflow" in sys.modules:
        return
    atexit.register(gc.freeze)  # Python would spend a second collecting graphs on its way out.
    # Looking for plugins reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    # Otherwise TensorFlow reserves every GPU, and a command beside a server runs out of memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")  # Answers must be float32 on a GPU too.
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        sys.meta_path.insert(0, _QuietTensorFlow())
    if training:
        _prefer_onednn()
        _keep_freed_memory()


def discard_stdout() -> None:
    """Keep Python from failing again on a closed pipe, when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _prefer_onednn() -> None:
    """Ask for oneDNN on x86 CPUs without AVX-512 too.

    It saves a fifth of training there. A server must go without: on those CPUs it convolves a
    batch of one image a hundred times more slowly.
    """
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def _keep_freed_memory() -> None:
    """Ask glibc to reuse a step's buffers, instead of mapping fresh pages for each tensor."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)


class _QuietTensorFlow(MetaPathFinder):
    """Silences and trims the start of TensorFlow, wherever in a command it comes."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "tensorflow" else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_quietly(module: ModuleType) -> None:
            # The native libraries print some notices before they read the log level.
            with _native_stderr_discarded(), collector_paused():
                execute(module)
                module.config.list_physical_devices()
            module.get_logger().setLevel(logging.ERROR)
            # Every task traces its step anew, and these passes find nothing in it to change.
            module.config.optimizer.set_experimental_options(dict.fromkeys(_IDLE_PASSES, False))

        spec.loader.exec_module = execute_quietly  # type: ignore[method-assign]
        return spec


@contextmanager
def collector_paused() -> Iterator[None]:
    """Keep the garbage collector from scanning, over and over, what a large import creates."""
    was_enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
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
