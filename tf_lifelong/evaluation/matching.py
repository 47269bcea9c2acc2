"""Finding, in a source, the test images of the tasks that a model learned from it."""

import logging
from dataclasses import replace

import numpy as np

from tf_lifelong.data.curriculum import fingerprint, own_class_name
from tf_lifelong.data.readers import Source
from tf_lifelong.data.readers.source import TEST
from tf_lifelong.data.scenarios import hold_out
from tf_lifelong.data.task import UNLABELLED, Task
from tf_lifelong.errors import LifelongError, suggest
from tf_lifelong.evaluation.accuracy import true_classes
from tf_lifelong.model.model import Model

logger = logging.getLogger(__name__)


def tasks_to_test(model: Model, source: Source, strict: bool) -> list[Task]:
    """Return a source's test images, under the names of the tasks that they belong to.

    A source that the model never learned is one task of its own name, or an error if `strict`.
    """
    whole = _test_images(model, source.through(model.extractor()))
    origin = next((r.source for r in model.records if r.name == whole.name), whole.name)
    own_names = tuple(own_class_name(origin, name) for name in whole.class_names)
    if set(own_names) & set(model.catalog.classes):
        whole = replace(whole, class_names=own_names)
    whole = _without_trained_images(model, whole)
    if whole.name in model.catalog.tasks:
        return [whole]
    if pieces := [i for i, record in enumerate(model.records) if record.source == whole.name]:
        return _deal(model, whole, pieces)
    if strict:
        raise LifelongError(
            f"The model has no task {whole.name!r}. {suggest(whole.name, model.catalog.tasks)} "
            "Name a source's task as NAME=SOURCE."
        )
    return [whole]


def _test_images(model: Model, opened: Source) -> Task:
    validation = model.config.data.validation
    if TEST in opened.parts and not validation:
        return opened.load_test(model.preprocessing)
    # Of the very images that the model trained on, only those held out then are a fair test.
    decoded = opened.require(model.preprocessing, opened.task_parts)
    everything, options = opened.as_test(decoded), opened.options
    cuts = [opened.as_task(decoded)]
    if TEST not in opened.parts and model.scorer.tasks_without_statistics.any():
        # The tasks of a format 1 model were held out by position, not by content.
        cuts.append(
            hold_out(replace(everything, train=everything.test), options.holdout, options.seed)
        )
    origins = {record.source_fingerprint: record.source for record in reversed(model.records)}
    for task in cuts:
        if (source := origins.get(fingerprint(task))) is not None:
            if validation:
                task = hold_out(task, validation, model.config.seed)
            return replace(task, name=source).without_training()
    if TEST not in opened.parts:
        _refuse_changed_training_source(model, everything)
    return everything


def _refuse_changed_training_source(model: Model, source: Task) -> None:
    """A format 1 model cannot tell its training images, except as the whole of their source."""
    catalog = model.catalog
    own = model.scorer.tasks_without_statistics & [r.source == source.name for r in model.records]
    trained = catalog.pair_images[own[catalog.pair_tasks]].sum()
    if trained and len(source.test) >= trained:
        raise LifelongError(
            f"{source.name} may hold images that release 0.1.0 trained this model on, and it has "
            "changed since, so they cannot be told apart. Give only images that the model has "
            "never seen, in a subfolder named test."
        )


def _without_trained_images(model: Model, task: Task) -> Task:
    if not model.training_filter:
        return task
    known = model.training_filter.trained_on(
        model.catalog, task.test, true_classes(model.catalog, task)
    )
    if not known.any():
        return task
    logger.info(
        "%s: %d images are left out, since the model trained on them.", task.name, known.sum()
    )
    return replace(task, test=task.test.subset(~known))


def _deal(model: Model, whole: Task, task_ids: list[int]) -> list[Task]:
    """Share each class's images among the tasks of a split, as its training images were."""
    catalog, class_ids = model.catalog, true_classes(model.catalog, whole)
    pairs = np.isin(catalog.pair_tasks, task_ids) & np.isin(catalog.pair_classes, class_ids)
    pairs &= catalog.pair_classes != UNLABELLED
    tasks, classes = catalog.pair_tasks[pairs], catalog.pair_classes[pairs]
    if not pairs.any():
        return [whole]
    counts = catalog.pair_images[pairs]
    trained, tested = np.bincount(classes, counts), np.bincount(class_ids[class_ids >= 0])
    rates = tested[classes] / trained[classes]
    if len(set(classes)) < len(classes):
        # A Dirichlet split drops part of some classes. Dealing out all of their test images would
        # test a task on another mix of classes than it learned.
        rates[:] = rates.min()

    owner = np.full(len(class_ids), UNLABELLED)
    for class_id in set(classes):
        own = classes == class_id
        sizes = np.diff(np.rint(np.cumsum(counts[own] * rates[own])), prepend=0).astype(int)
        owner[np.flatnonzero(class_ids == class_id)[: sizes.sum()]] = np.repeat(tasks[own], sizes)
    return [
        replace(whole, name=catalog.tasks[task_id], test=whole.test.subset(owner == task_id))
        for task_id in task_ids
        if (owner == task_id).any()
    ]
