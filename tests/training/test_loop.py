from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tf_lifelong
from tests.data.offline_tfds import prepare_tiny_fashion
from tests.support import TINY, assert_same_weights, contents, sample
from tf_lifelong import DivergedError, config
from tf_lifelong.methods.vaegan import LifelongVaegan

PAPER = Path(__file__).parents[2] / "pipelines/paper.yaml"


def test_two_replicas_match_one_device(tiny_model, two_replicas):
    """With few labels and the triplet term, so that every kind of draw takes part."""
    settings = {"labels": 6, "triplet.weight": 1, "classifier.confidence": 0, "wake.share": 0.5}
    one, two = (
        tf_lifelong.learn(
            tiny_model, sample("mnist", [7, 8]), strategy=s, accept_forgetting=True, **settings
        )
        for s in (None, two_replicas)
    )
    assert_same_weights(one, two, tolerance=2e-5)
    assert {"consistency", "triplet", "penalty"} <= one.records[-1].curve[-1].losses.keys()


def test_the_seed_decides_a_run_and_each_update_is_traced_once(tiny_run, monkeypatch):
    traces, loss = Counter(), LifelongVaegan.dream_loss
    monkeypatch.setattr(
        LifelongVaegan, "dream_loss", lambda self, *args: traces.update([self]) or loss(self, *args)
    )
    same, other = (tf_lifelong.train(sample("mnist", range(3)), seed=s, **TINY) for s in (0, 1))
    assert_same_weights(same, tf_lifelong.load(tiny_run, version=1))
    kernels = [name for name in same.weights if name.endswith("kernel")]
    assert not any(np.array_equal(same.weights[name], other.weights[name]) for name in kernels)
    assert list(traces.values()) == [1, 1]


def test_a_real_tfds_builder_meets_a_colour_source_at_one_shape(tmp_path):
    colour = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
    settings = {**TINY, "data.tfds_dir": str(tmp_path), "training.precision": "auto"}
    model = tf_lifelong.train(prepare_tiny_fashion(tmp_path), colour, config=PAPER, **settings)
    assert model.generate(1).x.shape == (1, 32, 32, 3)
    assert "Trouser" in model.catalog.classes
    assert model.generate(1, task="images").label == [""]
    assert "categorical_kl" in model.records[0].curve[-1].losses


def test_a_non_finite_loss_stops_the_run_and_saves_nothing(run_copy):
    before = contents(run_copy / "models")
    settings = {"learning_rate": 1e30, "checkpoint_seconds": 0}
    with pytest.raises(DivergedError, match="not saved"):
        tf_lifelong.learn(run_copy, sample("mnist", [7, 8]), training=settings)
    assert contents(run_copy / "models") == before


@pytest.mark.parametrize("method", ["ewc", "vae-replay"])
def test_baselines_learn_two_tasks(method, tmp_path):
    settings = {**TINY, "method": method, "ewc.samples": 4, "split": 2}
    model = tf_lifelong.train(sample("mnist", range(4)), **settings)
    model.save(tmp_path)
    terms = model.records[-1].curve[-1].losses
    assert (
        (terms.get("elastic", 0) > 0)
        == (method == "ewc")
        == bool(tf_lifelong.load(tmp_path).memory)
    )
    assert ("class_replay" in terms) == (method == "vae-replay")
    assert "wasserstein" not in terms


def test_a_source_without_labels_gets_the_settings_of_labels_none():
    settings = {"training.max_steps": 1, "training.curve_points": 1, "prior.components": 0}
    model = tf_lifelong.train(sample("mnist", [0])["x_train"], **settings)
    assert model.config.model.latent == config.resolve({"labels": "none"}).model.latent == 64
