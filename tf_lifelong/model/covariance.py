"""The covariance that all classes share, and the whitening that the heads start from."""

import numpy as np

from tf_lifelong.model.statistics import ClassStatistics

_RIDGE_IMAGES = 30
"""A covariance of this many images, or fewer, gets its whole mean variance as a further ridge."""


class Covariance:
    """A matrix, and how many images it was estimated from."""

    def __init__(self, matrix: np.ndarray, images: float) -> None:
        self.matrix, self.images = matrix, images
        self.variance = max(float(np.trace(matrix)), 1e-12)


class PooledCovariance(Covariance):
    """How images vary around their class. It holds nothing but what the classes store.

    `earlier` is that of the first rows of `statistics`, which then need not be summed again.
    """

    def __init__(
        self, statistics: ClassStatistics, earlier: PooledCovariance | None = None
    ) -> None:
        rank = max(1, np.count_nonzero(statistics.factors.any(axis=(0, 2))))
        self.statistics, self.factors = statistics, statistics.factors[:, :rank].astype(np.float32)
        weights = (statistics.count - 0.99).astype(np.float32)
        images = float(weights.sum())
        new, shares = slice(len(earlier.statistics) if earlier else 0, None), weights / images
        root = self.factors[new] * np.sqrt(shares[new])[:, None, None]
        root = root.reshape(-1, root.shape[2])
        matrix = root.T @ root + np.diag(shares[new] @ statistics.variance[new])
        if earlier:
            matrix += earlier.images / images * earlier.matrix
        super().__init__(matrix, images)


class Whitening:
    """The map after which a pooled covariance, with a ridge, is the identity."""

    def __init__(self, pooled: Covariance, ridge: float) -> None:
        from scipy.linalg import lapack  # Reading and editing a model do without it.

        size, share = len(pooled.matrix), ridge + min(1, _RIDGE_IMAGES / pooled.images)
        ridged = pooled.matrix + np.eye(size, dtype=np.float32) * (share * pooled.variance / size)
        # LAPACK takes matrices by columns, so it is given transposes, which need no copy.
        self.matrix = lapack.strtri(lapack.spotrf(ridged.T, lower=True)[0], lower=True)[0].T
        self.spread = max(float(np.sum(self(pooled.matrix) * self.matrix)), 1e-12)
        """The mean squared distance of an image from its class, after whitening."""

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """Return `vectors @ matrix`, in half the time, since the matrix is triangular."""
        from scipy.linalg.blas import strmm

        columns = vectors.reshape(-1, len(self.matrix)).T
        return strmm(1, self.matrix.T, columns, lower=True).T.reshape(vectors.shape)
