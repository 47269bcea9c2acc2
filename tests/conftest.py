"""Fixtures that many tests share."""

import pytest

import tf_lifelong
from tests.support import TINY, sample
from tf_lifelong.runtime import start_tensorflow

start_tensorflow()


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A run of two barely trained tasks: three digits, then two garments. Do not change it."""
    run = tmp_path_factory.mktemp("tiny") / "run"
    sources = sample("mnist", range(3)), sample("fashion", range(2))
    tf_lifelong.train(*sources, names=["digits", "clothes"], out=run, progress=False, **TINY)
    return run
