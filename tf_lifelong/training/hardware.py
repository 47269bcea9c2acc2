"""Choosing the distribution strategy, the precision and the compiler from the hardware."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import tensorflow as tf

from tf_lifelong.config.settings import GRAIN, Training
from tf_lifelong.errors import LifelongError

_NVIDIA_DRIVER = Path("/proc/driver/nvidia")
_CPU_INFO = Path("/proc/cpuinfo")
_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}
_FIRST_BFLOAT16_GPU = (8, 0)


@cache
def default_strategy() -> tf.distribute.Strategy:
    """Return a strategy over the workers in TF_CONFIG, or else over this machine's devices."""
    if not os.environ.get("TF_CONFIG"):
        return tf.distribute.MirroredStrategy(tf.config.list_logical_devices("GPU") or ["CPU:0"])
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, KeyError, RuntimeError, tf.errors.OpError) as error:
        raise LifelongError(f"Cannot join the cluster in TF_CONFIG: {error}") from error


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Return whether this process is the one that writes."""
    return bool(strategy.extended.should_checkpoint)


def workers_agree(strategy: tf.distribute.Strategy, numbers: Sequence[int]) -> bool:
    """Return whether every worker has the same `numbers`."""
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return True
    everyone = strategy.gather(strategy.run(lambda: tf.constant([numbers])), axis=0)
    return bool(tf.reduce_all(everyone == numbers))


def require_even_shares(strategy: tf.distribute.Strategy) -> None:
    """Raise unless the replicas can share each part of a batch evenly."""
    if GRAIN % strategy.num_replicas_in_sync:
        raise LifelongError(
            f"The number of devices must divide {GRAIN}; got {strategy.num_replicas_in_sync}. "
            "Hide some with CUDA_VISIBLE_DEVICES."
        )


def dtype_policy(settings: Training, strategy: tf.distribute.Strategy) -> str:
    """Return the Keras policy to train under. Weights are float32 under either.

    Workers must all take the same one, or their copies of the weights drift apart.
    """
    mixed = settings.precision == "bfloat16"
    if settings.precision == "auto":
        mixed = workers_agree(strategy, [int(_has_bfloat16())]) and _has_bfloat16()
    return "mixed_bfloat16" if mixed else "float32"


def describe_devices(strategy: tf.distribute.Strategy) -> str:
    """Return what will train, in words, with the remedy if a GPU is going unused."""
    kind = "GPU" if "GPU" in strategy.extended.worker_devices[0] else "CPU"
    count = strategy.num_replicas_in_sync
    text = f"the {kind}" if count == 1 else f"{count} {kind}s"
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if _NVIDIA_DRIVER.exists() and not hidden and not tf.config.list_physical_devices("GPU"):
        text += (
            ". This machine has an NVIDIA GPU that TensorFlow cannot use: install CUDA's libraries "
            'with `pip install ".[gpu]"`'
        )
    return text


@contextmanager
def surviving_workers() -> Iterator[None]:
    """Explain the errors with which the other workers learn that one is gone."""
    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        raise LifelongError("A worker was lost. Restart them all to resume.") from error


@contextmanager
def compilation(settings: Training) -> Iterator[None]:
    """Let XLA compile what it can of the step, on GPUs; it slows convolutions down on CPUs.

    Clustering, unlike `jit_compile`, steps around the augmentation ops, which XLA lacks.
    """
    if tf.config.optimizer.get_jit() or not (
        settings.xla and tf.config.list_logical_devices("GPU")
    ):
        yield
        return
    tf.config.optimizer.set_jit("autoclustering")
    try:
        yield
    finally:
        tf.config.optimizer.set_jit(False)


def _has_bfloat16() -> bool:
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        return all(d.get("compute_capability", (0, 0)) >= _FIRST_BFLOAT16_GPU for d in details)
    # Without oneDNN, bfloat16 convolutions are emulated and some twenty times slower.
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":
        return False
    return _CPU_INFO.exists() and not _BFLOAT16_FLAGS.isdisjoint(_CPU_INFO.read_text().split())
