"""What is measured at the end of a task, while its real images are still there."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from tf_lifelong.data.task import Task
from tf_lifelong.evaluation.accuracy import accuracy, recalls, true_classes
from tf_lifelong.evaluation.retention import estimate_retention
from tf_lifelong.metrics.copies import near_copy_share
from tf_lifelong.model.model import Model

logger = logging.getLogger(__name__)

_COPY_PROBES = 100
_COPY_REFERENCE_PIXELS = 2**26
_COPY_WARNING_PERCENT = 5


def review(previous: Model, model: Model, task: Task, watched: Sequence[Task]) -> Model:
    """Return `model` with its scores, retention estimates and near-copy check on record."""
    catalog = model.catalog
    row: list[float | None] = [None] * model.version
    class_scores = {}
    for scored in watched:
        class_ids, probs = true_classes(catalog, scored), model.encode(scored.test).class_probs
        row[catalog.tasks.index(scored.name)] = accuracy(class_ids, probs)
        if scored.name == task.name:
            class_scores = recalls(catalog, class_ids, probs)
    return model.with_record(
        accuracy=tuple(row),
        class_scores=class_scores,
        retention=estimate_retention(previous, model),
        near_copies=_near_copies(model, task),
    )


def _near_copies(model: Model, task: Task) -> float:
    rng = np.random.default_rng(0)
    # Every class counts alike, since the smallest are the likeliest to be learned by heart.
    pairs = np.flatnonzero(model.catalog.pair_tasks == model.version - 1)
    pairs = np.resize(pairs, max(_COPY_PROBES, len(pairs)))
    references = _COPY_REFERENCE_PIXELS // math.prod(model.preprocessing.shape)
    percent = 100 * near_copy_share(
        model.generate_pairs(pairs, rng).x,
        task.test.sample(_COPY_PROBES, rng).images(),
        task.train.sample(references, rng),
    )
    if percent >= _COPY_WARNING_PERCENT:
        logger.warning(
            "%.0f%% of the images generated for %r are near copies of training images. "
            "Protect the model as you would those images.",
            percent,
            task.name,
        )
    return percent
