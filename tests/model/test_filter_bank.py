"""The filter bank, and the class statistics that vote with its responses."""

import numpy as np
import pytest
import tensorflow as tf

import tf_lifelong
from tests.support import TINY, sample
from tf_lifelong.data.task import Split
from tf_lifelong.evaluation.logits import classifier_features, classifier_logits, filter_votes
from tf_lifelong.model.editing import merge_classes, without_pairs
from tf_lifelong.model.filter_bank import apply_filters
from tf_lifelong.model.filter_statistics import IMAGES_FOR_FULL_VOTE
from tf_lifelong.model.head import softmax

SETTINGS = TINY | {"model.filters": 32, "progress": False, "accept_labels": True}
TEST = sample("mnist", range(4))


def digits(*classes):
    return sample("mnist", classes, per_class=200)


@pytest.fixture(scope="module")
def model():
    """Its networks have had six steps for each task, so what it knows is in the statistics."""
    return tf_lifelong.train(digits(0, 1), digits(2, 3), **SETTINGS)


@pytest.mark.parametrize(
    ("shape", "size"), [((16, 16, 1), 16 * 6), ((45, 64, 3), 9 * 8), ((16, 128, 3), 9 * 8)]
)
def test_an_image_responds_alike_in_any_batch(shape, size):
    pixels = np.random.default_rng(0).random((3, *shape), np.float32)
    together, alone = (apply_filters(tf.constant(x), 6).numpy() for x in (pixels, pixels[1:]))
    assert together.shape == (3, size)
    np.testing.assert_allclose(together[1:], alone, atol=1e-5)


def test_the_votes_keep_classes_that_the_network_does_not_know(model):
    images, truth = Split.of(TEST["x_test"].reshape(-1, 28, 28, 1)), TEST["y_test"]
    features = classifier_features(model, images)
    alone = classifier_logits(model, features).argmax(axis=1)
    probabilities = model.encode(images).class_probs
    assert np.mean(probabilities.argmax(axis=1) == truth) > 0.9 > np.mean(alone == truth)
    reviewed = classifier_logits(model, features, filter_votes(model, images))
    np.testing.assert_allclose(probabilities, softmax(reviewed / model.temperature), atol=1e-4)


def test_merged_classes_add_up_their_probabilities(model):
    before = model.encode(TEST["x_test"]).class_probs
    after = merge_classes(model, ["1", "3"], "odd").encode(TEST["x_test"]).class_probs
    np.testing.assert_allclose(after[:, 1], before[:, 1] + before[:, 3], atol=1e-5)


def test_a_removed_class_leaves_what_never_learning_it_would(model):
    never = tf_lifelong.train(digits(1), digits(2, 3), **SETTINGS)
    removed = without_pairs(model, model.catalog.matching(None, "0"))
    for table in ("filter_means", "filter_directions"):
        actual, expected = (getattr(each, table).arrays() for each in (removed, never))
        for name, array in expected.items():
            np.testing.assert_allclose(actual[name], array, atol=0.01)


def test_classes_too_small_for_directions_are_stored_and_hardly_vote(tmp_path):
    few = sample("mnist", range(2), per_class=12)
    tf_lifelong.train(few, **SETTINGS).save(tmp_path)
    model = tf_lifelong.load(tmp_path)
    assert not model.filter_directions
    votes = filter_votes(model, Split.of(few["x_test"].reshape(-1, 28, 28, 1)))
    assert 0 < np.ptp(votes, axis=1).max() < 0.5


def test_the_limit_on_a_tasks_images_leaves_each_class_its_full_vote(monkeypatch):
    monkeypatch.setattr("tf_lifelong.evaluation.review._FILTERED_IMAGES", 100)
    model = tf_lifelong.train(sample("mnist", range(2), per_class=320), **SETTINGS)
    assert model.filter_means.count.tolist() == [IMAGES_FOR_FULL_VOTE] * 2


def test_the_votes_decide_between_tasks_but_only_close_calls_within_one(model):
    votes = filter_votes(model, Split.of(TEST["x_test"].reshape(-1, 28, 28, 1))).reshape(-1, 2, 2)
    assert np.ptp(votes, axis=2).max() == pytest.approx(0.5, abs=1e-4)
    assert np.median(np.ptp(votes.max(axis=2), axis=1)) > 5
