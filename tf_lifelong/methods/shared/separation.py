"""The triplet term, on data that the model generates (eq. 3 of the triplet paper)."""

import numpy as np
import tensorflow as tf

from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.errors import LifelongError
from tf_lifelong.methods.shared import losses
from tf_lifelong.methods.shared.batch import join
from tf_lifelong.methods.shared.context import TaskContext
from tf_lifelong.methods.shared.noise import Noise, replica_count
from tf_lifelong.methods.shared.stages import Terms
from tf_lifelong.model.parts import CLASSIFIER


def common_layer(context: TaskContext) -> int:
    """Return the depth of the common latent space, which must leave layers behind it."""
    depth, layers = context.config.triplet.common_layer, len(context.networks.generator.stack)
    if depth >= layers:
        raise LifelongError(f"triplet.common_layer must be below {layers}; got {depth}.")
    return depth


def separate(context: TaskContext, noise: Noise) -> Terms:
    """Return the triplet term over the pairs that the prior covers so far.

    A triplet counts only where the predicted classes agree that it is one. A task without labels
    is a group of its own.
    """
    settings, networks, catalog = context.config.triplet, context.networks, context.catalog
    covered = context.prior.pair.max(initial=-1) + 1
    class_ids, task_ids = catalog.pair_classes[:covered], catalog.pair_tasks[:covered]
    groups = np.where(class_ids == UNLABELLED, len(catalog.classes) + task_ids, class_ids)
    drawn = catalog.pair_drawn[:covered]
    if not settings.weight or len(set(groups[drawn])) < 2:
        return {}

    rows = settings.count // replica_count()
    anchor = noise.choice(rows, drawn.astype(np.float32))
    alike = tf.cast(tf.gather(groups, anchor)[:, None] == groups, tf.float32)
    pair = join(anchor, noise.choice(rows, alike * drawn), noise.choice(rows, (1 - alike) * drawn))
    z, slot = context.prior.sample(noise.normal(3 * rows, context.prior.noise_size), pair)
    group = tf.gather(groups, pair)
    c, a = networks.one_hot(slot, tf.gather(task_ids, pair))
    if catalog.classes and CLASSIFIER in networks:
        logits = networks.classifier(tf.sigmoid(networks.generator(z, c, a))).class_logits
        group = tf.where(slot == UNLABELLED, group, tf.gather(catalog.slots, tf.argmax(logits, 1)))

    of_anchor, of_positive, of_negative = tf.split(group, 3)
    valid = tf.cast((of_anchor == of_positive) & (of_anchor != of_negative), tf.float32)
    codes = tf.split(networks.generator.common(z, c, a, common_layer(context)), 3)
    loss = losses.triplet(codes[0], codes[1], codes[2], settings.margin)
    return {"triplet": settings.weight * tf.reduce_mean(valid * loss)}
