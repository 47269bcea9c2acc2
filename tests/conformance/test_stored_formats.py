"""Models and run folders that earlier code wrote. tests/fixtures/make.py makes them."""

import logging
import re
import shutil

import numpy as np
import pytest

import tf_lifelong
from tests.deploy.models import assert_same
from tests.fixtures.make import FIXTURES, NAMES, SMALL, answers, digits, write_folders
from tests.support import contents, photos, write_tiny_backbone
from tf_lifelong import LifelongError
from tf_lifelong.api import training
from tf_lifelong.deploy.exporting.onnx_files import OnnxFiles
from tf_lifelong.store.format import BACKBONE, FORMAT_VERSION

FINISHED = [
    *(f"format-1/{name}" for name in ("vaegan", "gan-replay", "ewc", "folders")),
    *(f"format-2/{name}" for name in ("vaegan", "backbone")),
]
UNCHECKED = {"accept_forgetting": True, "accept_labels": True, "progress": False}


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(FIXTURES / name, tmp_path / "run")


def recorded(name):
    with np.load(FIXTURES / name / "expected.npz") as arrays:
        return dict(arrays)


def assert_answers_as_recorded(model, name):
    expected, actual = recorded(name), answers(model)
    # Format 1 gave z even from the encoder that a GAN never trains.
    names = {"class_probs", "task_probs", "generated"} | (actual.keys() & expected.keys())
    assert_same(*({name: each[name] for name in names} for each in (actual, expected)))


def test_every_format_has_a_fixture():
    formats = {name.partition("/")[0] for name in FINISHED}
    assert formats == {f"format-{number + 1}" for number in range(FORMAT_VERSION)}


@pytest.mark.parametrize("name", FINISHED)
def test_a_stored_model_answers_as_before_exports_and_learns(name, copy_of, tmp_path):
    run = copy_of(name)
    model, before = tf_lifelong.load(run), contents(run / "models/2")
    assert_answers_as_recorded(model, name)
    assert ("encoder" in model.parts) == (name != "format-1/gan-replay")

    _, onnx = tf_lifelong.export(model, tmp_path / "export")
    if not model.backbone:
        served = OnnxFiles(onnx).run("encode", {"image": digits(0, 1, 2, 3)["x_test"][::15]})
        np.testing.assert_allclose(served["class_probs"], recorded(name)["class_probs"], atol=1e-4)

    tf_lifelong.learn(run, digits(8, 9), **UNCHECKED)
    learned = tf_lifelong.load(run)
    assert (learned.version, learned.catalog.classes) == (3, (*model.catalog.classes, "8", "9"))
    assert ("elastic" in learned.records[-1].curve[-1].losses) == (name == "format-1/ewc")
    assert contents(run / "models/2") == before


def test_evaluating_on_the_training_folder_scores_only_what_format_1_held_out(tmp_path):
    write_folders(tmp_path)
    model = tf_lifelong.load(FIXTURES / "format-1/folders")
    assert "caf\\udce9" in model.catalog.classes
    (scores,) = tf_lifelong.evaluate(model, tmp_path / "first").tasks
    # The reconstruction error tells that they are the very same images.
    expected = recorded("format-1/folders")["held_out_first"]
    assert [scores.images, scores.rec] == pytest.approx(expected, rel=1e-3)


def test_a_format_1_run_in_colour_resumes_without_a_backbone(copy_of, caplog, monkeypatch):
    monkeypatch.setattr(training, "choose_backbone", lambda *_: pytest.fail("It chose anew."))
    name, source = "format-1/stopped-in-colour", digits(0, 1, colour=True)
    with caplog.at_level(logging.INFO, "tf_lifelong"):
        model = tf_lifelong.train(source, names=NAMES[:1], out=copy_of(name), **SMALL)
    assert "Resuming 'first' from step 4" in caplog.text
    assert_same({"x": answers(model)["generated"]}, {"x": recorded(name)["generated"]})


def test_a_format_1_run_resumes_in_the_second_stage_of_its_second_task(copy_of, caplog):
    name, sources = "format-1/stopped-in-partitioning", (digits(0, 1), digits(2, 3))
    with caplog.at_level(logging.INFO, "tf_lifelong"):
        model = tf_lifelong.train(
            *sources, names=NAMES, out=copy_of(name), method="triplet", accept_labels=True, **SMALL
        )
    assert "Resuming 'second' from step 8" in caplog.text
    names, actual = ("z", "task_probs", "generated"), answers(model)
    assert_same(*({name: each[name] for name in names} for each in (actual, recorded(name))))


def test_a_format_1_run_that_held_out_other_images_says_how_to_go_on(copy_of, tmp_path):
    run, folders = copy_of("format-1/stopped-in-folders"), write_folders(tmp_path, "three")
    checkpoint, before = run / "checkpoint.npz", contents(run)
    advice = f"delete {checkpoint} and add each further task with `tf-lifelong learn {run} SOURCE`"
    with pytest.raises(LifelongError, match=re.escape(advice)):
        tf_lifelong.train(*folders, names=NAMES, out=run, **SMALL)
    with pytest.raises(LifelongError, match="Delete that file and repeat the command"):
        tf_lifelong.learn(run, folders[1], **UNCHECKED)
    assert contents(run) == before
    checkpoint.unlink()
    assert tf_lifelong.learn(run, folders[1], **UNCHECKED).catalog.tasks == tuple(NAMES)


def test_versions_share_one_copy_of_the_backbone(photo_run):
    first, second = (photo_run / "models" / number / BACKBONE for number in "12")
    assert first.samefile(second)


def test_a_version_is_whole_without_its_run_its_source_and_the_cache(tmp_path, monkeypatch):
    source, run = write_tiny_backbone(tmp_path / "source"), tmp_path / "run"
    model = tf_lifelong.train(photos("sky", "tower"), out=run, backbone=source, generator=False)
    images = photos("sky", "tower", per_class=3, seed=1)[0]
    expected = vars(model.encode(images))
    alone = shutil.copytree(run / "models/1", tmp_path / "alone")
    for folder in (source, run):
        shutil.rmtree(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    loaded = tf_lifelong.load(alone)
    np.testing.assert_equal(vars(loaded.encode(images)), expected)
    assert tf_lifelong.learn(loaded, photos("petals"), **UNCHECKED).version == 2
    assert str(tmp_path).encode() not in b"".join(contents(alone).values())


def test_a_damaged_or_missing_backbone_file_is_named(photo_run, tiny_backbone, tmp_path):
    version = shutil.copytree(photo_run / "models/2", tmp_path / "2")
    file = version / BACKBONE
    for damage in (lambda: file.write_bytes(file.read_bytes()[:-1]), file.unlink):
        damage()
        with pytest.raises(LifelongError, match=f"{re.escape(str(file))} is damaged"):
            tf_lifelong.load(version)
    shutil.copy(tiny_backbone / "model.safetensors", file)  # As the message advises.
    assert tf_lifelong.load(version).version == 2
