import hashlib
import json
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
from sklearn.datasets import load_sample_images

import tf_lifelong
from tests.support import photos, write_tiny_backbone
from tf_lifelong import LifelongError
from tf_lifelong.backbones import record
from tf_lifelong.backbones.backbone import Backbone
from tf_lifelong.images import Preprocessing, fit_nhwc


@pytest.fixture
def hub(tiny_backbone, tmp_path, monkeypatch):
    """A Hub that holds the tiny backbone, under the known name `tiny`."""
    snapshot = shutil.copytree(tiny_backbone, tmp_path / "abc123")
    (snapshot / record.PREPROCESSOR).write_text('{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}')
    digest = hashlib.sha256((snapshot / record.WEIGHTS).read_bytes()).hexdigest()
    monkeypatch.setitem(
        record.BACKBONES, "tiny", record.Release("org/tiny", "abc123", digest, "MIT")
    )
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda _, name, revision: snapshot / name
    )
    return snapshot


def test_one_record_pins_a_backbone(hub):
    named, addressed = (Backbone.fetch(choice).record for choice in ("tiny", "hf://org/other"))
    assert (named.source, named.revision, named.licence) == ("hf://org/tiny", "abc123", "MIT")
    assert (named.size, named.mean, named.std) == (32, (0, 0, 0), (1, 1, 1))
    assert (addressed.revision, addressed.sha256) == ("abc123", named.sha256)
    assert (
        addressed.fingerprint == named.fingerprint != Backbone.fetch("tiny", 16).record.fingerprint
    )


def test_a_cut_download_is_named(hub):
    (hub / record.WEIGHTS).write_bytes((hub / record.WEIGHTS).read_bytes()[:-1])
    with pytest.raises(LifelongError, match=r"expected hash.*Delete .*model\.safetensors"):
        Backbone.fetch("tiny")


def test_without_a_network_photos_get_a_message_and_no_other_model(hub, monkeypatch, tmp_path):
    def fail(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    images = np.random.default_rng(0).integers(256, size=(4, 100, 120, 3), dtype=np.uint8)
    with pytest.raises(LifelongError, match=r"dinov2-small.*--backbone none.*no route"):
        tf_lifelong.train(images, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "bert"}, r"\(bert\) is not supported"),
        ({"registered_name": "os.system"}, "is not supported"),
        ({"hidden_size": 48}, "cannot be loaded"),
        ("pickle", "pickled weights are never loaded"),
        ("cut", "cannot be loaded"),
        ("gone", "there is no folder"),
    ],
)
def test_a_folder_that_cannot_be_used_says_why(tmp_path, change, message):
    folder = write_tiny_backbone(tmp_path / "backbone")
    config, weights = folder / record.CONFIG, folder / record.WEIGHTS
    if change == "pickle":
        weights.rename(folder / "pytorch_model.bin")
    elif change == "cut":
        weights.write_bytes(weights.read_bytes()[:5000])
    elif change == "gone":
        shutil.rmtree(folder)
    else:
        config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(LifelongError, match=message):
        tf_lifelong.train(photos("sky", per_class=4), backbone=folder, generator=False)


def test_every_form_gives_the_same_features_whatever_the_neighbours(tiny_backbone):
    backbone = Backbone.fetch(str(tiny_backbone))
    images = fit_nhwc(photos("sky", "trees", per_class=4)[0], Preprocessing(backbone.shape))
    exact, fast = backbone.features(images), backbone.features(images, fast=True)
    np.testing.assert_allclose(exact, backbone.network(images), atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(exact, axis=1), 1, atol=1e-5)
    assert 0.99 < np.sum(exact * fast, axis=1).min() < 1
    np.testing.assert_array_equal(backbone.features(images[-1:], fast=True), fast[-1:])


def test_a_stored_classifier_learns_and_classifies_without_tensorflow(photo_run, tmp_path):
    run = shutil.copytree(photo_run, tmp_path / "run")
    images, labels = photos("leaves")
    np.savez(tmp_path / "leaves.npz", x=images, y=labels)
    program = (
        "import sys, tf_lifelong as tl; run, source = sys.argv[1:];"
        "tl.learn(run, source, accept_forgetting=True);"
        "right = tl.classify(run, source).label == 'leaves';"
        "print(right.mean() > 0.7, 'tensorflow' in sys.modules)"
    )
    command = [sys.executable, "-c", program, run, tmp_path / "leaves.npz"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "True False\n"


# The start of the class token that `transformers` gives for two photographs, at unit length.
TRANSFORMERS = [
    [-0.0605, -0.0271, -0.0222, -0.0913, -0.0443, -0.0171],
    [0.0929, 0.0209, -0.0124, -0.0664, 0.0068, 0.0656],
]


@pytest.mark.pretrained
def test_the_real_dinov2_agrees_with_transformers_and_tells_scenes_apart():
    classes = "sky", "tower", "trees", "petals"
    model = tf_lifelong.train(
        photos(*classes, per_class=8), backbone="dinov2-small", generator=False
    )
    encoding = model.encode(np.array(load_sample_images().images))
    np.testing.assert_allclose(encoding.embedding[:, :6], TRANSFORMERS, atol=0.005)
    images, labels = photos(*classes, per_class=5, seed=1)
    assert np.mean(model.classify(images).label == labels) >= 0.9
    assert model.classify(np.zeros((1, 40, 40, 3), np.uint8)).novelty > np.median(
        model.classify(images).novelty
    )
