"""What a model says of itself is true, with a backbone and without. These are short real runs."""

import json
import shutil
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import tf_lifelong
from tests.support import TINY, contents, photos, sample
from tf_lifelong import ForgettingError, LifelongError
from tf_lifelong.cli import main


def garments(*classes, part="train", per_class=300, first=0):
    arrays = sample("fashion", classes, first + per_class)
    labels = arrays[f"y_{part}"]
    later = np.concatenate([np.flatnonzero(labels == label)[first:] for label in classes])
    return arrays[f"x_{part}"][later], arrays["class_names"][labels[later]]


class Story(NamedTuple):
    """A first task, and images for what may follow."""

    settings: dict
    first: tuple
    more: tuple
    """Further images of the first task's classes."""
    rivals: tuple
    """New classes, one of them like an old one."""
    strange: np.ndarray


@pytest.fixture(scope="module", params=["networks", "backbone"])
def story(request, tiny_backbone):
    if request.param == "networks":
        settings = {"preset": "fast", "training.min_steps": 120, "training.curve_points": 1}
        old, digits = (1, 2, 7), sample("mnist", per_class=20)["x_test"]
        return Story(settings, garments(*old), garments(*old, first=300), garments(4, 9), digits)
    old, settings = ("sky", "tower", "leaves"), {"backbone": tiny_backbone, "generator": False}
    first, more = (photos(*old, per_class=200, seed=seed) for seed in (0, 1))
    return Story(settings, first, more, photos("trees", "lake", per_class=200), photos("petals")[0])


@pytest.fixture(scope="module")
def first_run(story, tmp_path_factory):
    run = tmp_path_factory.mktemp("story") / "run"
    tf_lifelong.train(story.first, names=["first"], out=run, **story.settings)
    return run


@pytest.fixture(scope="module")
def second_run(story, first_run):
    run = shutil.copytree(first_run, first_run.with_name("second"))
    tf_lifelong.learn(run, story.rivals, name="second", accept_forgetting=True)
    return run


def test_adding_a_file_does_not_make_trained_images_test_images(story, first_run):
    (before,) = tf_lifelong.evaluate(first_run, story.first).tasks
    grown = [
        np.concatenate([extra[:1], part])
        for extra, part in zip(story.more, story.first, strict=True)
    ]
    (after,) = tf_lifelong.evaluate(first_run, tuple(grown)).tasks
    assert before.images - 10 <= after.images <= before.images + 1 < len(grown[0]) / 5
    assert tf_lifelong.evaluate(first_run, story.more).tasks[0].images == len(story.more[0])


def test_an_images_side_never_changes_and_duplicates_stay_together():
    images, labels = photos("sky", "tower", per_class=60)

    def held_out(rows):
        task = tf_lifelong.check((images[rows], labels[rows]), shape="40x40x3").task
        test, train = ({x.tobytes() for x in split.images()} for split in (task.test, task.train))
        assert not test & train
        return test

    rows = np.arange(120)
    assert held_out(rows) == held_out(np.tile(rows[::-1], 2)) != set()
    assert held_out(rows[1:]) == held_out(rows) - {images[0].tobytes()}


def test_no_headline_leaves_out_the_old_task(second_run, capsys):
    metrics = json.loads((second_run / "metrics.json").read_text())
    assert (metrics["average_accuracy"], metrics["forgetting"]) == (None, None)
    both = metrics["estimated_accuracy"][0], metrics["measured_accuracy"][1]
    assert metrics["estimated_average_accuracy"] == pytest.approx(np.mean(both))
    main(["info", str(second_run)])
    assert f"Average accuracy: ~{np.mean(both):.1f}" in capsys.readouterr().out


