"""Class statistics: a Gaussian in feature space for each (task, class), in closed form.

Each Gaussian is made from its own images alone. So the order of the tasks cannot matter, and
removing a class leaves exactly what would be there had it never been learned.
"""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tf_lifelong.model.prototypes import find_prototypes
from tf_lifelong.model.tables import Table

RANK = 64
"""The most directions of a covariance that are kept. A diagonal holds the rest."""

_FEWEST_FOR_DIRECTIONS = 16
_IMAGES_PER_DIRECTION = 4
"""With as many directions as images, the directions would be the images."""
_FEWEST_FOR_VARIANCE = 3
_FEWEST_WITHOUT_NOISE = 4
_LONGEST_DEVIATION = 1.5
"""In medians. An odd image would otherwise get a direction of its own."""
_EXACT_UP_TO = 256
_SPARE_DIRECTIONS, _POWER_ITERATIONS = 16, 3


class Gaussian(NamedTuple):
    """A distribution whose covariance is factorsᵀ factors + diag(variance)."""

    images: int
    mean: np.ndarray
    factors: np.ndarray
    variance: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, typical_variance: np.ndarray, rank: int) -> Gaussian:
        """Return the Gaussian of some images, from which no single image's features can be read.

        The mean of very few images is nearly one of them. It gets noise on the scale of
        `typical_variance`, which is seeded by the features and so cannot be drawn again.
        """
        features = _distinct(features)
        count, mean = len(features), features.mean(axis=0)
        deviations = (features - mean) / np.float32(max(1, count - 1) ** 0.5)
        factors = deviations[:0]
        if count >= _FEWEST_FOR_DIRECTIONS:
            deviations = _without_outliers(deviations)
            factors = main_directions(deviations, min(rank, count // _IMAGES_PER_DIRECTION))
        variance = np.square(deviations).sum(axis=0)
        if count < _FEWEST_FOR_VARIANCE:
            variance = typical_variance
        if noise := float(_noise_share(count)):
            rng = np.random.default_rng(zlib.crc32(features.tobytes()))
            mean = mean + np.sqrt(noise * typical_variance) * rng.standard_normal(len(mean))
        return cls.of(count, mean, factors, variance)

    @classmethod
    def of(cls, images: int, mean: np.ndarray, factors: np.ndarray, total: np.ndarray) -> Gaussian:
        """Return the Gaussian whose diagonal makes up each feature's `total` variance."""
        rest = (total - np.square(factors).sum(axis=0)).clip(min=0)
        return cls(images, mean.astype(np.float32), factors, rest.astype(np.float32))


@dataclass(frozen=True, eq=False)
class ClassStatistics(Table):
    """A row for each Gaussian. A pair has several only after its classes were merged."""

    count: np.ndarray
    """The number of distinct images."""
    mean: np.ndarray
    factors: np.ndarray
    """float16 [rows, RANK, features]. The covariance is factorsᵀ factors + diag(variance)."""
    variance: np.ndarray
    prototypes: np.ndarray
    """float16 [rows, PROTOTYPES, features], as offsets from the mean."""

    @classmethod
    def fit(cls, pair: int, features: np.ndarray, typical_variance: np.ndarray) -> ClassStatistics:
        """Return the row of one pair."""
        features = _distinct(features)
        prototypes = find_prototypes(features - features.mean(axis=0))
        return cls._of(pair, Gaussian.fit(features, typical_variance, RANK), prototypes)

    @classmethod
    def _of(cls, pair: int, gaussian: Gaussian, prototypes: np.ndarray) -> ClassStatistics:
        count, mean, factors, variance = gaussian
        factors = np.pad(factors, [(0, RANK - len(factors)), (0, 0)])
        floats = mean, factors.astype(np.float16), variance, prototypes.astype(np.float16)
        return cls(
            np.array([pair], np.int32), np.array([count], np.int32), *(a[None] for a in floats)
        )

    def transformed(self, matrix: np.ndarray, offset: np.ndarray) -> ClassStatistics:
        """Return the statistics that the images would have, were their features mapped linearly."""
        rows = []
        for row, pair in enumerate(self.pair):
            factors = self.factors[row].astype(np.float32)
            root = np.vstack([factors @ matrix, np.sqrt(self.variance[row])[:, None] * matrix])
            mean, variance = self.mean[row] @ matrix + offset, np.square(root).sum(axis=0)
            gaussian = Gaussian.of(self.count[row], mean, main_directions(root, RANK), variance)
            rows.append(self._of(pair, gaussian, self.prototypes[row] @ matrix))
        return self.joined(rows)

    def draw(self, row: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return features drawn from one Gaussian."""
        along = rng.standard_normal((count, RANK), np.float32) @ self.factors[row].astype(
            np.float32
        )
        return (
            self.mean[row] + along + np.sqrt(self.variance[row]) * rng.standard_normal(along.shape)
        )


def _without_outliers(deviations: np.ndarray) -> np.ndarray:
    """Shorten the longest deviations, and stretch them all so that the total variance is kept.

    Left to the diagonal, the variance that was cut off would be noise in every direction.
    """
    lengths = np.linalg.norm(deviations, axis=1, keepdims=True).clip(min=1e-12)
    capped = np.minimum(lengths, _LONGEST_DEVIATION * np.median(lengths))
    return deviations * (capped / lengths * (np.linalg.norm(lengths) / np.linalg.norm(capped)))


def main_directions(rows: np.ndarray, rank: int) -> np.ndarray:
    """Return `rank` rows whose Gram matrix is nearest to that of `rows`.

    Large matrices take the randomised range finder of Halko et al. (2011), with a fixed start.
    """
    if len(rows) > rows.shape[1] <= _EXACT_UP_TO:
        variances, axes = np.linalg.eigh(rows.T @ rows)
        rows = (axes * np.sqrt(variances.clip(min=0))).T
    elif len(rows) > _EXACT_UP_TO:
        size = rows.shape[1], rank + _SPARE_DIRECTIONS
        basis = rows @ np.random.default_rng(0).standard_normal(size, np.float32)
        for _ in range(_POWER_ITERATIONS):
            basis = np.linalg.qr(rows @ (rows.T @ basis)).Q
        rows = basis.T @ rows
    directions = np.linalg.eigh(rows @ rows.T).eigenvectors.T[::-1][:rank] @ rows
    return np.pad(directions, [(0, rank - len(directions)), (0, 0)]).astype(np.float32)


def mean_error(count: np.ndarray) -> np.ndarray:
    """Return the variance of each stored mean, as a share of that of its `count` images."""
    return (1 / count + _noise_share(count)).astype(np.float32)


def _distinct(features: np.ndarray) -> np.ndarray:
    return np.array(list({row.tobytes(): row for row in features}.values()))


def _noise_share(count: np.ndarray | int) -> np.ndarray:
    """Noise makes up the distance from its images that the mean of a larger class has."""
    return np.maximum(0, 1 / count - 1 / _FEWEST_WITHOUT_NOISE)
