"""Supervision of the class and the task (eq. 6 and 7), on new and replayed images alike."""

import tensorflow as tf

from tf_lifelong import losses
from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.methods.base import Terms
from tf_lifelong.methods.batch import Batch, Examples, count, join, leading, take
from tf_lifelong.methods.dream import Dreamt
from tf_lifelong.methods.lesson import Lesson
from tf_lifelong.model.networks import Verdict
from tf_lifelong.noise import Noise, replica_count


def supervise(lesson: Lesson, batch: Batch, dreamt: Dreamt | None, noise: Noise) -> Terms:
    """Return the classifier's terms.

    Replay is blurrier than real images, and a classifier that saw only those two would learn that
    sharp means new. So new classes compete with old ones as reconstructions, and real images
    only teach the new classes apart.
    """
    settings, old_share = lesson.config.classifier, lesson.budget.old_share
    labelled = take(batch.real, slice(lesson.budget.labelled // replica_count()))
    redrawn = None
    if dreamt and batch.replay is not None and settings.reconstructions:
        redrawn = leading(dreamt.reconstructions, settings.reconstructions)
    real = batch.real if redrawn is None else labelled

    shown = join(real, redrawn, batch.replay)
    images = _augment(lesson, shown.images, noise)
    verdict = lesson.networks.classifier(images)
    if dreamt and lesson.config.model.task_from == "latent":
        z = join(dreamt.z[: count(real)], dreamt.z[: count(redrawn) if redrawn else 0])
        z = join(z, dreamt.z[count(batch.real) :])
        verdict = verdict._replace(task_logits=lesson.networks.classifier.task_logits(z))

    new = slice(count(real), count(real) + count(redrawn)) if redrawn else slice(count(real))
    old = slice(new.stop, None)
    task_loss = losses.cross_entropy(shown.a, verdict.task_logits)
    terms = {"task": (1 - old_share) * tf.reduce_mean(task_loss[new])}
    if batch.replay is not None:
        terms["task"] += old_share * tf.reduce_mean(task_loss[old])
    terms["task"] *= settings.task_weight
    if weight := lesson.config.dream.categorical_kl_weight:
        parts = [logits for logits in verdict[:2] if logits.shape[1]]
        terms["categorical_kl"] = weight * tf.reduce_mean(sum(map(losses.categorical_kl, parts)))

    if lesson.classes.any():
        with_class = new if redrawn else slice(count(labelled))
        new_loss = losses.cross_entropy(shown.c[with_class], verdict.class_logits[with_class])
        terms["class"] = (1 - old_share) * tf.reduce_mean(new_loss)
    if lesson.classes.any() and redrawn:
        logits = losses.restrict(verdict.class_logits[: count(real)], lesson.classes)
        terms["class_real"] = settings.real_weight * tf.reduce_mean(
            losses.cross_entropy(real.c, logits)
        )
    if lesson.classes.any() and lesson.budget.unlabelled and settings.consistency:
        unlabelled = batch.real.images[count(labelled) :]
        terms["consistency"] = settings.consistency * _consistency(lesson, unlabelled, noise)
    if batch.replay is not None and lesson.previous.catalog.classes:
        replay = batch.replay._replace(images=images[old])
        terms |= _remember(lesson, replay, take(verdict, old))
        if settings.distil_new:
            t = tf.nest.map_structure(
                tf.stop_gradient, lesson.teacher.classifier(images[: count(real)])
            )
            terms["lwf"] = settings.distil_new * tf.reduce_mean(
                losses.distillation(
                    t.class_logits, verdict.class_logits[: count(real)], settings.temperature
                )
            )
            if settings.feature_new:
                terms["fnew"] = settings.feature_new * tf.reduce_mean(
                    _drift(t.features, verdict.features[: count(real)])
                )
    return terms


def _drift(a, b):
    return tf.reduce_sum(tf.square(a - b), 1) / (tf.reduce_sum(tf.square(a), 1) + 1e-3)


def _remember(lesson: Lesson, replay: Examples, verdict: Verdict) -> Terms:
    """Return the terms that keep the old classes."""
    settings, logits = lesson.config.classifier, verdict.class_logits
    loss = (1 - settings.distillation) * losses.cross_entropy(replay.c, logits)
    terms = {}
    if settings.distillation:
        earlier = tf.nest.map_structure(tf.stop_gradient, lesson.teacher.classifier(replay.images))
        as_before = losses.distillation(earlier.class_logits, logits, settings.temperature)
        as_before += losses.intrusion(logits, len(lesson.previous.catalog.classes))
        has_class = tf.reduce_sum(replay.c, axis=1)
        loss += settings.distillation * has_class * as_before
        if settings.feature_distillation:
            drift = _drift(earlier.features, verdict.features)
            terms["features"] = settings.feature_distillation * tf.reduce_mean(drift)
    return terms | {"class_replay": lesson.budget.old_share * tf.reduce_mean(loss)}


def _consistency(lesson: Lesson, images: tf.Tensor, noise: Noise) -> tf.Tensor:
    plain, distorted = (
        losses.restrict(lesson.networks.classifier(view).class_logits, lesson.classes)
        for view in (images, lesson.augmenter.distort(images, noise))
    )
    return tf.reduce_mean(losses.consistency(plain, distorted, lesson.config.classifier.confidence))


def _augment(lesson: Lesson, images: tf.Tensor, noise: Noise) -> tf.Tensor:
    """Augment more strongly where few labelled images would otherwise be learned by heart."""
    limit, budget = lesson.config.classifier.distort_after, lesson.budget
    shown, available = budget.steps * budget.labelled, (lesson.train.labels != UNLABELLED).sum()
    if limit and shown > limit * available:
        return lesson.augmenter.distort(images, noise)
    return lesson.augmenter.shift(images, noise)
