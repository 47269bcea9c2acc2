"""Supervision of the class and the task (eq. 6 and 7), on new and replayed images alike."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import tensorflow as tf

from tf_lifelong.config.settings import GRAIN
from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.methods.shared import losses
from tf_lifelong.methods.shared.batch import Batch, Examples, count, join, leading, take
from tf_lifelong.methods.shared.context import TaskContext
from tf_lifelong.methods.shared.dream import DreamOutput
from tf_lifelong.methods.shared.noise import Noise, replica_count
from tf_lifelong.methods.shared.stages import ParameterGroup, Terms
from tf_lifelong.model.layers import ClassifierOutput
from tf_lifelong.model.networks import variables_of
from tf_lifelong.model.parts import CLASSIFIER

_SHARE_FOR_TASKS_ALONE = 0.4
"""With no classes to learn, a few rows are enough to tell the tasks apart."""


class Classified(NamedTuple):
    """Some examples as the classifier saw them, and what it made of them."""

    examples: Examples
    output: ClassifierOutput


def classifier_weights(context: TaskContext) -> ParameterGroup:
    """Return the classifier's variables, and how they are moved."""
    return ParameterGroup(
        "classifier",
        variables_of([context.networks.classifier]),
        discriminative=True,
        decay=context.config.classifier.weight_decay,
        origin=context.previous.weights,
    )


def has_choices(context: TaskContext) -> bool:
    """Return whether there is a classifier network, with any classes or tasks to tell apart."""
    return CLASSIFIER in context.networks and bool(context.task_id or context.catalog.classes)


def supervise(context: TaskContext, batch: Batch, dream: DreamOutput | None, noise: Noise) -> Terms:
    """Return the classifier's terms.

    Replay is blurrier than real images, and a classifier that saw only those two would learn that
    sharp means new. So new classes compete with old ones as reconstructions, and real images
    only teach it to tell the new classes apart.
    """
    if not has_choices(context):
        return {}
    settings, old_share = context.config.classifier, context.budget.old_share
    labelled = context.budget.labelled // replica_count()
    views = _classify(context, _views(context, batch, dream, noise), dream, noise)
    new, replay = views.get("redrawn") or views["real"], views.get("replay")

    terms = {"task": settings.task_weight * (1 - old_share) * _task_loss(new)}
    if labelled:
        examples, output = new if "redrawn" in views else take(new, slice(labelled))
        loss = losses.cross_entropy(examples.c, output.class_logits)
        terms["class"] = (1 - old_share) * tf.reduce_mean(loss)
    if labelled and "redrawn" in views:
        examples, output = views["real"]
        among_new = losses.restrict(output.class_logits, context.classes)
        loss = losses.cross_entropy(examples.c, among_new)
        terms["class_real"] = settings.real_weight * (1 - old_share) * tf.reduce_mean(loss)
    if batch.guesses is not None and settings.consistency:
        terms["consistency"] = settings.consistency * _consistency(context, batch, noise)
    if replay:
        terms["task_replay"] = settings.task_weight * old_share * _task_loss(replay)
    if replay and context.previous.catalog.classes:
        terms |= _replay_terms(context, *replay)
    if weight := context.config.dream.categorical_kl_weight:
        output = join(*views.values()).output
        kl = [losses.categorical_kl(logits) for logits in output[:2] if logits.shape[1]]
        terms["categorical_kl"] = weight * tf.reduce_mean(tf.add_n(kl))
    return terms


