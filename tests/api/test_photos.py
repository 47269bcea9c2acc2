"""A model with a backbone, as a user meets it."""

import logging
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import tf_lifelong
from tests.support import SCENES, TINY, photos, sample
from tf_lifelong import LifelongError
from tf_lifelong.backbones.backbone import Backbone
from tf_lifelong.config import resolve
from tf_lifelong.data.readers import open_source
from tf_lifelong.training import choice

IMAGES, LABELS = photos("sky", "tower", "trees", "petals", per_class=50, seed=1)


@pytest.fixture
def alone(tiny_backbone):
    return {"backbone": tiny_backbone, "generator": False}


def test_tasks_in_any_order_answer_as_all_classes_at_once(photo_run, alone):
    first, second = photos("sky", "tower"), photos("trees", "petals")
    together = tuple(map(np.concatenate, zip(first, second, strict=True)))
    labels = tf_lifelong.load(photo_run).encode(IMAGES).label
    assert np.mean(labels == LABELS) > 0.8
    for sources in ([second, first], [together]):
        np.testing.assert_array_equal(
            tf_lifelong.train(*sources, **alone).encode(IMAGES).label, labels
        )


def test_embeddings_last_from_version_to_version(photo_run, tiny_run):
    first, second = (tf_lifelong.load(photo_run, n).encode(IMAGES) for n in (1, 2))
    np.testing.assert_array_equal(first.embedding, second.embedding)
    np.testing.assert_allclose(np.linalg.norm(first.embedding, axis=1), 1, atol=1e-5)
    assert first.embedding_id == second.embedding_id
    assert len({tf_lifelong.load(tiny_run, n).embedding_id for n in (1, 2)}) == 2, (
        "a network's move"
    )


def test_the_fast_path_gives_the_exact_answers(photo_run):
    model, (images, _) = tf_lifelong.load(photo_run), photos(*SCENES, per_class=60, seed=2)
    exact, fast = model.encode(images), model.classify(images)
    np.testing.assert_array_equal(fast.label, exact.label)
    np.testing.assert_array_equal(fast.unknown, exact.unknown)
    np.testing.assert_allclose(fast.probability, exact.class_probs.max(axis=1), atol=0.1)


def test_the_generator_stays_and_changes_no_answer(photo_run, tiny_backbone):
    sources = photos("sky", "tower"), photos("trees", "petals")
    model = tf_lifelong.train(*sources, **TINY | {"backbone": tiny_backbone, "shape": "16x24x3"})
    encoding = model.encode(IMAGES)
    np.testing.assert_array_equal(
        encoding.class_probs, tf_lifelong.load(photo_run).encode(IMAGES).class_probs
    )
    assert model.decode(*encoding.latents).shape[1:] == model.generate(1).x.shape[1:] == (16, 24, 3)
    with pytest.raises(LifelongError, match=r"no generator.*--no-generator"):
        tf_lifelong.load(photo_run).generate(1)


def test_a_large_photo_reaches_the_backbone_at_its_own_size(tiny_backbone, tmp_path):
    """Stripes that a thumbnail of 16 pixels would turn to one grey."""
    rng = np.random.default_rng(0)
    stripes = np.tile(np.repeat([40, 215], 20), 16)
    for name, pattern in {"striped": stripes, "plain": np.full(640, 128)}.items():
        (tmp_path / name).mkdir()
        for number in range(12):
            pixels = pattern[None, :, None] + rng.integers(-30, 30, (4, 1, 3)).repeat(90, axis=0)
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / name / f"{number}.png")
    model = tf_lifelong.train(tmp_path, **TINY | {"backbone": tiny_backbone, "shape": "16x16x3"})
    assert model.records[-1].class_scores == {"plain": 100, "striped": 100}


def test_few_labels_are_helped_by_the_unlabelled_images(alone):
    source = photos("sky", "tower", "trees", "petals", per_class=80)
    few = tf_lifelong.train(source, labels=12, **alone)
    assert few.catalog.pair_images.sum() == 12 < 200 < few.statistics.count.sum()
    assert np.mean(few.encode(IMAGES).label == LABELS) > 0.7


def test_a_stored_model_never_changes_its_kind(photo_run, tmp_path):
    run = shutil.copytree(photo_run, tmp_path / "run")
    with pytest.raises(LifelongError, match="backbone was fixed at 'tiny-dino'"):
        tf_lifelong.learn(run, photos("lake"), backbone="resnet18")
    digits = tf_lifelong.learn(run, sample("mnist", [0]))
    assert digits.embedding_id == tf_lifelong.load(photo_run).embedding_id
    with pytest.raises(LifelongError, match="needs its generator"):
        tf_lifelong.train(photos("lake"), backbone="none", generator=False)


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=(4, *shape), dtype=np.uint8)


def dots():
    """Two classes that differ in the place of a bright dot, which a small network finds at once."""
    images = np.random.default_rng(0).integers(230, size=(3000, 16, 16, 3), dtype=np.uint8)
    images[::2, 4:6, 4:6], images[1::2, 4:6, 10:12] = 255, 255
    return images, np.resize(["left", "right"], 3000)


@pytest.mark.parametrize(
    ("source", "wanted", "reason"),
    [
        (noise(28, 28, 1), False, "small and grey"),
        (noise(100, 130, 3), True, "are photos"),
        (noise(32, 32, 3), False, "too few labels"),
        (photos("sky", "petals", per_class=60), True, r"validation images it scores (9\d|100)%"),
        (dots(), False, r"small network trained on the data scores (9\d|100)%"),
    ],
    ids=range(5),
)
def test_auto_chooses_and_says_why(source, wanted, reason, tiny_backbone, monkeypatch, caplog):
    tiny = Backbone.fetch(str(tiny_backbone))
    monkeypatch.setattr(Backbone, "fetch", lambda *_: tiny)
    with caplog.at_level(logging.INFO, "tf_lifelong"):
        assert bool(choice.choose_backbone(resolve({}), [open_source(source)])) == wanted
    assert re.search(reason, caplog.text)
