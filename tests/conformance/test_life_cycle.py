"""Every method and every combination of parts, through the whole life of a model.

To cover a new method or part, add a line to `CASES`.
"""

import logging
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import tf_lifelong
from tests.deploy.models import assert_same, requests
from tests.support import TINY, assert_same_weights, photos
from tf_lifelong import LifelongError
from tf_lifelong.deploy.exporting.onnx_files import OnnxFiles
from tf_lifelong.deploy.server import Server
from tf_lifelong.deploy.versions import Servable
from tf_lifelong.model.serialisation import to_stored
from tf_lifelong.training.checkpoint import Checkpoint

NAMES = ["spring", "summer"]
SETTINGS = TINY | {
    "shape": "16x16x3",
    "training": TINY["training"] | {"curve_points": 1, "checkpoint_seconds": 0},
    # Replicas sum a batch in another order, and Muon would magnify that rounding.
    "training.optimizer": "adam",
    "prior.components": 1,
    "classifier.shift": 0,
    "ewc.samples": 2,
    "progress": False,
}
PHOTOS = {"model.modulated": [8, 8], "photo.outline_steps": 0}
FILTERS = {"model.filters": 8}
LAST_CHECKPOINT = 5

DRAWING = {"encoder", "generator", "critic", "prior", "statistics"}
WITHOUT_BACKBONE = DRAWING | {"classifier"}
FILTERED = WITHOUT_BACKBONE | {"filter bank"}


@dataclass(frozen=True)
class Case:
    parts: set[str]
    settings: dict = field(default_factory=dict)
    labels: int | str = "all"
    """Of the second task."""
    small_class: bool = False
    """Whether the second task has a class that is too small to draw."""
    merged: bool = False
    """Whether two classes are merged before the export."""


CASES = {
    "vaegan": Case(FILTERED, FILTERS, small_class=True, merged=True),
    "triplet": Case(FILTERED, FILTERS | {"method": "triplet"}, labels=8),
    "vae-replay": Case(FILTERED, FILTERS | {"method": "vae-replay"}, labels="none"),
    "finetune": Case(WITHOUT_BACKBONE, {"method": "finetune", "dream.disentangle": True}, labels=8),
    "ewc": Case(WITHOUT_BACKBONE, {"method": "ewc"}),
    "gan-replay": Case(WITHOUT_BACKBONE - {"encoder"}, {"method": "gan-replay"}),
    "joint": Case(WITHOUT_BACKBONE, {"method": "joint", "wake.weight": 0}),
    "backbone and generator": Case(DRAWING | {"backbone"}, labels=8, merged=True),
    "photo generator": Case(DRAWING | {"backbone"}, PHOTOS, small_class=True, merged=True),
    "backbone alone": Case({"backbone", "statistics"}, {"generator": False}, small_class=True),
}


class Trained(NamedTuple):
    """One `train` of two tasks, and a copy of its folder from the middle of the last."""

    case: Case
    sources: list
    settings: dict
    model: tf_lifelong.Model
    run: Path
    interrupted: Path

    def learn_second(self, model, **options):
        if self.model.config.joint:
            pytest.skip("joint has one task, and cannot learn another.")
        options |= {"accept_forgetting": True, "accept_labels": True, "progress": False}
        return tf_lifelong.learn(
            model, self.sources[1], name=NAMES[1], labels=[self.case.labels], **options
        )


