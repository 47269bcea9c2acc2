"""Class statistics of the filter bank's responses, which vote beside the classifier network.

The network tells the classes of one task apart better, but forgets. These forget nothing.
`ops` is as in head.py.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.covariance import Covariance, Whitening
from tf_lifelong.model.statistics import Gaussian, mean_error
from tf_lifelong.model.tables import Array, Table, padded

_RANK = 256
"""Random filters are far more alike than trained ones, and telling them apart takes this many."""
_RIDGE_IMAGES_PER_FEATURE = 0.15
_MOST_WITHIN_TASK = 0.5
"""In logits. The network has seen real images of one task's classes side by side, though never of
two tasks'. So within a task the bank, which is far too sure of itself, only decides close calls."""
IMAGES_FOR_FULL_VOTE = 300
"""Of a typical class. With few directions, filters that are alike count as independent evidence,
and the logits become far too sure."""
_DRAWN_SPREAD = 1.6
"""Unseen images stray toward other classes this much more than the Gaussians of seen ones say."""


@dataclass(frozen=True, eq=False)
class FilterMeans(Table):
    """A row for each Gaussian, as in `ClassStatistics`, but without its directions."""

    slot: np.ndarray
    count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True, eq=False)
class FilterDirections(Table):
    """A row for each direction, so that a small class takes little room."""

    direction: np.ndarray
    """float16. Its squared length is the summed squares of the images' deviations along it."""


def fit_responses(
    catalog: Catalog, responses_of: Callable[[int], np.ndarray], typical_variance: np.ndarray
) -> tuple[FilterMeans, FilterDirections]:
    """Return a Gaussian for each pair of the last task, holding one class's responses at a time."""
    means, directions = [], []
    for pair in catalog.newest_pairs[:, None].astype(np.int32):
        class_id = catalog.pair_classes[pair]
        count, mean, factors, variance = Gaussian.fit(
            responses_of(class_id.item()), typical_variance, _RANK
        )
        slot, counts = catalog.first_slots(class_id), np.array([count], np.int32)
        means.append(FilterMeans(pair, slot, counts, mean[None], variance[None]))
        scatter = (factors * (count - 1) ** 0.5).astype(np.float16)
        directions.append(FilterDirections(pair.repeat(len(scatter)), scatter))
    return FilterMeans.joined(means), FilterDirections.joined(directions)


class FilterHead:
    """Linear discriminant analysis: the Gaussians share their pooled covariance."""

    def __init__(
        self, means: FilterMeans, directions: FilterDirections | None, catalog: Catalog
    ) -> None:
        directions = directions or FilterDirections(means.pair[:0], means.mean[:0])
        self._means, self._directions = means, directions
        weights = (means.count - 0.99).astype(np.float32)
        root = directions.direction.astype(np.float32)
        images = float(weights.sum())
        pooled = Covariance((root.T @ root + np.diag(weights @ means.variance)) / images, images)
        whitening = Whitening(pooled, _RIDGE_IMAGES_PER_FEATURE * root.shape[1] / images)
        self._centre = means.mean.mean(axis=0)
        whitened = whitening(means.mean - self._centre)
        trust = min(1, float(np.median(means.count)) / IMAGES_FOR_FULL_VOTE) ** 2
        self._weights = trust * whitening.matrix @ whitened.T
        # A mean of few images is farther from every image by its own error, which is taken off.
        errors = mean_error(means.count) * whitening.spread
        self._bias = -trust / 2 * (np.square(whitened).sum(axis=1) - errors)
        self._task_of_row = catalog.pair_tasks[means.pair]
        self._rows_of_task = _rows_of(self._task_of_row, len(catalog.tasks))
        self._rows_of_slot = _rows_of(means.slot, len(catalog.slots))

    def votes(self, responses: Array, ops: ModuleType = np) -> tuple[Array, Array]:
        """Return what to add to the network's logits of the slots, and to those of the tasks."""
        rows = (responses - self._centre) @ self._weights + self._bias
        tasks = ops.max(ops.take(rows, self._rows_of_task, axis=1), axis=2)
        if not len(self._rows_of_slot):
            return 0.0, tasks
        best = ops.take(tasks, self._task_of_row, axis=1)
        rows = ops.maximum(rows, best - _MOST_WITHIN_TASK)
        return ops.max(ops.take(rows, self._rows_of_slot, axis=1), axis=2), tasks

    def draw(self, pair: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` draws for each Gaussian of a pair, as varied as unseen images."""
        own = self._means.select(self._means.pair == pair)
        root = self._directions.direction[self._directions.pair == pair].astype(np.float32)
        mean, variance = (array.repeat(count, axis=0) for array in (own.mean, own.variance))
        along = rng.standard_normal((len(mean), len(root)), np.float32) @ root
        rest = np.sqrt(variance) * rng.standard_normal(mean.shape, np.float32)
        return mean + _DRAWN_SPREAD * (along / int(own.count.sum()) ** 0.5 + rest)


def _rows_of(ids: np.ndarray, count: int) -> np.ndarray:
    return padded([np.flatnonzero(ids == each) for each in range(count)]) if count else ids[:0]
