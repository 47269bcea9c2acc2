"""From features to the class and the task, by the class statistics.

The functions that score take `ops`, which is NumPy or `keras.ops`. So the same lines serve Python,
which need not start TensorFlow, and the exports.
"""

import math
from types import ModuleType

import numpy as np

from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.covariance import PooledCovariance, Whitening
from tf_lifelong.model.prototypes import KernelDensity
from tf_lifelong.model.statistics import RANK, main_directions, mean_error
from tf_lifelong.model.tables import Array, padded

_RIDGE = 0.01
"""The pooled covariance gets this share of its mean variance on its diagonal."""
_RIDGE_IMAGES_PER_CLASS = 10
"""More where the classes are small, since whitening magnifies the errors of their means."""
_OWN_SHARE, _OWN_SHARE_IMAGES = 0.06, 50
"""A class's own covariance is added to the pooled one with at most this weight, and with half of
that at so many images."""
_VOLUME_WEIGHT = 2
"""Directions fitted to a class's own images reach other classes' images more than they predict."""
_SMALL_CLASS_ALLOWANCE = 1 / 20
"""A small class has few directions of its own to explain an image by. To make up for that, its
mean's error is taken off again, and half as much more, up to this share of the pooled spread."""
_WHITENED_WEIGHT, _EMBEDDING_WEIGHT = 0.3, 0.2
"""What the kernel densities count beside the log-likelihood, as shares of the pooled spread."""
_WIDE_FEATURES = 1536
"""Both count less for fewer features than this. A Gaussian is then well estimated, and the
densities would only give a broad class's images to a tight one beside it."""
_SQUARED_HEIGHT = 0.05
"""Of the point from which whitened angles are taken, as a share of the pooled spread."""


