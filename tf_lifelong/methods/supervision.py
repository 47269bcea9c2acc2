"""Supervision of the class and the task (eq. 6 and 7), on new and replayed images alike."""

import tensorflow as tf

from tf_lifelong import losses
from tf_lifelong.config.settings import GRAIN
from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.methods.base import Terms
from tf_lifelong.methods.batch import Batch, Examples, count, join, leading, take
from tf_lifelong.methods.dream import Dreamt
from tf_lifelong.methods.lesson import Lesson
from tf_lifelong.model.networks import Verdict
from tf_lifelong.noise import Noise, replica_count

_SHARE_FOR_TASKS_ALONE = 0.4
"""With no classes to learn, a few rows are enough to tell the tasks apart."""


def has_choices(lesson: Lesson) -> bool:
    """Return whether the classifier has any classes or tasks to tell apart."""
    return bool(lesson.task_id or lesson.catalog.classes)


def supervise(lesson: Lesson, batch: Batch, dreamt: Dreamt | None, noise: Noise) -> Terms:
    """Return the classifier's terms.

    Replay is blurrier than real images, and a classifier that saw only those two would learn that
    sharp means new. So new classes compete with old ones as reconstructions, and real images
    only teach the new classes apart.
    """
    if not has_choices(lesson):
        return {}
    settings, old_share = lesson.config.classifier, lesson.budget.old_share
    labelled = lesson.budget.labelled // replica_count()
    real, redrawn, replay = batch.real, None, batch.replay
    if dreamt and replay and settings.reconstructions:
        real = take(real, slice(labelled))
        redrawn = leading(dreamt.reconstructions, settings.reconstructions)
        if not lesson.catalog.classes:
            redrawn, replay = (leading(rows, _SHARE_FOR_TASKS_ALONE) for rows in (redrawn, replay))
        elif settings.detail:
            # Rolled, so that no reconstruction gets its own detail back and is real again.
            lost = batch.real.images - dreamt.reconstructions.images
            lost = tf.roll(lost, GRAIN // replica_count(), axis=0)
            redrawn, replay = (
                _roughen(x, settings.detail * lost, noise) for x in (redrawn, replay)
            )

    # One pass over the rows real | redrawn | replay.
    shown = join(real, redrawn, replay)
    shown = shown._replace(images=_augment(lesson, shown.images, noise))
    z = dreamt and join(
        dreamt.z[: count(real)], dreamt.z[: count(redrawn)], dreamt.replay_z[: count(replay)]
    )
    verdict = lesson.networks.classifier(shown.images, z)
    old = slice(count(real) + count(redrawn), None)
    new = slice(count(real) if redrawn else 0, old.start)

    task_loss = settings.task_weight * losses.cross_entropy(shown.a, verdict.task_logits)
    terms = {"task": (1 - old_share) * tf.reduce_mean(task_loss[new])}
    if replay:
        terms["task_replay"] = old_share * tf.reduce_mean(task_loss[old])
    if weight := lesson.config.dream.categorical_kl_weight:
        kl = [losses.categorical_kl(logits) for logits in verdict[:2] if logits.shape[1]]
        terms["categorical_kl"] = weight * tf.reduce_mean(tf.add_n(kl))

    if labelled:
        rows = new if redrawn else slice(labelled)
        loss = losses.cross_entropy(shown.c[rows], verdict.class_logits[rows])
        terms["class"] = (1 - old_share) * tf.reduce_mean(loss)
    if labelled and redrawn:
        logits = losses.restrict(verdict.class_logits[:labelled], lesson.classes)
        loss = losses.cross_entropy(real.c, logits)
        terms["class_real"] = settings.real_weight * tf.reduce_mean(loss)
    if batch.guesses is not None and settings.consistency:
        terms["consistency"] = settings.consistency * _consistency(lesson, batch, noise)

    if replay and lesson.previous.catalog.classes:
        terms |= _remember(lesson, take(shown, old), take(verdict, old))
    return terms


def _roughen(generated: Examples, detail: tf.Tensor, noise: Noise) -> Examples:
    """Add a random share of real images' detail to generated ones.

    Real photos are sharper than anything generated. A classifier that never saw sharpness under an
    old label would give them all to the newest classes.
    """
    rows = count(generated)
    detail = tf.gather(detail, tf.range(rows) % count(detail)) * noise.uniform(rows, 1, 1, 1)
    return generated._replace(images=tf.clip_by_value(generated.images + detail, 0, 1))


def _remember(lesson: Lesson, replay: Examples, verdict: Verdict) -> Terms:
    """Return the terms on replay: its labels, and the previous classifier's view of it."""
    settings, logits = lesson.config.classifier, verdict.class_logits
    earlier = tf.nest.map_structure(tf.stop_gradient, lesson.teacher.classifier(replay.images))
    by_label = losses.cross_entropy(replay.c, logits)
    as_before = losses.distillation(earlier.class_logits, logits, settings.temperature)
    as_before += losses.intrusion(logits, len(lesson.previous.catalog.classes))
    as_before *= tf.reduce_sum(replay.c, axis=1)  # zero for a task that had no labels
    loss = (1 - settings.distillation) * by_label + settings.distillation * as_before
    drift = losses.feature_drift(earlier.features, verdict.features)
    return {
        "class_replay": lesson.budget.old_share * tf.reduce_mean(loss),
        "features": settings.feature_distillation * tf.reduce_mean(drift),
    }


def _consistency(lesson: Lesson, batch: Batch, noise: Noise) -> tf.Tensor:
    distorted = lesson.augmenter.distort(batch.real.images[-count(batch.guesses) :], noise)
    logits = losses.restrict(lesson.networks.classifier(distorted).class_logits, lesson.classes)
    confidence = lesson.config.classifier.confidence
    return tf.reduce_mean(losses.consistency(batch.guesses, logits, confidence))


def _augment(lesson: Lesson, images: tf.Tensor, noise: Noise) -> tf.Tensor:
    """Augment more strongly where few labelled images would otherwise be learned by heart."""
    limit, budget = lesson.config.classifier.distort_after, lesson.budget
    shown, available = budget.steps * budget.labelled, (lesson.train.labels != UNLABELLED).sum()
    if limit and shown > limit * available:
        return lesson.augmenter.distort(images, noise)
    return lesson.augmenter.shift(images, noise)
