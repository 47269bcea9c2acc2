"""`info`, `classify`, `rename`, `merge` and `rollback`, for each set of parts."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tf_lifelong as tl
from tests.support import TINY, assert_same_weights, contents, photos, sample

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1/vaegan"
SCENES = ("sky", "tower", "trees", "petals")
PHOTOS, PHOTO_LABELS = photos(*SCENES, per_class=10, seed=1)
DIGITS = sample("mnist", range(3), per_class=5)["x_test"]


@pytest.fixture
def run(photo_run, tmp_path):
    return shutil.copytree(photo_run, tmp_path / "run")


@pytest.fixture(scope="module")
def drawing_run(tiny_backbone, tmp_path_factory):
    run, settings = tmp_path_factory.mktemp("drawing"), TINY | {"backbone": tiny_backbone}
    tl.train(photos("petals", "sky", "tower"), out=run, shape="16x16x3", progress=False, **settings)
    return run


@pytest.fixture(params=["photo_run", "drawing_run", "tiny_run", "format 1"])
def each_run(request, tmp_path):
    """A run of each kind, and images for it."""
    folder = FORMAT_1 if request.param == "format 1" else request.getfixturevalue(request.param)
    run = shutil.copytree(folder, tmp_path / "run")
    return run, PHOTOS if tl.load(run).backbone else DIGITS


def assert_same_answers(first, second, images):
    first, second = first.encode(images), second.encode(images)
    for name in ("class_probs", "task_probs", "embedding", "novelty", "z", "embedding_id"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


def test_renaming_changes_no_answer_and_rolling_back_undoes_it(each_run):
    run, images = each_run
    before, recalls = tl.load(run), [c["estimated_recall"] for c in tl.info(run)["classes"]]
    tl.rename(run, before.catalog.classes[0], "first")
    tl.rename(run, before.catalog.tasks[0], "start", task=True)
    renamed = tl.load(run)
    assert renamed.catalog.classes == ("first", *before.catalog.classes[1:])
    assert renamed.catalog.tasks == ("start", *before.catalog.tasks[1:])
    assert_same_answers(before, renamed, images)
    assert [c["estimated_recall"] for c in tl.info(run)["classes"]] == pytest.approx(recalls)

    tl.rollback(run, before.version)
    restored, facts = tl.load(run), tl.info(run)
    assert restored.catalog == before.catalog
    assert_same_weights(before, restored)
    assert facts["version"] == facts["versions"][-1] == before.version + 3
    assert [event["action"] for event in facts["history"][-3:]] == ["rename", "rename", "rollback"]


def test_merging_changes_no_weight_and_keeps_both_members(each_run):
    run, images = each_run
    before = tl.load(run)
    first, _, third, *_ = before.catalog.classes
    tl.merge(run, first, third, into="both")
    merged = tl.load(run)
    assert_same_weights(before, merged)
    old, new = before.encode(images), merged.encode(images)
    np.testing.assert_array_equal(old.embedding, new.embedding)
    if merged.backbone:
        for labels, wanted in ((old.label, (first, third)), (new.label, ("both", "both"))):
            for member, name in zip((first, third), wanted, strict=True):
                assert np.mean(labels[np.isin(PHOTO_LABELS, member)] == name) >= 0.8
    else:
        summed = old.class_probs[:, 0] + old.class_probs[:, 2]
        np.testing.assert_allclose(new.class_probs[:, 0], summed, atol=1e-6)
    if "generator" not in merged.parts:
        return

    # The last coordinate of the noise picks the component: here the first, and then the last.
    noise = np.zeros((2, merged.prior.noise_size), np.float32)
    noise[:, -1] = -9, 9
    task_ids = before.catalog.pair_tasks[[0, 2]]
    members = before.inference.generate(noise, np.int32([0, 2]), task_ids)["image"].numpy()
    assert (members[0] != members[1]).any()
    np.testing.assert_array_equal(
        merged.inference.generate(noise, np.zeros(2, np.int32), task_ids)["image"], members
    )
    assert merged.reconstruct(images).shape == (len(images), *merged.drawn_shape)


def test_a_merged_class_is_reconstructed_as_the_member_that_z_belongs_to(tiny_model):
    means = 20 * np.eye(4, dtype=np.float32)[tiny_model.prior.slot.clip(max=3)]
    prior = tiny_model.prior.from_arrays(tiny_model.prior.arrays() | {"mean": means})
    before = tiny_model.rescored(prior=prior)
    z, tasks = 20 * np.eye(4)[[0, 2]], np.eye(2)[[0, 0]]
    members = before.decode(z, np.eye(5)[[0, 2]], tasks)
    merged = tl.merge(before, 0, np.int64(2), into="even")
    np.testing.assert_allclose(merged.decode(z, np.eye(4)[[0, 0]], tasks), members, atol=1)


def test_more_of_a_merged_class_can_be_learned(run):
    merged = tl.merge(run, ["sky", "trees"], into="outdoors")
    images, _ = photos("sky", "trees", seed=2)
    model = tl.learn(run, (images, ["outdoors"] * len(images)), name="autumn")
    assert model.catalog.classes == ("outdoors", "tower", "petals")
    unseen, labels = photos(*SCENES, per_class=50, seed=1)
    wanted = np.where(np.isin(labels, ["sky", "trees"]), "outdoors", labels)
    before, after = (np.mean(each.classify(unseen).label == wanted) for each in (merged, model))
    assert after >= max(0.8, before - 0.05)


def test_networks_learn_more_of_a_merged_class(tiny_model):
    merged = tl.merge(tiny_model, "0", "Trouser", into="mixed")
    images = sample("mnist", [0], per_class=30)["x_train"]
    accepted = {"accept_labels": True, "accept_forgetting": True, "progress": False}
    model = tl.learn(merged, (images, ["mixed"] * len(images)), **accepted)
    assert model.catalog.slots == merged.catalog.slots == (0, 1, 2, 3, 0)
    assert set(model.generate(30, label="mixed", seed=0).task) == set(model.catalog.tasks)


def test_merging_a_duplicate_class_restores_the_estimated_recall(run):
    twin = photos("sky", per_class=120, seed=3)[0], ["heaven"] * 120
    tl.learn(run, twin, accept_labels=True, accept_forgetting=True)
    assert tl.info(run)["classes"][0]["estimated_recall"] < 80
    tl.merge(run, "heaven", into="sky")
    sky = tl.info(run)["classes"][0]
    assert sky["estimated_recall"] > 90
    assert sky["tasks"] == ["spring", "images"]


def test_a_rollback_gives_the_old_answers_and_the_same_images_can_be_learned_again(run):
    first, second = tl.load(run, 1), tl.load(run, 2)
    assert_same_answers(first, tl.rollback(run, 1), PHOTOS)
    again = tl.learn(run, photos("trees", "petals"), name="summer")
    assert again.version == 4
    assert_same_answers(second, again, PHOTOS)


def test_a_rollback_passes_over_a_damaged_version_and_keeps_the_history(run):
    tl.rename(run, "sky", "blue")
    tl.rename(run, "blue", "azure")
    (run / "models/4/model.json").write_text("{")
    model = tl.rollback(run, 2)
    assert [event.version for event in model.history] == [1, 2, 3, 5]
    assert tl.load(run).catalog.classes[0] == "sky"


@pytest.mark.parametrize(
    "name", ["007", "null", "../up", "=1+1", 'a,"b"', "<b>", "Sky", "می\u200cروم", "青\u3000空"]
)
def test_odd_names_stay_text(run, tmp_path, name):
    tl.rename(run, "sky", name)
    assert tl.info(run)["classes"][0]["name"] == name
    assert tl.classify(run, PHOTOS[:1], tmp_path / "out.csv").label.tolist() == [name]
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["label"].removeprefix("'") == name
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "run"]


def test_a_name_is_found_however_its_accents_are_composed(run):
    assert tl.rename(run, "sky", "cafe\u0301").catalog.classes[0] == "caf\u00e9"
    assert tl.rename(run, "cafe\u0301", "bar").catalog.classes[0] == "bar"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda run: tl.rename(run, "skye", "x"), "no class 'skye'. Did you mean 'sky'"),
        (lambda run: tl.rename(run, "sky", "sky"), "already called 'sky'"),
        (lambda run: tl.rename(run, "sky", "tower"), "use `merge`"),
        (lambda run: tl.rename(run, "sky", "Tower"), "only in letter case"),
        (lambda run: tl.rename(run, "sky", " "), "not empty"),
        (lambda run: tl.rename(run, "sky", "a\nb"), "printable"),
        (lambda run: tl.rename(run, "sky", "\udce9"), "printable"),
        (lambda run: tl.rename(run, "sky", "-1"), "marks unlabelled images"),
        (lambda run: tl.rename(run, "spring", "summer", task=True), "already has a task"),
        (lambda run: tl.rename(run / "typo", "sky", "x"), "does not exist"),
        (lambda run: tl.rename(run / "models/1", "sky", "x"), "Give the run folder"),
        (lambda run: tl.merge(run, "sky", "sky", into="x"), "two different classes"),
        (lambda run: tl.merge(run, "sky", "sea", into="x"), "no class 'sea'"),
        (lambda run: tl.merge(run, "sky", "trees", into=""), "not empty"),
        (lambda run: tl.rollback(run, 0), r"no version 0; it has \[1, 2\]"),
        (lambda run: tl.rollback(run, None), "whole number"),
        (lambda run: tl.rollback(tl.load(run), 1), "Give its run folder"),
        (lambda run: tl.forget(run), "either a class or a task"),
        (lambda run: tl.forget(run, label="sky", task="spring"), "either a class or a task"),
        (lambda run: tl.forget(run, label="sea"), "no class 'sea'"),
        (lambda run: tl.forget(run, label="skye", erase=True), "Did you mean 'sky'"),
        (lambda run: tl.forget(run, task="sky", erase=True), "has a task 'sky'"),
        (lambda run: tl.forget(tl.load(run), label="sky", erase=True), "Give its run folder"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_nothing(run, mistake, message):
    before = contents(run), sorted(run.iterdir())
    with pytest.raises(tl.LifelongError, match=message):
        mistake(run)
    assert (contents(run), sorted(run.iterdir())) == before


def test_looking_and_correcting_load_no_heavy_library(run, tiny_run, tmp_path):
    script = """if True:
        import sys
        from tf_lifelong.cli import main
        for run, name in zip(sys.argv[1:], ["sky", "0", "0"]):
            for command in (["info"], ["rename", name, "new"], ["rollback", "2"]):
                assert main([command[0], run, *command[1:]]) == 0
        assert not {"tensorflow", "keras", "onnxruntime", "sklearn", "scipy"} & set(sys.modules)
    """
    old = shutil.copytree(FORMAT_1, tmp_path / "old")
    networks = shutil.copytree(tiny_run, tmp_path / "networks")
    subprocess.run([sys.executable, "-c", script, run, networks, old], check=True)
