"""What an update sees: real examples of the task, and replayed ones of earlier tasks."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_lifelong.config.settings import GRAIN
from tf_lifelong.methods.shared.noise import Noise, replica_count
from tf_lifelong.model.networks import Networks
from tf_lifelong.model.prior import Prior


class Examples(NamedTuple):
    """Images in 0–1 with their class and task vectors. Without a label, c is zero."""

    images: tf.Tensor
    c: tf.Tensor
    a: tf.Tensor


class Batch(NamedTuple):
    """One replica's part of a step."""

    real: Examples
    """The labelled rows first."""
    guesses: tf.Tensor | None
    """In a partly labelled task, the logits from which the other rows' c was drawn."""
    replay: Examples | None
    replay_z: tf.Tensor | None
    """The z from which each replayed image was generated."""
    progress: tf.Tensor
    """From 0 to 1 over the stage."""


def draw_replay(
    teacher: Networks, prior: Prior, emphasis: np.ndarray, rows: int, noise: Noise
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return generated images of pairs drawn by `emphasis`, with their slots, task ids and z."""
    pair = noise.choice(rows, emphasis.astype(np.float32))
    z, slot = prior.sample(noise.normal(rows, prior.noise_size), pair)
    task_id = tf.gather(teacher.catalog.pair_tasks, pair)
    return tf.sigmoid(teacher.generator(z, *teacher.one_hot(slot, task_id))), slot, task_id, z


def join[Rows](*parts: Rows | None) -> Rows:
    """Concatenate the rows of those parts that exist."""
    present = [part for part in parts if part is not None]
    return tf.nest.map_structure(lambda *tensors: tf.concat(tensors, axis=0), *present)


def take[Rows](rows: Rows, which: slice) -> Rows:
    """Slice every tensor of a structure."""
    start, stop, _ = which.indices(count(rows))

    def cut(tensor: tf.Tensor) -> tf.Tensor:  # `tensor[which]` has a far slower gradient.
        others = tensor.shape[1:]
        return tf.slice(tensor, [start, *(0 for _ in others)], [stop - start, *others])

    return tf.nest.map_structure(cut, rows)


def count(rows: object) -> int:
    """Return the number of rows in a structure of tensors, or in None."""
    return 0 if rows is None else tf.nest.flatten(rows)[0].shape[0]


def leading[Rows](rows: Rows, share: float) -> Rows:
    """Return about `share` of the rows: the same examples for any number of replicas."""
    wanted = in_grains(share * count(rows) * replica_count())
    return take(rows, slice(wanted // replica_count()))


def in_grains(rows: float) -> int:
    """Round to a positive number of rows that replicas can share evenly."""
    return GRAIN * max(1, round(rows / GRAIN))
