"""The tf.data stream of a task. Its batch at any step follows from the seed and that step."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import tensorflow as tf

from tf_lifelong.data.task import UNLABELLED, Split

_STEPS_PER_FETCH = 8


def class_emphasis(counts: np.ndarray) -> np.ndarray:
    """Return how often each class is shown, relative to the largest.

    The square root lifts a rare class without letting its few images fill the batches.
    """
    return np.sqrt(counts / counts.max())


class _Epochs:
    """An endless sequence of rows: one shuffled pass over a pool after another."""

    def __init__(self, pool: np.ndarray, seed: Sequence[int]) -> None:
        self._size = len(pool)
        self._epoch = lru_cache(2)(lambda n: np.random.default_rng([*seed, n]).permutation(pool))

    def read(self, start: int, stop: int) -> np.ndarray:
        epochs = range(start // self._size, (stop - 1) // self._size + 1)
        pieces = [
            self._epoch(n)[max(0, start - n * self._size) : stop - n * self._size] for n in epochs
        ]
        return np.concatenate(pieces)


def stream(
    split: Split, labelled: int, unlabelled: int, seed: Sequence[int], start: int = 0
) -> tf.data.Dataset:
    """Return endless batches of (uint8 images, labels), from step `start`.

    Each batch has `labelled` rows with a label, then `unlabelled` rows without.
    """
    pools = _labelled_pool(split.labels), np.flatnonzero(split.labels == UNLABELLED)
    parts = [
        (_Epochs(pool, [*seed, index]), size)
        for index, (pool, size) in enumerate(zip(pools, (labelled, unlabelled), strict=True))
        if size
    ]

    def fetch(step: np.int64) -> tuple[np.ndarray, np.ndarray]:
        stop = int(step) + _STEPS_PER_FETCH
        rows = np.hstack(
            [epochs.read(int(step) * size, stop * size).reshape(-1, size) for epochs, size in parts]
        )
        return split.images(rows), split.labels[rows].astype(np.int32)

    # NumPy gathers the rows, since a TensorFlow constant would copy a store that may exceed memory.
    def batches(step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        images, labels = tf.numpy_function(fetch, [step], (tf.uint8, tf.int32))
        size = (_STEPS_PER_FETCH, labelled + unlabelled)
        return tf.ensure_shape(images, size + split.store.shape[1:]), tf.ensure_shape(labels, size)

    steps = tf.data.Dataset.counter(start, _STEPS_PER_FETCH)
    undecorated = tf.autograph.experimental.do_not_convert(batches)
    # There is nothing to tune, and closing an iterator would wait seconds for the tuner to wake.
    options = tf.data.Options()
    options.autotune.enabled = False
    return steps.map(undecorated).unbatch().prefetch(2 * _STEPS_PER_FETCH).with_options(options)


def _labelled_pool(labels: np.ndarray) -> np.ndarray:
    """Return the labelled rows, those of rare classes repeated."""
    rows = np.flatnonzero(labels != UNLABELLED)
    if not len(rows):
        return rows
    _, classes, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
    repeats = np.rint(class_emphasis(counts) * counts.max() / counts).astype(int)
    return np.repeat(rows, repeats[classes])