def test_estimated_recall_is_near_the_real_one(story, second_run):
    images, labels = story.more
    real = 100 * np.mean(tf_lifelong.load(second_run).encode(images).label == labels)
    old = [each for each in tf_lifelong.info(second_run)["classes"] if each["name"] in labels]
    assert real < np.mean([each["recall_when_learned"] for each in old]) - 3, "some was lost"
    # With a backbone, the larger of two estimates of the loss counts, so it errs on the low side.
    assert real - 7 < np.mean([each["estimated_recall"] for each in old]) < real + 5


def test_confidence_is_near_accuracy(story, second_run):
    more = (
        garments(4, 9, first=300)
        if "preset" in story.settings
        else photos("trees", "lake", per_class=200, seed=1)
    )
    images, labels = map(np.concatenate, zip(story.more, more, strict=True))
    model = tf_lifelong.load(second_run)
    answers = model.classify(images)
    assert answers.probability.mean() == pytest.approx(np.mean(answers.label == labels), abs=0.04)
    assert model.temperature != 1


def test_unknown_images_are_flagged_and_few_known_ones(story, first_run):
    model = tf_lifelong.load(first_run)
    known, strange = model.encode(story.more[0]), model.encode(story.strange)
    assert 0.01 < known.unknown.mean() < 0.13
    scores = np.concatenate([known.novelty, strange.novelty])
    assert roc_auc_score(np.arange(len(scores)) >= len(known), scores) > 0.9
    # One class of the photos is nearly black, so there the blank frame is green.
    colour = (0, 255, 0) if model.backbone else 0
    assert model.encode(np.full_like(story.strange[:1], colour)).unknown.all()


@pytest.mark.parametrize("mistake", ["swapped", "renamed"])
def test_wrong_labels_are_stopped_before_anything_is_saved(story, first_run, mistake):
    (images, labels), before = story.more, contents(first_run)
    a, b, _ = dict.fromkeys(labels.tolist())
    wrong = {a: b, b: a} if mistake == "swapped" else {a: "other"}
    labels = np.array([wrong.get(label, label) for label in labels.tolist()])
    message = rf"'{wrong[a]}' look like the known class '{a}'.*--accept-labels"
    with pytest.raises(LifelongError, match=message):
        tf_lifelong.learn(first_run, (images, labels))
    assert contents(first_run) == before


def test_the_same_classes_from_a_new_camera_pass(story, first_run):
    images, labels = story.more
    dim = (images * 0.6 + np.random.default_rng(0).uniform(20, 50, images.shape)).astype(np.uint8)
    model = tf_lifelong.learn(tf_lifelong.load(first_run), (dim, labels))
    assert len(model.catalog.classes) == 3
    assert np.mean(model.encode(dim).label == labels) > 0.9


def test_the_gate_sees_one_class_being_lost(story, first_run):
    """The images of one class come again under two new names, so it really loses most of them."""
    images, labels = story.more
    victim = str(labels[0])
    twins = images[labels == victim], np.resize(["x", "y"], np.sum(labels == victim))
    model, options = tf_lifelong.load(first_run), {"accept_labels": True}
    with pytest.raises(ForgettingError, match=rf"estimated \d+% of '{victim}' in 'first', below"):
        tf_lifelong.learn(model, twins, **options)


def test_the_gate_counts_the_loss_since_a_class_was_learned(tiny_backbone):
    """Each update takes a part of one class, and no single one takes enough to be stopped."""
    model = tf_lifelong.train(
        photos("sky", "petals", per_class=100), backbone=tiny_backbone, generator=False
    )
    options = {"accept_labels": True, "gate.min_retention": 0.4}
    twin = photos("sky", per_class=100, seed=1)[0], np.full(100, "twin")
    model = tf_lifelong.learn(model, twin, **options)
    triplet = photos("sky", per_class=100, seed=2)[0], np.full(100, "triplet")
    with pytest.raises(ForgettingError, match="of 'sky'"):
        tf_lifelong.learn(model, triplet, **options)
    accepted = tf_lifelong.learn(model, triplet, accept_forgetting=True, **options)
    assert min(estimate.kept for estimate in accepted.records[-1].retention) > 0.4
    assert np.mean(accepted.encode(photos("sky", seed=3)[0]).label == "sky") < 0.5
    assert tf_lifelong.learn(accepted, photos("leaves"), **options).version == 4, "no more was lost"


