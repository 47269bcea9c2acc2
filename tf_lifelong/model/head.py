"""From features to the class, the task and novelty, by the class statistics.

The functions that score take `ops`, which is NumPy or `keras.ops`. So the same lines serve Python,
which need not start TensorFlow, and the exports.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import numpy as np

from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.prototypes import KernelDensity
from tf_lifelong.model.statistics import RANK, ClassStatistics, main_directions
from tf_lifelong.model.tables import Array, Table

TEMPERATURES = np.geomspace(0.01, 1000, 101)
"""The grid on which overconfidence is recorded."""

_RIDGE, _RIDGE_IMAGES = 0.01, 30
"""The pooled covariance gets this share of its mean variance on its diagonal; more if it is of few
images."""
_RIDGE_IMAGES_PER_CLASS = 10
"""More again where the classes are small, since whitening magnifies the errors of their means."""
_NOVELTY_RIDGE = 1.0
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
_ORIGIN_WEIGHT = 0.05
"""The origin counts as this much of a class in the centre, to give a lone class a direction."""
_REACH_WEIGHT = 1.0
"""How much it counts, beside the angle, that an image falls short of its class along that line."""
_POOLED_EVIDENCE = 500
"""A pair's own quantiles of strangeness count for half when it has so many held-out images."""
_FEW_IMAGES, _TAIL_SLACK = 20, 0.2
_UNMEASURED_QUANTILES = np.array([[0.0, 0.0], [4.0, 1.0]], np.float32)
_DISTANCE_ALLOWANCE = 0.6
"""Distance separates near classes badly, so it counts only for images that are far from all."""
_ODDS_OF_UNKNOWN = 19
_FAR = 1e4


@dataclass(frozen=True, eq=False)
class Calibration(Table):
    """What real held-out images showed when each pair was learned."""

    images: np.ndarray
    strangeness: np.ndarray
    """[rows, 2, 2]: the median and the 95th percentile of both measures of `NoveltyHead`."""
    overconfidence: np.ndarray
    """At each of `TEMPERATURES`: the images' summed confidence, less the number that were right."""
    rivals: np.ndarray
    """The number of other classes that the model had."""

    @property
    def relevance(self) -> np.ndarray:
        """A weight for each row. What was measured among more classes is more like the present."""
        return (self.rivals + 1) / (self.rivals.max() + 1)


