"""p(z | task, class): a Gaussian mixture for each pair of the catalog."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tf_lifelong.model.tables import Table

if TYPE_CHECKING:
    import tensorflow as tf


class Component(NamedTuple):
    """One Gaussian of a mixture."""

    weight: float
    mean: np.ndarray
    covariance: np.ndarray


@dataclass(frozen=True, eq=False)
class Prior(Table):
    """The components of all the mixtures, in the order of their pairs."""

    slot: np.ndarray
    """The row of the generator's class table that goes with each component."""
    weight: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    """The Cholesky factors of the covariances."""

    @classmethod
    def empty(cls, latent: int) -> Prior:
        """Return the prior of a model that has learned nothing."""
        shapes, ids = [(0,), (0, latent), (0, latent, latent)], np.zeros(0, np.int32)
        return cls(ids, ids, *(np.zeros(shape, np.float32) for shape in shapes))

    @property
    def noise_size(self) -> int:
        """The size of z, and one more coordinate that picks the component."""
        return self.mean.shape[1] + 1

    def extended(self, mixtures: Sequence[Sequence[Component]], slots: np.ndarray) -> Prior:
        """Return this prior with a mixture, and its slot, for each of the next pairs."""
        first_pair = self.pair.max(initial=-1) + 1
        rows = [
            (pair, slot, part.weight, part.mean, np.linalg.cholesky(part.covariance))
            for pair, (mixture, slot) in enumerate(zip(mixtures, slots, strict=True), first_pair)
            for part in mixture
        ]
        columns = zip(self.arrays().values(), zip(*rows, strict=True), strict=True)
        return Prior(*(np.concatenate([old, np.array(new, old.dtype)]) for old, new in columns))

    def sample(self, noise: "tf.Tensor", pair: "tf.Tensor") -> tuple["tf.Tensor", "tf.Tensor"]:
        """Turn standard normal noise into a draw of z for each pair, and the slot to draw it by."""
        import tensorflow as tf  # Reading and editing a model do without it.

        first, thresholds = self._selection_tables()
        passed = tf.cast(noise[:, -1:] > tf.gather(thresholds, pair), tf.int32)
        component = tf.gather(first, pair) + tf.reduce_sum(passed, axis=1)
        spread = tf.matmul(tf.gather(self.scale, component), noise[:, :-1, None])
        return tf.gather(self.mean, component) + spread[:, :, 0], tf.gather(self.slot, component)

    def _selection_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's first component, and the normal quantiles between its components."""
        _, first, counts = np.unique(self.pair, return_index=True, return_counts=True)
        thresholds = np.full((len(first), counts.max()), np.finfo(np.float32).max, np.float32)
        for row, start, count in zip(thresholds, first, counts, strict=True):
            shares = np.cumsum(self.weight[start : start + count - 1])
            row[: count - 1] = [NormalDist().inv_cdf(float(share)) for share in shares]
        return first.astype(np.int32), thresholds
