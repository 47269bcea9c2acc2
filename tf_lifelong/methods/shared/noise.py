"""Randomness in a training step, which depends on the seed and the step and on nothing else.

Of R replicas, replica k holds rows k, k + R, k + 2R, ... of the global batch. Noise is drawn for
the global batch and dealt out in the same way, so no two examples share noise and the number of
replicas changes nothing.
"""

import zlib

import tensorflow as tf
from tensorflow_probability import distributions as tfd


def replica_count() -> int:
    """Return the number of replicas that share the batch."""
    return tf.distribute.get_replica_context().num_replicas_in_sync


def own_rows(tensor: tf.Tensor) -> tf.Tensor:
    """Return this replica's rows of a tensor that covers the global batch."""
    if replica_count() == 1:
        return tensor
    dealt = tf.reshape(tensor, (-1, replica_count(), *tensor.shape[1:]))
    return tf.gather(dealt, tf.distribute.get_replica_context().replica_id_in_sync_group, axis=1)


class Noise:
    """A sequence of independent draws. Shapes are those of this replica's rows."""

    def __init__(self, purpose: str, step: tf.Tensor) -> None:
        self._purpose, self._step, self._draws = purpose, step, 0

    def normal(self, rows: int, *shape: int) -> tf.Tensor:
        """Draw from N(0, 1)."""
        return own_rows(tf.random.stateless_normal((rows * replica_count(), *shape), self._seed()))

    def uniform(self, rows: int, *shape: int, low: float = 0, high: float = 1) -> tf.Tensor:
        """Draw from U(low, high)."""
        size = (rows * replica_count(), *shape)
        return own_rows(tf.random.stateless_uniform(size, self._seed(), low, high))

    def choice(self, rows: int, weights: tf.Tensor) -> tf.Tensor:
        """Draw indices in proportion to `weights`, a vector or a vector for each row."""
        ends = tf.cumsum(weights, axis=-1)
        # A point in (0, total], which never falls on an index of no weight.
        point = (1 - self.uniform(rows, 1)) * ends[..., -1:]
        return tf.reduce_sum(tf.cast(ends < point, tf.int32), axis=1)

    def sample(self, distribution: tfd.Distribution) -> tf.Tensor:
        """Draw a reparameterised sample from a distribution with a row for each example."""
        if replica_count() > 1:
            repeated = {
                name: tf.repeat(value, replica_count(), axis=0)
                for name, value in distribution.parameters.items()
                if tf.is_tensor(value)
            }
            distribution = distribution.copy(**repeated)
        return own_rows(distribution.sample(seed=self._seed()))

    def _seed(self) -> tf.Tensor:
        self._draws += 1
        stream = zlib.crc32(f"{self._purpose}/{self._draws}".encode()) >> 1
        return tf.stack([stream, self._step])