class PooledCovariance:
    """How images vary around their class. It holds nothing but what the classes store."""

    def __init__(self, statistics: ClassStatistics) -> None:
        self.statistics = statistics
        self.factors = statistics.factors.astype(np.float32)
        weights = (statistics.count - 0.99).astype(np.float32)
        self._images, weights = float(weights.sum()), weights / weights.sum()
        root = (self.factors * np.sqrt(weights)[:, None, None]).reshape(-1, self.factors.shape[2])
        self.matrix = root.T @ root + np.diag(weights @ statistics.variance)
        self.variance = max(float(np.trace(self.matrix)), 1e-12)

    def whitening(self, ridge: float) -> np.ndarray:
        """Return the matrix after which the covariance, with its ridge, is the identity."""
        from scipy.linalg import lapack  # Reading and editing a model do without it.

        size = len(self.matrix)
        share = ridge + min(1, _RIDGE_IMAGES / self._images)
        ridged = self.matrix + np.eye(size, dtype=np.float32) * (share * self.variance / size)
        return np.ascontiguousarray(lapack.strtri(lapack.spotrf(ridged)[0])[0])

    def spread(self, whitening: np.ndarray) -> float:
        """Return the mean squared distance of an image from its class, after `whitening`."""
        return max(float(np.sum((self.matrix @ whitening) * whitening)), 1e-12)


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
        self._whitening = pooled.whitening(self._ridge)
        means = (statistics.mean - self._centre) @ self._whitening
        factors = pooled.factors.reshape(-1, means.shape[1]) @ self._whitening
        factors = factors.reshape(pooled.factors.shape)
        spread = pooled.spread(self._whitening)
        errors = statistics.mean_error * spread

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
            self._groups_of_class = _padded(
                [np.unique(self._group_of_row[class_ids == c]) for c in range(self._classes)]
            )
        members = [np.flatnonzero(keys == group) for group in groups]
        self._rows_of_group = _padded(members)
        gaussians = [_merge(statistics.count[m], means[m], factors[m], errors[m]) for m in members]
        group_means, roots, group_errors = map(np.array, zip(*gaussians, strict=True))

        variances, rotations = np.linalg.eigh(roots @ roots.transpose(0, 2, 1))
        variances = variances.clip(min=0)
        directions = rotations.transpose(0, 2, 1) @ roots / np.sqrt(1 + variances)[:, :, None]
        self._directions = directions.reshape(-1, means.shape[1]).T
        self._mean_along = (directions @ group_means[:, :, None]).ravel()
        self._means = group_means.T
        # A mean of few images is farther from every image by its own error, which is taken off.
        squares = np.square(group_means).sum(axis=1) - group_errors
        allowance = (1.5 * group_errors).clip(max=_SMALL_CLASS_ALLOWANCE * spread)
        self._bias = -0.5 * (squares - allowance + _VOLUME_WEIGHT * np.log1p(variances).sum(axis=1))
        self._row_offsets = (means - group_means[self._group_of_row]).T
        self._row_bias = -0.5 * (
            np.square(means).sum(axis=1) - errors - squares[self._group_of_row]
        )
        self.task_of_row = np.eye(len(catalog.tasks), dtype=np.float32)[task_ids]

        prototypes = statistics.mean[:, None] + statistics.prototypes
        whitened = (prototypes - self._centre).reshape(-1, means.shape[1]) @ self._whitening
        self._density_scale = spread * min(1, means.shape[1] / _WIDE_FEATURES)
        self._embedding = slice(embedding_size)
        self._whitened_density = KernelDensity(
            whitened.reshape(prototypes.shape), math.sqrt(_SQUARED_HEIGHT * spread)
        )
        self._embedding_density = KernelDensity(prototypes[..., self._embedding])

    def logits(self, features: Array, ops: ModuleType = np) -> tuple[Array, Array]:
        """Return the logit of each class, and of each row of the statistics."""
        x = (features - self._centre) @ self._whitening
        along = ops.square(x @ self._directions - self._mean_along)
        explained = ops.sum(ops.reshape(along, (-1, len(self._bias), RANK)), axis=2)
        densities = _WHITENED_WEIGHT * self._whitened_density(x, ops)
        densities += _EMBEDDING_WEIGHT * self._embedding_density(features[:, self._embedding], ops)
        # The best row stands for its group: a mean would make old conditions pay for new ones.
        nearness = ops.max(ops.take(densities, self._rows_of_group, axis=1), axis=2)
        groups = x @ self._means + 0.5 * explained + self._bias + self._density_scale * nearness
        rows = ops.take(groups, self._group_of_row, axis=1) + x @ self._row_offsets + self._row_bias
        if self._groups_of_class is None:
            return groups[:, : self._classes], rows
        return ops.max(ops.take(groups, self._groups_of_class, axis=1), axis=2), rows