class GaussianHead:
    """Classifies by Mahalanobis distance, with a covariance for each class.

    That covariance is the pooled one plus a share of the class's own, which has a low rank. So one
    product scores every class (by Woodbury's identity). Two kernel densities over the class's
    prototypes are added: one after whitening, and one in the embedding as the backbone gives it,
    which is steadier on photos that show several things.
    """

    def __init__(
        self, pooled: PooledCovariance, catalog: Catalog, embedding_size: int | None
    ) -> None:
        statistics, self._classes = pooled.statistics, len(catalog.classes)
        self._centre = statistics.mean.mean(axis=0)
        per_class = statistics.count.sum() / len(set(catalog.pair_classes.tolist()))
        self._ridge = _RIDGE + min(1, _RIDGE_IMAGES_PER_CLASS / float(per_class))
        whitening = Whitening(pooled, self._ridge)
        self._whitening, spread = whitening.matrix, whitening.spread
        means, factors = whitening(statistics.mean - self._centre), whitening(pooled.factors)
        errors = mean_error(statistics.count) * spread

        class_ids, task_ids = (
            ids[statistics.pair] for ids in (catalog.pair_classes, catalog.pair_tasks)
        )
        # A task without labels is a group of its own, after the classes.
        keys = np.where(class_ids == UNLABELLED, self._classes + task_ids, class_ids)
        # So is each Gaussian of a merged class: one that spanned unlike members would fit neither.
        merged = np.isin(class_ids, np.flatnonzero(np.bincount(np.array(catalog.slots, int)) > 1))
        keys = np.where(merged, self._classes + len(catalog.tasks) + np.arange(len(keys)), keys)
        groups, self._group_of_row = np.unique(keys, return_inverse=True)
        self._groups_of_class = None
        if merged.any():
            self._groups_of_class = padded(
                [np.unique(self._group_of_row[class_ids == c]) for c in range(self._classes)]
            )
        members = [np.flatnonzero(keys == group) for group in groups]
        self._rows_of_group = padded(members)
        # Small classes have few directions, and the work is in proportion to their number.
        self._rank = rank = min(RANK, (factors.shape[1] + 1) * max(map(len, members)) - 1)
        gaussians = [
            _merge(statistics.count[m], means[m], factors[m], errors[m], rank) for m in members
        ]
        group_means, roots, group_errors = map(np.array, zip(*gaussians, strict=True))

        cholesky = np.linalg.cholesky(np.eye(rank) + roots @ roots.mT)
        directions = np.linalg.inv(cholesky).astype(np.float32) @ roots
        volumes = 2 * np.log(np.linalg.diagonal(cholesky), dtype=np.float32).sum(axis=1)
        self._directions = directions.reshape(-1, means.shape[1]).T
        self._mean_along = (directions @ group_means[:, :, None]).ravel()
        self._means = group_means.T
        # A mean of few images is farther from every image by its own error, which is taken off.
        squares = np.square(group_means).sum(axis=1) - group_errors
        allowance = (1.5 * group_errors).clip(max=_SMALL_CLASS_ALLOWANCE * spread)
        self._bias = -0.5 * (squares - allowance + _VOLUME_WEIGHT * volumes)
        self._row_offsets = (means - group_means[self._group_of_row]).T
        self._row_bias = -0.5 * (
            np.square(means).sum(axis=1) - errors - squares[self._group_of_row]
        )
        self.task_of_row = np.eye(len(catalog.tasks), dtype=np.float32)[task_ids]

        prototypes = statistics.mean[:, None] + statistics.prototypes
        self._density_scale = spread * min(1, means.shape[1] / _WIDE_FEATURES)
        self._embedding = slice(embedding_size)
        self._whitened_density = KernelDensity(
            whitening(prototypes - self._centre), math.sqrt(_SQUARED_HEIGHT * spread)
        )
        self._embedding_density = KernelDensity(prototypes[..., self._embedding])

    def logits(self, features: Array, ops: ModuleType = np) -> tuple[Array, Array]:
        """Return the logit of each class, and of each row of the statistics."""
        x = (features - self._centre) @ self._whitening
        along = ops.square(x @ self._directions - self._mean_along)
        explained = ops.sum(ops.reshape(along, (-1, len(self._bias), self._rank)), axis=2)
        densities = _WHITENED_WEIGHT * self._whitened_density(x, ops)
        densities += _EMBEDDING_WEIGHT * self._embedding_density(features[:, self._embedding], ops)
        # The best row stands for its group: a mean would make old conditions pay for new ones.
        nearness = ops.max(ops.take(densities, self._rows_of_group, axis=1), axis=2)
        groups = x @ self._means + 0.5 * explained + self._bias + self._density_scale * nearness
        rows = ops.take(groups, self._group_of_row, axis=1) + x @ self._row_offsets + self._row_bias
        if self._groups_of_class is None:
            return groups[:, : self._classes], rows
        return ops.max(ops.take(groups, self._groups_of_class, axis=1), axis=2), rows


def softmax(logits: Array, ops: ModuleType = np) -> Array:
    """Return probabilities along axis 1, which may be empty."""
    if not logits.shape[1]:
        return logits
    odds = ops.exp(logits - ops.max(logits, axis=1, keepdims=True))
    return odds / ops.sum(odds, axis=1, keepdims=True)


def _merge(
    counts: np.ndarray, means: np.ndarray, factors: np.ndarray, errors: np.ndarray, rank: int
) -> tuple[np.ndarray, np.ndarray, np.float32]:
    """Return the mean, the root of the added covariance and the mean's error of a whole class."""
    total = int(counts.sum())
    shares, own = (
        (counts / total).astype(np.float32),
        _OWN_SHARE * total / (total + _OWN_SHARE_IMAGES),
    )
    mean, root = shares @ means, factors * np.sqrt(own * shares)[:, None, None]
    if len(counts) == 1:
        return mean, np.pad(root[0], [(0, rank - root.shape[1]), (0, 0)]), errors[0]
    # Where a class's tasks differ by more than chance, as in new conditions, that counts in full.
    shifts = means - mean
    real = (1 - errors / np.square(shifts).sum(axis=1).clip(min=1e-12)).clip(min=own)
    rows = np.vstack([*root, shifts * np.sqrt(real * shares)[:, None]])
    return mean, main_directions(rows, rank), np.square(shares) @ errors
