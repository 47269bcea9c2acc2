import numpy as np
import pytest

from tf_lifelong.metrics.continual import (
    average_accuracy,
    backward_transfer,
    forgetting,
    recall_per_class,
)


def summarise(matrix):
    return average_accuracy(matrix), forgetting(matrix), backward_transfer(matrix)


@pytest.mark.parametrize(
    "matrix",
    [
        pytest.param([[90], [96, 80], [70, 76, 94]], id="ragged"),
        pytest.param([[90, None, None], [96, 80, None], [70, 76, 94]], id="padded"),
        pytest.param([[90, 99, 99, 1], [96, 80, 99, 1], [70, 76, 94, 1]], id="future tasks scored"),
    ],
)
def test_summaries_match_figures_worked_out_by_hand(matrix):
    assert summarise(matrix) == (80, (26 + 4) / 2, (-20 - 4) / 2)


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        pytest.param([], (None, None, None), id="no tasks"),
        pytest.param([[90]], (90, None, None), id="one task"),
        pytest.param([[None], [None, None]], (None, None, None), id="no labels"),
        pytest.param([[90], [None, 80]], (80, None, None), id="old data gone"),
        pytest.param([[90], []], (None, None, None), id="empty last row"),
        pytest.param([[None], [None, 80], [None, 70, 90]], (80, 10, -10), id="one unlabelled"),
        pytest.param([[None], [90, None], [80, None, 60]], (70, 10, None), id="measured late"),
        pytest.param([[90], [0, 100]], (50, 90, -90), id="zero is a score"),
        pytest.param([[80], [90, 100]], (95, -10, 10), id="old task improves"),
    ],
)
def test_only_measured_scores_count(matrix, expected):
    assert summarise(matrix) == expected


def test_recall_covers_the_labelled_classes_that_occur():
    labels = np.array([0, 0, 0, 0, 5, 5, -1])
    predictions = np.array([0, 0, 0, 5, 2, 0, -1])
    assert recall_per_class(labels, predictions) == {0: 75, 5: 0}


def test_recall_of_no_images_is_empty():
    assert recall_per_class(np.array([], int), np.array([], int)) == {}
