"""The edge example, in a process that can import neither TensorFlow nor this package."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.deploy.models import real_images
from tf_lifelong import Client, export
from tf_lifelong.deploy.server import Server
from tf_lifelong.model.inference import Inference

EDGE = Path(__file__).parents[2] / "export" / "edge.py"
ISOLATED = """
import runpy, sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "tf_lifelong", "onnx", "pydantic"]))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def edge(*arguments):
    command = [sys.executable, "-c", ISOLATED, EDGE, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return [line.split("\t") for line in done.stdout.splitlines()], done


@pytest.mark.parametrize("name", ["grown", "colour, odd, mixed, task from z", "no classes"])
def test_it_classifies_as_the_model_does_and_generates(exported, name, tmp_path):
    model, _, folder = exported(name)
    for index, photo in enumerate(real_images((45, 60, 3), 4)):
        Image.fromarray(photo).save(tmp_path / f"{index}.jpg")
    expected = model.encode(tmp_path)
    rows, _ = edge(folder, "classify", *expected.path)
    _, labels, probabilities, tasks, *_ = zip(*rows, strict=True)
    assert [*labels, *tasks] == [*expected.label, *expected.task]
    best = expected.class_probs.max(axis=1, initial=0)
    np.testing.assert_allclose(np.array(probabilities, float), best, atol=2e-4)

    task = model.catalog.tasks[1]
    rows, _ = edge(folder, "generate", tmp_path / "out", "-n", "3", "--task", task)
    assert [row[2] for row in rows] == [task] * 3
    with Image.open(rows[0][0]) as image:
        assert np.atleast_3d(image).shape == model.preprocessing.shape


def test_mistakes_get_one_line(grown, int8_encoder, tmp_path):
    for arguments, message in [
        ((grown.onnx, "classify", EDGE), "damaged"),
        ((grown.onnx, "generate", tmp_path, "--task", "digits", "--label", "coat"), "no such"),
        ((int8_encoder.onnx, "generate", tmp_path), "generator.onnx"),
    ]:
        _, done = edge(*arguments)
        assert done.returncode == 1
        assert message in done.stderr.splitlines()[-1]
        assert "Traceback" not in done.stderr


def test_the_edge_and_the_client_call_the_same_images_unknown(exported, tmp_path, monkeypatch):
    encode = Inference.encode

    def brightness_as_novelty(self, image):
        return encode(self, image) | {"novelty": tf.cast(image, tf.float32)[:, 0, 0, 0] / 255}

    monkeypatch.setattr(Inference, "encode", brightness_as_novelty)
    saved_model, folder = export(replace(exported("grey").model), tmp_path, encoder_only=True)
    levels = np.uint8([0, 242, 243])
    images = np.tile(levels[:, None, None, None], (1, 28, 28, 1))
    files = [tmp_path / f"{level}.png" for level in levels]
    for image, file in zip(images, files, strict=True):
        Image.fromarray(image.squeeze()).save(file)
    rows, _ = edge(folder, "classify", *files)
    assert [row[4] for row in rows] == ["known", "known", "unknown"]
    with Server(saved_model.parent) as server, Client(server.address) as client:
        result = client.classify(images)
    np.testing.assert_allclose(result.novelty, levels / 255, atol=1e-6)
    assert list(result.unknown) == [False, False, True]
