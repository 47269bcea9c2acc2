"""Prototypes: the centres of a class's clusters, which hold the shape that a Gaussian misses."""

from types import ModuleType

import numpy as np

from tf_lifelong.model.tables import Array, squared_lengths

PROTOTYPES = 16
"""For each Gaussian. One with fewer clusters repeats them, the largest first."""

_IMAGES_PER_CLUSTER, _FEWEST_IN_CLUSTER = 8, 4
_LEAST_GAP = 0.1
"""No centre is nearer to an image than this share of the class's spread, in squares. The centre of
a burst of photos would give away their features."""
_CONCENTRATION = 20
"""Of the von Mises-Fisher kernel around each prototype."""


def find_prototypes(deviations: np.ndarray) -> np.ndarray:
    """Return `PROTOTYPES` centres of k-means clusters of some rows, whose mean is zero."""
    only_the_mean = np.zeros((PROTOTYPES, deviations.shape[1]), np.float32)
    if (count := min(PROTOTYPES, len(deviations) // _IMAGES_PER_CLUSTER)) < 2:
        return only_the_mean
    from scipy.cluster.vq import kmeans2, vq  # Reading and editing a model do without it.

    # Sorted, so that the order of the files cannot change which rows k-means starts from.
    rows = deviations[np.argsort(deviations.sum(axis=1))]
    least_gap = np.sqrt(_LEAST_GAP * np.square(rows).sum(axis=1).mean())
    centres, _ = kmeans2(rows, count, minit="points", rng=0, check_finite=False)
    # The images of an unsafe cluster join the others. Were they only left out, the class's
    # mean less the remaining centres would give them away.
    while len(centres) > 1:
        centres, members = kmeans2(rows, centres, 1, minit="matrix", check_finite=False)
        sizes = np.bincount(members, minlength=len(centres))
        gaps = vq(centres, rows, check_finite=False)[1]
        if (safe := (sizes >= _FEWEST_IN_CLUSTER) & (gaps >= least_gap)).all():
            return np.resize(centres[np.argsort(-sizes)], only_the_mean.shape)
        centres = centres[safe]
    return only_the_mean


class KernelDensity:
    """Scores how near in angle an image is to each Gaussian's prototypes.

    Angles are taken from a point at `height` above the origin. Without a height, a class that lies
    at the origin, between two others, would have no direction and lose its images to them.
    """

    def __init__(self, prototypes: np.ndarray, height: float = 1e-6) -> None:
        rows, self._height = prototypes.reshape(-1, prototypes.shape[2]), np.float32(height)
        lengths = self._lengths(rows, np)
        self._axes, self._rises = (rows / lengths).T, self._height / lengths[:, 0]

    def __call__(self, x: Array, ops: ModuleType) -> Array:
        """Return a soft maximum of the cosines to each Gaussian's prototypes."""
        cosines = (x @ self._axes + self._height * self._rises) / self._lengths(x, ops)
        cosines = ops.reshape(cosines, (-1, len(self._rises) // PROTOTYPES, PROTOTYPES))
        best = ops.max(cosines, axis=2, keepdims=True)
        kernels = ops.exp(_CONCENTRATION * (cosines - best))
        return best[:, :, 0] + ops.log(ops.mean(kernels, axis=2)) / _CONCENTRATION

    def _lengths(self, rows: Array, ops: ModuleType) -> Array:
        return ops.sqrt(squared_lengths(rows, ops) + self._height**2)
