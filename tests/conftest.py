"""Fixtures that many tests share."""

import os
import shutil

import pytest

import tf_lifelong
from tests.support import TINY, photos, sample, write_tiny_backbone
from tf_lifelong.cli.process import tune_process

tune_process(training=True)


def pytest_configure():
    """Split the CPU in two before TensorFlow starts, for the tests of replicas."""
    import tensorflow as tf

    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)


@pytest.fixture(scope="session")
def two_replicas():
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(scope="session")
def tiny_model(tiny_run):
    return tf_lifelong.load(tiny_run)


@pytest.fixture
def run_copy(tiny_run, tmp_path):
    """A copy of `tiny_run` to change."""
    return shutil.copytree(tiny_run, tmp_path / "run")


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A run of two barely trained tasks: three digits, then two garments. Do not change it."""
    run = tmp_path_factory.mktemp("tiny") / "run"
    sources = sample("mnist", range(3)), sample("fashion", range(2))
    tf_lifelong.train(*sources, names=["digits", "clothes"], out=run, progress=False, **TINY)
    return run


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep converted backbones out of the user's cache, and leave the Hub's where it is."""
    usual = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", f"{usual}/huggingface"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    return write_tiny_backbone(tmp_path_factory.mktemp("backbone") / "tiny-dino")


@pytest.fixture(scope="session")
def photo_run(tiny_backbone, tmp_path_factory):
    """A run of class statistics alone, on two tasks of two classes. Do not change it."""
    run = tmp_path_factory.mktemp("photos") / "run"
    sources = photos("sky", "tower"), photos("trees", "petals")
    tf_lifelong.train(
        *sources, names=["spring", "summer"], out=run, backbone=tiny_backbone, generator=False
    )
    return run


@pytest.fixture(scope="session")
def drawing_run(tiny_backbone, tmp_path_factory):
    """A backbone and a barely trained generator; `lake` is too small to draw. Do not change it."""
    run, (images, labels) = (
        tmp_path_factory.mktemp("drawing") / "run",
        photos("sky", "tower", "lake"),
    )
    settings = TINY | {"backbone": tiny_backbone}
    tf_lifelong.train((images[:84], labels[:84]), out=run, progress=False, **settings)
    return run
