"""Scoring a model on real test images."""

from collections.abc import Sequence

import numpy as np

from tf_lifelong.data.task import UNLABELLED, Task
from tf_lifelong.evaluation.accuracy import accuracy, recalls, risk, true_classes
from tf_lifelong.evaluation.curves import probes
from tf_lifelong.evaluation.scores import TaskScores
from tf_lifelong.metrics.latent import class_overlap, mutual_information_gap
from tf_lifelong.metrics.transport import wasserstein_distance
from tf_lifelong.model.model import Model
from tf_lifelong.model.parts import CLASSIFIER, ENCODER
from tf_lifelong.model.results import Encoding

_ROWS_PER_RECONSTRUCTION = 1024
_PROBES = 1000
_TRANSPORTED = 500
_OVERLAP_IMAGES = 3000


def score_task(model: Model, task: Task, factors: np.ndarray | None = None) -> TaskScores:
    """Return the scores that need no other network."""
    catalog, encoding = model.catalog, model.encode(task.test)
    class_ids = true_classes(catalog, task)
    tested = (task.class_names[label] for label in np.unique(task.test.labels) if label >= 0)
    known = encoding.class_probs[class_ids != UNLABELLED]
    scores = TaskScores(
        task=task.name,
        images=len(task.test),
        accuracy=accuracy(class_ids, encoding.class_probs),
        confidence=100 * float(known.max(axis=1).mean()) if len(known) else None,
        called_unknown=100 * float(np.mean(np.asarray(encoding.unknown))),
        class_recall=recalls(catalog, class_ids, encoding.class_probs),
        unknown_classes=[name for name in tested if name not in catalog.classes],
    )
    if ENCODER in model.parts:
        z, stddev = encoding.posterior
        scores.rec = _reconstruction_error(model, task, encoding)
        scores.kl = float(np.sum(z**2 + stddev**2 - 2 * np.log(stddev) - 1) / 2 / len(z))
        if factors is not None and len(factors) == len(task.test):
            scores.mutual_information_gap = mutual_information_gap(z, factors)
    if task.name in catalog.tasks:
        scores.task_accuracy = 100 * float(np.mean(encoding.task == task.name))
    if CLASSIFIER in model.parts and task.name in catalog.drawn_tasks:  # Only it depends on replay.
        _add_replay_risk(scores, model, task)
    return scores


def common_codes(model: Model, encoding: Encoding) -> np.ndarray:
    """Return where encoded images lie in the generator's common latent space."""
    import tensorflow as tf

    z, class_probs, a = map(tf.constant, encoding.latents)
    c, generator = (
        model.inference.class_vector(z, class_probs, a),
        model.inference.networks.generator,
    )
    return generator.common(z, c, a, model.config.triplet.common_layer).numpy()


def overlap(model: Model, tasks: Sequence[Task]) -> float | None:
    """Return the overlap of the tasks' classes in the common latent space."""
    if ENCODER not in model.parts:
        return None
    rng, codes, names = np.random.default_rng(0), [], []
    for task in tasks:
        labelled = task.test.subset(task.test.labels != UNLABELLED)
        if sample := labelled.sample(_OVERLAP_IMAGES // len(tasks), rng):
            codes.append(common_codes(model, model.encode(sample)))
            names += [task.class_names[label] for label in sample.labels]
    classes, labels = np.unique(names, return_inverse=True)
    return class_overlap(np.concatenate(codes), labels) if 1 < len(classes) < len(labels) else None


def _reconstruction_error(model: Model, task: Task, encoding: Encoding) -> float:
    total = 0.0
    for start in range(0, len(task.test), _ROWS_PER_RECONSTRUCTION):
        rows = slice(start, start + _ROWS_PER_RECONSTRUCTION)
        redrawn = model.decode(*(latent[rows] for latent in encoding.latents))
        total += np.square(_vectors(redrawn) - _vectors(task.test.images(rows))).sum(dtype=float)
    return total / len(task.test)


def _add_replay_risk(scores: TaskScores, model: Model, task: Task) -> None:
    """Eq. 10 bounds the real risk by the replay risk, the distance, and terms that we lack."""
    generated = probes(model, task.name, _PROBES)
    scores.real_risk = risk(scores.accuracy)
    scores.replay_risk = risk(accuracy(generated.labels, model.encode(generated).class_probs))
    if size := min(_TRANSPORTED, len(task.test) // 2):
        rows = np.random.default_rng(0).permutation(len(task.test))[: 2 * size]
        real, other = np.split(_vectors(task.test.images(rows)), 2)
        scores.distance = wasserstein_distance(real, _vectors(generated.images(slice(size))))
        scores.real_distance = wasserstein_distance(real, other)


def _vectors(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1) / np.float32(255)