@pytest.fixture(scope="module", autouse=True)
def no_report():
    """Drawing the report's pictures takes longer than this training, and has tests of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tf_lifelong.api.training.write_outputs", lambda *_: None)
        yield


@pytest.fixture(scope="module", params=CASES)
def trained(request, tiny_backbone, tmp_path_factory):
    case, folder = CASES[request.param], tmp_path_factory.mktemp("life")
    run, interrupted = folder / "run", folder / "interrupted"
    second = [photos("trees", "petals"), *[photos("lake", per_class=6)] * case.small_class]
    sources = [photos("sky", "tower"), tuple(map(np.concatenate, zip(*second, strict=True)))]
    settings = SETTINGS | case.settings
    settings |= {"names": NAMES, "labels": ["all", case.labels], "accept_labels": True}
    if "backbone" in case.parts:
        settings["backbone"] = tiny_backbone

    def save_and_copy(checkpoint, position, optimizer, save=Checkpoint.save):
        save(checkpoint, position, optimizer)
        if position.step == LAST_CHECKPOINT:
            shutil.copytree(run, interrupted, dirs_exist_ok=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_copy)
        patch.setattr("tf_lifelong.backbones.resnet.pretrained_stages", dict)  # Random weights.
        model = tf_lifelong.train(*sources, out=run, **settings)
    if not model.network_parts:  # Without gradients, a run resumes from its last version.
        shutil.copytree(run / "models/1", interrupted / "models/1")
    return Trained(case, sources, settings, model, run, interrupted)


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    model = trained.model
    if trained.case.merged:
        model = tf_lifelong.merge(model, "sky", "trees", into="outdoors")
    return model, *tf_lifelong.export(model, tmp_path_factory.mktemp("export"))


def assert_identical(first, second):
    """Assert that two models would be stored with the same names and numbers."""
    ours, theirs = to_stored(first), to_stored(second)
    assert (first.catalog, first.temperature) == (second.catalog, second.temperature)
    assert (first.version, ours.backbone) == (second.version, theirs.backbone)
    assert ours.arrays.keys() == theirs.arrays.keys()
    for name, array in ours.arrays.items():
        np.testing.assert_array_equal(theirs.arrays[name], array, name, strict=True)


def test_every_method_has_a_case():
    files = (Path(tf_lifelong.__file__).parent / "methods").glob("[!_]*.py")
    assert {path.stem.replace("_", "-") for path in files} <= CASES.keys()


def test_it_has_its_parts_and_names_a_missing_one(trained):
    model, case = trained.model, trained.case
    assert set(model.parts) == case.parts
    assert {name.split("/")[0] for name in model.weights} == set(model.network_parts)
    assert ("trees" in model.catalog.classes) == (case.labels != "none")
    if "generator" not in case.parts:
        with pytest.raises(LifelongError, match="has no generator"):
            model.generate(1)
        return
    assert set(model.generate(64, seed=0).label) - {""} == set(model.catalog.classes) - {"lake"}
    if "encoder" not in case.parts:
        with pytest.raises(LifelongError, match="has no encoder"):
            model.reconstruct(trained.sources[0][0])


def test_it_loads_as_it_was_saved(trained):
    model, loaded = trained.model, tf_lifelong.load(trained.run)
    assert_identical(model, loaded)
    assert to_stored(loaded).card == to_stored(model).card
    images = photos("sky", "leaves", per_class=2, seed=1)[0]
    np.testing.assert_equal(vars(loaded.encode(images)), vars(model.encode(images)))


def test_train_then_learn_equals_one_train(trained):
    assert_identical(trained.learn_second(tf_lifelong.load(trained.run, 1)), trained.model)


def test_it_resumes_to_the_same_model(trained, caplog):
    with caplog.at_level(logging.INFO, "tf_lifelong"):
        resumed = tf_lifelong.train(*trained.sources, out=trained.interrupted, **trained.settings)
    assert_identical(resumed, trained.model)
    assert (f"from step {LAST_CHECKPOINT}" in caplog.text) == bool(resumed.network_parts)


def test_two_replicas_match_one(trained, two_replicas):
    if trained.model.config.joint:
        two = tf_lifelong.train(*trained.sources, strategy=two_replicas, **trained.settings)
    else:
        two = trained.learn_second(tf_lifelong.load(trained.run, 1), strategy=two_replicas)
    # On average, since rounding can flip one ReLU and move that unit's weights by far more.
    assert_same_weights(trained.model, two, 2e-5, summary=np.mean)
    np.testing.assert_allclose(two.statistics.mean, trained.model.statistics.mean, atol=1e-2)


def test_both_exports_give_the_answers_of_python(exported):
    model, saved_model, onnx = exported
    cases = requests(model, 5)
    for route in (Servable(saved_model), OnnxFiles(onnx)):
        for signature, (inputs, expected) in cases.items():
            assert_same(route.run(signature, inputs), expected)
    assert len(list(onnx.glob("*.onnx"))) == len(cases)


def test_a_server_gives_the_answers_of_python(exported):
    model, saved_model, _ = exported
    images = photos("sky", "petals", "leaves", per_class=2, seed=1)[0]
    with Server(saved_model.parent) as server, tf_lifelong.Client(server.address) as client:
        served, local = client.encode(images), model.encode(images)
        names = ("class_probs", "task_probs", "embedding", "novelty")
        assert_same(*({name: getattr(each, name) for name in names} for each in (served, local)))
        assert (served.version, served.embedding_id) == (model.version, model.embedding_id)
        if "generator" in model.parts:
            served, local = client.generate(8, seed=0), model.generate(8, seed=0)
            assert_same({"x": served.x}, {"x": local.x})
            assert list(served.label) == list(local.label)
        else:
            with pytest.raises(LifelongError):
                client.generate(1)


def test_a_merged_class_is_learned_further(trained):
    if not trained.case.merged:
        pytest.skip("Other cases merge.")
    merged = tf_lifelong.merge(tf_lifelong.load(trained.run, 1), "sky", "tower", into="trees")
    model = trained.learn_second(merged)
    assert (model.version, model.catalog.classes[0]) == (3, "trees")
    assert set(model.generate(64, label="trees", seed=0).task) == set(NAMES)
