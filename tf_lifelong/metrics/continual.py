"""Summaries of an accuracy matrix, whose row i holds each task's percent after learning task i.

A score that was not measured is `None`, or lies past the end of its row.
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

AccuracyMatrix = Sequence[Sequence[float | None]]


def average_accuracy(matrix: AccuracyMatrix) -> float | None:
    """Return the mean score after the last task, over the learned tasks measured then."""
    last_row = matrix[-1][: len(matrix)] if matrix else []
    return _mean([score for score in last_row if score is not None])


def forgetting(matrix: AccuracyMatrix) -> float | None:
    """Return the mean drop from an old task's best earlier score to its last one.

    Chaudhry et al. (2018). Negative when the old tasks end better than they ever were.
    """
    drops = []
    for *earlier, last in _old_task_histories(matrix):
        measured = [score for score in earlier if score is not None]
        if measured and last is not None:
            drops.append(max(measured) - last)
    return _mean(drops)


def backward_transfer(matrix: AccuracyMatrix) -> float | None:
    """Return the mean change in an old task's score since it was learned.

    Lopez-Paz and Ranzato (2017). Negative when the model forgets.
    """
    return _mean(
        [
            last - first
            for first, *_, last in _old_task_histories(matrix)
            if first is not None and last is not None
        ]
    )


def recall_per_class(labels: np.ndarray, predictions: np.ndarray) -> dict[int, float]:
    """Return the percent predicted rightly for each class. Negative labels mean unlabelled."""
    return {
        int(label): 100 * float(np.mean(predictions[labels == label] == label))
        for label in np.unique(labels[labels >= 0])
    }


def _old_task_histories(matrix: AccuracyMatrix) -> list[list[float | None]]:
    """Return, for each task but the last, its scores from when it was learned onward."""
    return [
        [row[task] if task < len(row) else None for row in matrix[task:]]
        for task in range(len(matrix) - 1)
    ]


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
