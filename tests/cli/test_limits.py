"""Impossible requests, each in a process of its own that has little memory."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from tests.data.helpers import write_images

CAPPED = (
    "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30));"
    "from tf_lifelong.cli import main; sys.exit(main())"
)


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        ("train deep.yaml", "20 levels"),
        ("train date.yaml", "'fast', 'standard' or 'best'"),
        ("train empty.yaml", "empty.yaml is empty"),
        ("train --set model.latent=50000000", "1024"),
        ("train --set training.batch=800000000", "16384"),
        ("train --task loop", "links form a loop"),
        ("generate RUN -n 10000000000", "limit of 10000000"),
    ],
)
def test_the_impossible_is_refused_by_naming_the_limit(tiny_run, tmp_path, arguments, limit):
    (tmp_path / "deep.yaml").write_text("tasks: " + "[" * 3000 + "]" * 3000)
    (tmp_path / "date.yaml").write_text("preset: 2027-02-31")
    (tmp_path / "empty.yaml").touch()
    write_images(tmp_path / "loop", {"cat/1.png": 1})
    (tmp_path / "loop" / "cat" / "again").symlink_to("..")
    before = set(tmp_path.iterdir())
    words = [tiny_run if word == "RUN" else word for word in arguments.split()]
    command = [sys.executable, "-c", CAPPED, *words, "--out", "out"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (output.returncode, output.stderr.count("\n")) == (1, 1), output.stderr
    assert limit.replace(",", "") in output.stderr.replace(",", "")
    assert set(tmp_path.iterdir()) == before


def test_many_images_stream_and_equal_those_of_one_call(cli, tiny_run, tiny_model, monkeypatch):
    count = 6000
    expected = tiny_model.generate(count, seed=4)
    monkeypatch.setattr("tf_lifelong.model.model._PIXELS_GENERATED_AT_ONCE", 500 * 28 * 28)
    monkeypatch.setattr("tf_lifelong.load", lambda *_: tiny_model, raising=False)
    tracemalloc.start()
    try:
        cli("generate", tiny_run, "-n", count, "--seed", 4, "--out", "x.npz")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < expected.x.nbytes / 2
    with np.load("x.npz") as saved:
        for name in ("x", "label", "task"):
            np.testing.assert_array_equal(saved[name], getattr(expected, name))