@pytest.mark.parametrize("with_backbone", [False, True])
def test_a_classs_only_photo_is_classified_but_cannot_be_redrawn(
    with_backbone, tiny_backbone, caplog
):
    images, labels = garments(1, 7, per_class=60)
    only = np.kron(np.random.default_rng(0).integers(2, size=(7, 7)) * 255, np.ones((4, 4)))
    only = only.astype(np.uint8)
    source = np.concatenate([images, [only] * 12]), np.append(labels, ["secret"] * 12)
    settings = {"preset": "fast", "training.min_steps": 80, "training.curve_points": 1}
    model = tf_lifelong.train(
        source, backbone=tiny_backbone if with_backbone else "none", **settings
    )
    assert "never drawn: secret (needs 9 more)" in caplog.text
    assert ("likely to make the model forget it" in caplog.text) != with_backbone
    encoding = model.encode(only[None])
    assert encoding.label == ["secret"]
    codes = np.vstack([encoding.z, model.prior.mean])
    drawn = model.decode(codes, *(x.repeat(len(codes), axis=0) for x in encoding.latents[1:]))
    assert max(np.corrcoef(image.ravel(), only.ravel())[0, 1] for image in drawn) < 0.6
    assert "secret" not in model.generate(50, seed=0).label
    with pytest.raises(LifelongError, match="too few to hide"):
        model.generate(1, label="secret")


def with_frames(scenes, frames):
    """Return two garments and a class `burst`, whose images are frames of a few scenes."""
    rng, (images, labels) = np.random.default_rng(0), garments(1, 7, per_class=60)
    patterns = np.kron(rng.integers(2, size=(scenes, 7, 7)) * 200, np.ones((4, 4)))
    burst = patterns.repeat(frames, axis=0) + rng.uniform(0, 6, (scenes * frames, 28, 28))
    return np.vstack([images, burst.astype(np.uint8)]), np.append(labels, ["burst"] * len(burst))


def test_many_frames_of_one_scene_are_too_few_images_to_draw(caplog):
    model = tf_lifelong.train(with_frames(scenes=1, frames=30), **TINY)
    assert "burst (needs 9 more)" in caplog.text
    assert set(model.generate(50, seed=0).label) == set(model.catalog.classes) - {"burst"}


def test_a_class_that_the_generator_copies_is_learned_again_without_it(caplog, monkeypatch):
    source, generate = with_frames(scenes=20, frames=1), tf_lifelong.Model.generate_pairs

    def copying(model, pairs, rng):
        drawn = generate(model, pairs, rng)
        copies = drawn.label == "burst"
        drawn.x[copies] = np.resize(source[0][-20:], drawn.x[copies].shape)
        return drawn

    monkeypatch.setattr(tf_lifelong.Model, "generate_pairs", copying)
    model = tf_lifelong.train(source, **TINY)
    assert "drew near copies of the images of burst" in caplog.text
    assert set(model.generate(50, seed=0).label) == set(model.catalog.classes) - {"burst"}


def test_mislabelled_files_are_named_and_never_stored(tiny_backbone, tmp_path):
    images, labels = photos("sky", "petals")
    labels[3] = "petals"
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (tmp_path / "photos" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "photos" / label / f"shot-{number}.png")
    model = tf_lifelong.train(
        tmp_path / "photos", out=tmp_path / "run", backbone=tiny_backbone, generator=False
    )
    ((file, label, looks_like, _),) = model.suspects
    assert (file, label, looks_like) == (
        str(tmp_path / "photos/petals/shot-3.png"),
        "petals",
        "sky",
    )
    assert not any(b"shot-" in content for content in contents(tmp_path / "run/models").values())
