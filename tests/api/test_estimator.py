"""The scikit-learn estimator."""

import pickle

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tf_lifelong as tl
from tests.support import TINY, photos, sample

X, Y = photos("trees", "sky", "petals", per_class=30)
NEW_X, NEW_Y = photos("trees", "sky", "petals", per_class=5, seed=1)


@pytest.fixture
def estimator(tiny_backbone):
    return tl.LifelongClassifier(backbone=tiny_backbone)


def test_it_learns_every_image_and_no_generator(estimator):
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    assert estimator.fit(X, Y) is estimator
    assert estimator.model_.parts == ("backbone", "statistics")
    assert estimator.model_.catalog.pair_images.tolist() == [30, 30, 30]
    assert estimator.score(NEW_X, NEW_Y) == 1
    np.testing.assert_array_equal(
        estimator.transform(NEW_X), estimator.model_.encode(NEW_X).embedding
    )
    assert estimator.fit(X[:60], Y[:60]).classes_.tolist() == ["sky", "trees"]
    assert not hasattr(clone(estimator), "model_")


@pytest.mark.parametrize(
    "labels",
    [
        np.array([10, 2, -1], np.int8),
        np.array([3.0, 1.0, 2.0]),
        np.array([True, False, True]),
        np.array(["cat", "Cat", ""]),
        np.array(["b10", "-1", "b2"], object),
    ],
    ids=str,
)
def test_labels_come_back_as_they_were_given(estimator, labels):
    estimator.fit(X, labels.repeat(30))
    np.testing.assert_array_equal(estimator.classes_, np.unique(labels), strict=True)
    np.testing.assert_array_equal(estimator.predict(NEW_X), labels.repeat(5), strict=True)
    probabilities = estimator.predict_proba(NEW_X)
    np.testing.assert_array_equal(estimator.classes_[probabilities.argmax(1)], labels.repeat(5))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_each_partial_fit_is_a_task_and_labels_are_shared(estimator):
    y = np.repeat([7, 5, 1], 30)
    estimator.partial_fit(X[:45], y[:45], classes=[1, 5, 7])
    assert estimator.classes_.tolist() == [1, 5, 7]
    assert not estimator.predict_proba(NEW_X)[:, 0].any()
    estimator.partial_fit(X[45:], y[45:])
    assert estimator.predict(NEW_X).tolist() == np.repeat([7, 5, 1], 5).tolist()
    estimator.partial_fit(photos("tower")[0], [3] * 40)
    assert estimator.classes_.tolist() == [1, 3, 5, 7]
    assert estimator.model_.catalog.tasks == ("task-1", "task-2", "task-3")
    assert estimator.model_.catalog.classes == ("5", "7", "1", "3")


def test_a_refused_update_changes_nothing(estimator):
    model = estimator.set_params(gates=True).fit(X, Y).model_
    twins = photos("sky", seed=2)[0]
    with pytest.raises(tl.LabelError):
        estimator.partial_fit(twins, ["fog"] * 40)
    with pytest.raises(ValueError, match="Mix of label input types"):
        estimator.partial_fit(twins, [1] * 40)
    assert estimator.model_ is model
    assert estimator.classes_.tolist() == ["petals", "sky", "trees"]


def test_images_rows_and_files_give_the_same_answers(estimator, tmp_path):
    wanted = clone(estimator).fit(X, Y).predict_proba(X)
    paths = [tmp_path / f"{len(X) - i}.png" for i in range(len(X))]
    for image, path in zip(X, paths, strict=True):
        Image.fromarray(image).save(path)
    estimator.set_params(image_shape=(40, 40, 3))
    for given in (paths, np.array(paths, str)[:, None], X.reshape(len(X), -1) / 255, list(X)):
        np.testing.assert_allclose(estimator.fit(given, Y).predict_proba(given), wanted, atol=0.02)
    with pytest.raises(tl.LifelongError, match="absent"):
        estimator.predict([paths[0], tmp_path / "absent.png"])


def test_it_works_in_pipelines_and_cross_validation(estimator):
    assert cross_val_score(estimator, X, Y, cv=3, error_score="raise").min() > 0.9
    embedded = make_pipeline(estimator, LogisticRegression(C=100)).fit(X, Y)
    assert embedded.score(NEW_X, NEW_Y) > 0.9

    rows, new_rows = (x[..., 2].reshape(len(x), -1) for x in (X, NEW_X))
    scaled = make_pipeline(StandardScaler(), clone(estimator)).fit(rows, Y)
    assert scaled.score(new_rows, NEW_Y) > 0.7
    alone = np.vstack([scaled.predict_proba(row[None]) for row in new_rows])
    np.testing.assert_allclose(alone, scaled.predict_proba(new_rows), atol=1e-3)


def test_a_dark_image_gets_the_same_answer_alone(estimator):
    images = np.stack([NEW_X[0] / 255, NEW_X[1]])
    estimator.fit(X.astype(float), Y)
    np.testing.assert_allclose(estimator.transform(images[:1]), estimator.transform(images)[:1])


def test_a_used_estimator_is_pickled_and_learns_on(estimator):
    wanted = estimator.fit(X, Y).predict_proba(NEW_X)
    restored = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_array_equal(restored.predict_proba(NEW_X), wanted)
    assert "tower" in restored.partial_fit(*photos("tower")).classes_


def test_small_grey_rows_get_networks_and_a_generator():
    digits = sample("mnist", range(2))
    rows = digits["x_train"].reshape(80, -1).astype(float)
    settings = {key: value for key, value in TINY.items() if key != "backbone"}
    estimator = tl.LifelongClassifier(settings=settings).fit(rows, digits["y_train"])
    assert {"classifier", "generator"} <= set(estimator.model_.parts)
    wanted = estimator.model_.encode(digits["x_train"]).class_probs
    restored = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_allclose(restored.predict_proba(rows), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("x", "y", "classes", "message"),
    [
        (np.ones((4, 15)), [0, 1] * 2, None, "not a square grey image"),
        (np.ones(4), [0, 1] * 2, None, "X holds images"),
        ([X[0], X[1, :20]], [0, 1], None, "one shape"),
        (X[:4], [0, 1], None, "4 images but 2 labels"),
        (X[:2], [0, 1], [0, 2], "labels that classes lacks: 1"),
    ],
)
def test_mistakes_get_a_message(estimator, x, y, classes, message):
    with pytest.raises(tl.LifelongError, match=message):
        estimator.partial_fit(x, y, classes)
