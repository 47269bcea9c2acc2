"""How unlike every class an image is. `ops` is as in head.py."""

import math
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from tf_lifelong.model.covariance import PooledCovariance, Whitening
from tf_lifelong.model.statistics import mean_error
from tf_lifelong.model.tables import Array, Table, squared_lengths

TEMPERATURES = np.geomspace(0.01, 1000, 101)
"""The grid on which overconfidence is recorded."""

_RIDGE = 1.0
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


class NoveltyHead:
    """Says how unlike its nearest Gaussian an image is, by its angle and by its distance.

    The angle is taken about the centre of all the classes, after whitening. Both measures are
    relative to what the Gaussian predicts, so they stay comparable as later tasks move that centre.
    """

    def __init__(self, pooled: PooledCovariance) -> None:
        statistics, whitening = pooled.statistics, Whitening(pooled, _RIDGE)
        self._pair = statistics.pair
        self._centre = statistics.mean.sum(axis=0) / np.float32(len(statistics) + _ORIGIN_WEIGHT)
        self.whitening = whitening.matrix
        means = (statistics.mean - self._centre) @ self.whitening
        self._lengths = np.linalg.norm(means, axis=1).clip(min=1e-6)
        self._axes = (means / self._lengths[:, None]).T

        trust = (statistics.count / (statistics.count + 10)).astype(np.float32)
        own = np.vecdot(pooled.factors, pooled.factors).sum(axis=1)
        own += statistics.variance.sum(axis=1)
        spread = whitening.spread * (trust * own / pooled.variance + 1 - trust)
        raw_axes = self._axes.T @ self.whitening.T
        along = np.square(pooled.factors @ raw_axes[:, :, None]).sum(axis=(1, 2))
        along += (statistics.variance * np.square(raw_axes)).sum(axis=1)
        along = trust * along + (1 - trust) * ((raw_axes @ pooled.matrix) * raw_axes).sum(axis=1)

        errors = mean_error(statistics.count)
        true_squares = (self._lengths**2 - errors * spread).clip(min=0)
        radius = np.sqrt(true_squares + spread)
        self._usual_cosine = true_squares / self._lengths / radius
        self._cosine_deviation = (np.sqrt(along) * spread / radius**3).clip(min=1e-6)
        self._usual_reach = (true_squares / self._lengths).clip(min=1e-6)
        self._reach_deviation = np.median(np.sqrt(along) / self._usual_reach) / _REACH_WEIGHT + 1e-6
        self._usual_distance = spread * (1 + errors)

    def strangeness(self, features: np.ndarray) -> np.ndarray:
        """Return both measures of each image against its nearest Gaussian."""
        nearest, *measures = self._measures(features, np)
        return np.stack(measures, axis=2)[np.arange(len(features)), nearest.argmax(axis=1)]

    def novelty(self, features: Array, calibration: Calibration | None, ops: ModuleType) -> Array:
        """Return a score in 0–1, on which known images have a median of 0.5 and 5% pass 0.95."""
        nearest, *measures = self._measures(features, ops)
        median, tail = self._quantiles(calibration)
        angle, distance = (
            (measure - median[i]) / (tail[i] - median[i]).clip(min=1e-3)
            for i, measure in enumerate(measures)
        )
        scores = ops.where(nearest, ops.maximum(angle, distance - _DISTANCE_ALLOWANCE), _FAR)
        log_odds = ops.clip(ops.min(scores, axis=1) * math.log(_ODDS_OF_UNKNOWN), -30.0, 30.0)
        return 1 / (1 + ops.exp(-log_odds))

    def _measures(self, features: Array, ops: ModuleType) -> tuple[Array, Array, Array]:
        """Return a mask of each image's nearest Gaussian, and both measures, which hold there."""
        x = (features - self._centre) @ self.whitening
        along = x @ self._axes
        nearest = along >= ops.max(along, axis=1, keepdims=True)
        chosen = ops.where(nearest, ops.ones_like(along), ops.zeros_like(along))
        chosen = chosen / ops.sum(chosen, axis=1, keepdims=True)
        axis, length = chosen @ self._axes.T, chosen @ self._lengths[:, None]
        # Both are taken from differences. For a class whose images are much alike, dot products
        # would cancel in float32, and each runtime would be left with a rounding of its own.
        direction = x / ops.sqrt(squared_lengths(x, ops) + 1e-12)
        versine = squared_lengths(direction - axis, ops) / 2  # 1 − cosine
        distance = ops.maximum(squared_lengths(x - length * axis, ops), 1e-12)
        shortfall = ops.clip(1 - along / self._usual_reach, -1.0, 2.0)
        return (
            nearest,
            (versine - (1 - self._usual_cosine)) / self._cosine_deviation
            + shortfall / self._reach_deviation,
            ops.log(distance / self._usual_distance),
        )

    def _quantiles(self, known: Calibration | None) -> np.ndarray:
        """[median or tail, measure, row]: each pair's own, drawn toward those of all pairs."""
        images = np.zeros(self._pair.max() + 1, np.float32)
        sums = np.zeros((len(images), 2, 2), np.float32)
        if known:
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
