"""The dream phase: the evidence lower bound on real and replayed images (eq. 16 to 20)."""

import math
from typing import NamedTuple

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tf_lifelong.methods.shared import losses
from tf_lifelong.methods.shared.batch import Batch, Examples, count, join
from tf_lifelong.methods.shared.context import TaskContext
from tf_lifelong.methods.shared.noise import Noise, replica_count
from tf_lifelong.methods.shared.stages import Terms

_DEPENDENCE_WARMUP = 0.5
"""A share of the stage. Latents that say nothing are independent, so they must learn first."""


class DreamOutput(NamedTuple):
    """The terms of the bound, and what supervision needs from computing them."""

    terms: Terms
    reconstructions: Examples
    z: tf.Tensor
    """Of the real rows, as are the reconstructions."""
    replay_z: tf.Tensor
    redrawn: tf.Tensor
    """The reconstructed images again, with their gradient."""


def autoencode(context: TaskContext, batch: Batch, noise: Noise) -> DreamOutput:
    """Return the negative bound, without its terms on the class and the task."""
    settings, networks, real = context.config.dream, context.networks, batch.real
    if not context.config.classifier.consistency:
        # The classes of unlabelled images are drawn again under the gradient tape, so that
        # reconstruction trains q(c|x) as in eq. 18. That is left out beside a consistency term,
        # whose far smaller gradient it would drown.
        real, _ = context.guess_classes(real, noise)
    rows, real_rows = join(real, batch.replay), count(real)
    posterior = tfd.Normal(*networks.encoder(rows.images))
    z = noise.sample(posterior)
    kl = losses.gaussian_kl(posterior)
    if settings.disentangle:
        start, end = settings.capacity
        kl = losses.capacity_gap(kl, start + (end - start) * batch.progress, settings.gamma)
    else:
        kl *= settings.kl_weight

    decoded_z = z
    if batch.replay is not None and context.config.replay.anchor:
        # Decoding replay from the z that made it stops old images decaying as copies of copies.
        # The encoder then has no reconstruction to learn from, so it follows its previous self.
        decoded_z = join(z[:real_rows], batch.replay_z)
        earlier = tfd.Normal(*map(tf.stop_gradient, context.teacher.encoder(batch.replay.images)))
        now = tfd.Normal(posterior.loc[real_rows:], posterior.scale[real_rows:])
        kl = join(kl[:real_rows], losses.gaussian_kl(now, earlier))

    logits = networks.generator(decoded_z, rows.c, rows.a)
    weights = _row_weights(context) * context.drawable(rows)
    terms = {
        "reconstruction": tf.reduce_mean(weights * losses.reconstruction(rows.images, logits)),
        "kl": tf.reduce_mean(weights * kl),
    }
    drawable = context.drawable(real)
    if settings.disentangle and settings.total_correlation:
        dependence = _dependence(z[:real_rows], posterior[:real_rows])
        warmup = tf.minimum(1.0, batch.progress / _DEPENDENCE_WARMUP)
        weight = warmup * settings.total_correlation * math.prod(networks.shape)
        terms["total_correlation"] = weight * tf.reduce_mean(drawable * dependence)
    shown = redrawn = tf.sigmoid(logits[:real_rows])
    if tf.is_tensor(drawable):
        # The classifier has to learn a withheld class from its real images.
        shown = tf.where(tf.reshape(drawable, (-1, 1, 1, 1)) > 0, redrawn, real.images)
    reconstructions = tf.nest.map_structure(tf.stop_gradient, real._replace(images=shown))
    return DreamOutput(terms, reconstructions, z[:real_rows], z[real_rows:], redrawn)


def _dependence(z: tf.Tensor, posterior: tfd.Normal) -> tf.Tensor:
    """Return the total correlation at each z, among the images of all the replicas.

    The paper's capacity limits how much z says, and leaves a factor free to spread over latents.
    """
    parameters = posterior.loc, posterior.scale
    if replica_count() > 1:
        parameters = tf.distribute.get_replica_context().all_gather(parameters, axis=0)
    return losses.total_correlation(z, tfd.Normal(*parameters))


def _row_weights(context: TaskContext) -> tf.Tensor:
    budget, config = context.budget, context.config
    beta = config.dream.unlabelled_weight if budget.labelled else 1.0  # eq. 18
    new, old = 1.0, config.replay.anchor
    if budget.replay and not old:
        # Replay that is learned afresh, like real data, needs a weight that grows with the past.
        share = budget.replay / config.training.batch
        new, old = (1 - budget.old_share) / (1 - share), budget.old_share / share
    counts = [n // replica_count() for n in (budget.labelled, budget.unlabelled, budget.replay)]
    return tf.repeat([new, new * beta, old], counts)