def _views(
    context: TaskContext, batch: Batch, dream: DreamOutput | None, noise: Noise
) -> dict[str, Examples]:
    """Return what the classifier is shown: some of "real", "redrawn" and "replay"."""
    settings = context.config.classifier
    if not batch.replay:
        return {"real": batch.real}
    if not (dream and settings.reconstructions):
        return {"real": batch.real, "replay": batch.replay}

    redrawn = leading(dream.reconstructions, settings.reconstructions)
    views = {"redrawn": redrawn, "replay": batch.replay}
    if not context.catalog.classes:
        return {name: leading(rows, _SHARE_FOR_TASKS_ALONE) for name, rows in views.items()}
    if settings.sharpening:
        views = {name: refocus(rows, settings.sharpening, noise) for name, rows in views.items()}
    if settings.detail:
        # The detail is what reconstruction lost. Each image gets that of another image, because
        # with its own it would be the real image again.
        lost = batch.real.images - dream.reconstructions.images
        lost = settings.detail * tf.roll(lost, GRAIN // replica_count(), axis=0)
        views = {name: _roughen(rows, lost, noise) for name, rows in views.items()}
    if labelled := context.budget.labelled // replica_count():
        views["real"] = take(batch.real, slice(labelled))
    return views


def _classify(
    context: TaskContext, views: dict[str, Examples], dream: DreamOutput | None, noise: Noise
) -> dict[str, Classified]:
    """Augment and classify all the views in one pass."""
    sizes = {name: count(rows) for name, rows in views.items()}
    z = dream and join(
        *((dream.replay_z if name == "replay" else dream.z)[:n] for name, n in sizes.items())
    )
    shown = join(*views.values())
    shown = shown._replace(images=_augment(context, shown.images, noise))
    classified = Classified(shown, context.networks.classifier(shown.images, z))
    bounds = pairwise(accumulate(sizes.values(), initial=0))
    return {name: take(classified, slice(*rows)) for name, rows in zip(views, bounds, strict=True)}


def _task_loss(classified: Classified) -> tf.Tensor:
    return tf.reduce_mean(
        losses.cross_entropy(classified.examples.a, classified.output.task_logits)
    )


def refocus(generated: Examples, most: float, noise: Noise) -> Examples:
    """Blur or sharpen each generated image by a random amount.

    A task's images fade a little with every later task. A classifier could read the task from
    that, and would then give all real images to the latest ones.
    """
    edges = generated.images - tf.nn.avg_pool2d(generated.images, 3, 1, "SAME")
    images = generated.images + edges * noise.uniform(count(generated), 1, 1, 1, low=-1, high=most)
    return generated._replace(images=tf.clip_by_value(images, 0, 1))


def _roughen(generated: Examples, detail: tf.Tensor, noise: Noise) -> Examples:
    """Add a random share of real images' detail to generated ones.

    Real photos are sharper than anything generated. A classifier that never saw sharpness under an
    old label would give them all to the newest classes.
    """
    rows = count(generated)
    detail = tf.gather(detail, tf.range(rows) % count(detail)) * noise.uniform(rows, 1, 1, 1)
    return generated._replace(images=tf.clip_by_value(generated.images + detail, 0, 1))


def _replay_terms(context: TaskContext, replay: Examples, output: ClassifierOutput) -> Terms:
    """Return the terms on replay: its labels, and the previous classifier's view of it."""
    settings, logits = context.config.classifier, output.class_logits
    earlier = tf.nest.map_structure(tf.stop_gradient, context.teacher.classifier(replay.images))
    by_label = losses.cross_entropy(replay.c, logits)
    as_before = losses.distillation(earlier.class_logits, logits, settings.temperature)
    as_before += losses.intrusion(logits, len(context.previous.catalog.slots))
    as_before *= tf.reduce_sum(replay.c, axis=1)  # zero for a task that had no labels
    loss = (1 - settings.distillation) * by_label + settings.distillation * as_before
    drift = losses.feature_drift(earlier.features, output.features)
    return {
        "class_replay": context.budget.old_share * tf.reduce_mean(loss),
        "features": settings.feature_distillation * tf.reduce_mean(drift),
    }


def _consistency(context: TaskContext, batch: Batch, noise: Noise) -> tf.Tensor:
    distorted = context.augmenter.distort(batch.real.images[-count(batch.guesses) :], noise)
    logits = losses.restrict(context.networks.classifier(distorted).class_logits, context.classes)
    confidence = context.config.classifier.confidence
    return tf.reduce_mean(losses.consistency(batch.guesses, logits, confidence))


def _augment(context: TaskContext, images: tf.Tensor, noise: Noise) -> tf.Tensor:
    """Augment more strongly where few labelled images would otherwise be learned by heart."""
    limit, budget = context.config.classifier.distort_after, context.budget
    shown, available = budget.steps * budget.labelled, (context.train.labels != UNLABELLED).sum()
    if limit and shown > limit * available:
        return context.augmenter.distort(images, noise)
    return context.augmenter.shift(images, noise)