class NoveltyHead:
    """Says how unlike its nearest Gaussian an image is, by its angle and by its distance.

    The angle is taken about the centre of all the classes, after whitening. Both measures are
    relative to what the Gaussian predicts, so they stay comparable as later tasks move that centre.
    """

    def __init__(self, pooled: PooledCovariance, calibration: Calibration | None) -> None:
        statistics, self._calibration = pooled.statistics, calibration
        self._pair = statistics.pair
        self._centre = statistics.mean.sum(axis=0) / np.float32(len(statistics) + _ORIGIN_WEIGHT)
        self.whitening = pooled.whitening(_NOVELTY_RIDGE)
        means = (statistics.mean - self._centre) @ self.whitening
        self._lengths = np.linalg.norm(means, axis=1).clip(min=1e-6)
        self._axes = (means / self._lengths[:, None]).T

        trust = (statistics.count / (statistics.count + 10)).astype(np.float32)
        own = np.square(pooled.factors).sum(axis=(1, 2)) + statistics.variance.sum(axis=1)
        spread = pooled.spread(self.whitening) * (trust * own / pooled.variance + 1 - trust)
        raw_axes = self._axes.T @ self.whitening.T
        along = np.square(pooled.factors @ raw_axes[:, :, None]).sum(axis=(1, 2))
        along += (statistics.variance * np.square(raw_axes)).sum(axis=1)
        along = trust * along + (1 - trust) * ((raw_axes @ pooled.matrix) * raw_axes).sum(axis=1)

        true_squares = (self._lengths**2 - statistics.mean_error * spread).clip(min=0)
        radius = np.sqrt(true_squares + spread)
        self._usual_cosine = true_squares / self._lengths / radius
        self._cosine_deviation = (np.sqrt(along) * spread / radius**3).clip(min=1e-6)
        self._usual_reach = (true_squares / self._lengths).clip(min=1e-6)
        self._reach_deviation = np.median(np.sqrt(along) / self._usual_reach) / _REACH_WEIGHT + 1e-6
        self._usual_distance = spread * (1 + statistics.mean_error)

    def strangeness(self, features: Array, ops: ModuleType = np) -> tuple[Array, Array, Array]:
        """Return a mask of each image's nearest Gaussian, and both measures, which hold there."""
        x = (features - self._centre) @ self.whitening
        along = x @ self._axes
        nearest = along >= ops.max(along, axis=1, keepdims=True)
        chosen = ops.where(nearest, ops.ones_like(along), ops.zeros_like(along))
        chosen = chosen / ops.sum(chosen, axis=1, keepdims=True)
        axis, length = chosen @ self._axes.T, chosen @ self._lengths[:, None]
        # Both are taken from differences. For a class whose images are much alike, dot products
        # would cancel in float32, and each runtime would be left with a rounding of its own.
        versine = _squares(x / ops.sqrt(_squares(x, ops) + 1e-12) - axis, ops) / 2  # 1 − cosine
        distance = ops.maximum(_squares(x - length * axis, ops), 1e-12)
        shortfall = ops.clip(1 - along / self._usual_reach, -1.0, 2.0)
        return (
            nearest,
            (versine - (1 - self._usual_cosine)) / self._cosine_deviation
            + shortfall / self._reach_deviation,
            ops.log(distance / self._usual_distance),
        )

    def novelty(self, features: Array, ops: ModuleType = np) -> Array:
        """Return a score in 0–1, on which known images have a median of 0.5 and 5% pass 0.95."""
        nearest, *measures = self.strangeness(features, ops)
        median, tail = self._quantiles
        angle, distance = (
            (measure - median[i]) / (tail[i] - median[i]).clip(min=1e-3)
            for i, measure in enumerate(measures)
        )
        scores = ops.where(nearest, ops.maximum(angle, distance - _DISTANCE_ALLOWANCE), _FAR)
        log_odds = ops.clip(ops.min(scores, axis=1) * math.log(_ODDS_OF_UNKNOWN), -30.0, 30.0)
        return 1 / (1 + ops.exp(-log_odds))

    @cached_property
    def _quantiles(self) -> np.ndarray:
        """[median or tail, measure, row]: each pair's own, drawn toward those of all pairs."""
        images = np.zeros(self._pair.max() + 1, np.float32)
        sums = np.zeros((len(images), 2, 2), np.float32)
        if known := self._calibration:
            weights = known.images * known.relevance**2
            np.add.at(images, known.pair, weights)
            np.add.at(sums, known.pair, weights[:, None, None] * known.strangeness)
        everyone = (sums.sum(axis=0) + 2 * _UNMEASURED_QUANTILES) / (images.sum() + 2)
        blended = (sums + _POOLED_EVIDENCE * everyone) / (images[:, None, None] + _POOLED_EVIDENCE)
        # A class that varies far more than the others must not have most of its images unknown.
        own = (sums + _FEW_IMAGES * everyone) / (images[:, None, None] + _FEW_IMAGES)
        least_tail = own[:, 1] - _TAIL_SLACK * (own[:, 1] - own[:, 0])
        blended[:, 1] = np.maximum(blended[:, 1], least_tail)
        return blended[self._pair].transpose(1, 2, 0)


def softmax(logits: Array, ops: ModuleType = np) -> Array:
    """Return probabilities along axis 1, which may be empty."""
    if not logits.shape[1]:
        return logits
    odds = ops.exp(logits - ops.max(logits, axis=1, keepdims=True))
    return odds / ops.sum(odds, axis=1, keepdims=True)


def _squares(rows: Array, ops: ModuleType) -> Array:
    return ops.sum(ops.square(rows), axis=1, keepdims=True)


def _padded(indices: list[np.ndarray]) -> np.ndarray:
    """Return a matrix in which short rows repeat themselves, which changes no maximum."""
    width = max(map(len, indices))
    return np.array([np.resize(row, width) for row in indices])


def _merge(
    counts: np.ndarray, means: np.ndarray, factors: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.float32]:
    """Return the mean, the root of the added covariance and the mean's error of a whole class."""
    total = int(counts.sum())
    shares, own = (
        (counts / total).astype(np.float32),
        _OWN_SHARE * total / (total + _OWN_SHARE_IMAGES),
    )
    mean, root = shares @ means, factors * np.sqrt(own * shares)[:, None, None]
    if len(counts) == 1:
        return mean, root[0], errors[0]
    # Where a class's tasks differ by more than chance, as in new conditions, that counts in full.
    shifts = means - mean
    real = (1 - errors / np.square(shifts).sum(axis=1).clip(min=1e-12)).clip(min=own)
    rows = np.vstack([*root, shifts * np.sqrt(real * shares)[:, None]])
    return mean, main_directions(rows, RANK), np.square(shares) @ errors
