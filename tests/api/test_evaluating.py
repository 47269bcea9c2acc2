from unittest.mock import Mock

import numpy as np
import pytest

import tf_lifelong
from tests.support import TINY, sample
from tf_lifelong import LifelongError
from tf_lifelong.api.evaluating import open_tests
from tf_lifelong.data.readers import open_source
from tf_lifelong.evaluation.accuracy import true_classes

DIGITS = sample("mnist", range(4))


@pytest.fixture(scope="module")
def split_model():
    return tf_lifelong.train(DIGITS, split=2, labels="all,none", **TINY)


def test_scores_match_their_definitions(tiny_model, tmp_path):
    np.savez(tmp_path / "digits.npz", **DIGITS)
    (scores,) = tf_lifelong.evaluate(tiny_model, tmp_path / "digits.npz").tasks
    images, known = DIGITS["x_test"], DIGITS["y_test"] < 3
    encoding = tiny_model.encode(images)
    right = encoding.label == DIGITS["y_test"].astype(str)
    errors = (tiny_model.reconstruct(images)[..., 0] / 255 - images / 255) ** 2
    assert scores.accuracy == pytest.approx(100 * right[known].mean())
    assert scores.class_recall["1"] == pytest.approx(100 * right[DIGITS["y_test"] == 1].mean())
    assert scores.task_accuracy == pytest.approx(100 * np.mean(encoding.task == "digits"))
    assert scores.rec == pytest.approx(errors.sum() / len(images), rel=1e-4)
    assert scores.unknown_classes == ["3"]
    assert scores.real_risk == pytest.approx(100 - scores.accuracy)
    assert scores.distance > scores.real_distance > 0


def test_a_split_source_is_scored_by_task(split_model):
    evaluation = tf_lifelong.evaluate(split_model, DIGITS, features="classifier")
    first = evaluation.tasks[0]
    assert (first.task, first.images) == ("images-1", 80)
    assert first.accuracy == split_model.records[-1].accuracy[0]
    assert (first.generation.samples, first.generation.feature_network) == (80, "classifier")


def test_a_dirichlet_task_is_tested_on_the_mix_of_classes_that_it_learned():
    digits = sample("mnist", range(4), per_class=100)
    model = tf_lifelong.train(digits, split=3, dirichlet=1, **TINY | {"training.max_steps": 1})
    catalog = model.catalog
    assert np.ptp(np.bincount(catalog.pair_classes, catalog.pair_images)) > 10, "some were dropped"
    for task_id, (_, task) in enumerate(open_tests(model, [digits], {})):
        tested = np.bincount(true_classes(catalog, task))
        pairs = catalog.pair_tasks == task_id
        learned = np.bincount(catalog.pair_classes[pairs], catalog.pair_images[pairs])
        np.testing.assert_allclose(tested / tested.sum(), learned / learned.sum(), atol=0.02)


def test_the_source_that_was_trained_on_is_scored_on_its_hold_out_only():
    pair = DIGITS["x_train"], DIGITS["y_train"]
    model = tf_lifelong.train(pair, labels="none", **TINY)
    (scores,) = tf_lifelong.evaluate(model, pair, sample_accuracy=True).tasks
    assert (scores.images, scores.accuracy) == (160 - model.catalog.pairs[0].images, None)
    assert 0 < scores.images < 32
    assert scores.sample_accuracy < 60, "six steps cannot have taught the generator digits"
    assert tf_lifelong.evaluate(model, DIGITS["x_test"]).tasks[0].images == 160


def test_old_tests_must_name_a_task(tiny_model):
    with pytest.raises(LifelongError, match="no task 'images'"):
        tf_lifelong.learn(tiny_model, sample("mnist", [8, 9]), tests=[DIGITS])


def test_unseen_images_are_all_scored_from_one_reading(tiny_model, monkeypatch, caplog):
    few = sample("mnist", range(3), per_class=20)
    source = open_source((few["x_test"], few["y_test"]))
    monkeypatch.setattr(source, "batches", Mock(wraps=source.batches))
    (scores,) = tf_lifelong.evaluate(tiny_model, source).tasks
    assert scores.images == len(few["x_test"])
    assert source.batches.call_count == 1
    assert "too few" not in caplog.text
