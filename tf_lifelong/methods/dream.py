"""The dream phase: the evidence lower bound on real and replayed images (eq. 16 to 20)."""

from typing import NamedTuple

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tf_lifelong import losses
from tf_lifelong.methods.base import Terms
from tf_lifelong.methods.batch import Batch, Examples, count, join, take
from tf_lifelong.methods.lesson import Lesson
from tf_lifelong.noise import Noise, replica_count


class Dreamt(NamedTuple):
    """The terms of the bound, and what supervision needs from computing them."""

    terms: Terms
    reconstructions: Examples
    """Of the real rows."""
    z: tf.Tensor
    """Of the real rows, then the replayed ones."""


def autoencode(lesson: Lesson, batch: Batch, real: Examples, noise: Noise) -> Dreamt:
    """Return the negative bound. `real` is the batch's real part with a class for every row."""
    settings, networks = lesson.config.dream, lesson.networks
    rows, real_rows = join(real, batch.replay), count(real)
    posterior = tfd.Normal(*networks.encoder(rows.images))
    z = noise.sample(posterior)
    kl = losses.gaussian_kl(posterior)
    if settings.disentangle:
        start, end = settings.capacity
        kl = losses.capacity_gap(kl, start + (end - start) * batch.progress, settings.gamma)
    else:
        kl *= settings.kl_weight

    decoded_z, terms = z, {}
    if batch.replay is not None and lesson.config.replay.anchor:
        # Decoding replay from the z that made it stops old images decaying as copies of copies.
        # The encoder then has no reconstruction to learn from, so it follows its previous self.
        decoded_z = join(z[:real_rows], batch.replay_z)
        earlier = tfd.Normal(*map(tf.stop_gradient, lesson.teacher.encoder(batch.replay.images)))
        now = tfd.Normal(posterior.loc[real_rows:], posterior.scale[real_rows:])
        kl = join(kl[:real_rows], losses.gaussian_kl(now, earlier))

    logits = networks.generator(decoded_z, rows.c, rows.a)
    weights = _row_weights(lesson)
    terms["reconstruction"] = tf.reduce_mean(weights * losses.reconstruction(rows.images, logits))
    terms["kl"] = tf.reduce_mean(weights * kl)
    redrawn = Examples(tf.sigmoid(logits[:real_rows]), real.c, real.a)
    return Dreamt(terms, tf.nest.map_structure(tf.stop_gradient, redrawn), z)


def with_sampled_classes(lesson: Lesson, real: Examples, noise: Noise) -> Examples:
    """Give the unlabelled rows of a partly labelled task a class drawn from q(c|x) (eq. 4)."""
    if not (lesson.budget.labelled and lesson.budget.unlabelled):
        return real
    labelled = lesson.budget.labelled // replica_count()
    logits = lesson.networks.classifier(real.images[labelled:]).class_logits
    if lesson.config.classifier.consistency:
        # The reconstruction's far larger gradient would drown out the consistency term.
        logits = tf.stop_gradient(logits)
    temperature, logits = lesson.config.dream.temperature, losses.restrict(logits, lesson.classes)
    sampled = noise.sample(tfd.RelaxedOneHotCategorical(temperature, logits=logits))
    return real._replace(c=join(take(real.c, slice(labelled)), sampled))


def _row_weights(lesson: Lesson) -> tf.Tensor:
    budget, config = lesson.budget, lesson.config
    beta = config.dream.unlabelled_weight if budget.labelled else 1.0  # eq. 18
    counts = [n // replica_count() for n in (budget.labelled, budget.unlabelled, budget.replay)]
    return tf.repeat([1.0, beta, config.replay.anchor or 1.0], counts)
