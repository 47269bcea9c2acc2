"""The part of learning a task that needs no gradients, and no TensorFlow."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from tf_lifelong.config import Config
from tf_lifelong.data.task import UNLABELLED, Task
from tf_lifelong.methods.shared.stages import Stage
from tf_lifelong.metrics.copies import count_scenes
from tf_lifelong.model.catalog import FEWEST_TO_DRAW
from tf_lifelong.model.membership import TrainingFilter
from tf_lifelong.model.model import Model
from tf_lifelong.model.records import TaskRecord
from tf_lifelong.model.statistics import ClassStatistics
from tf_lifelong.model.statistics_fitting import (
    HeldOut,
    cross_validate,
    deal_folds,
    fit_task,
    self_train,
)


class TaskState:
    """A task, the model that it extends, and what has been learned of it so far.

    `withheld` names classes that the generator must not learn, however many images they have.
    """

    def __init__(
        self, config: Config, previous: Model, task: Task, withheld: Collection[str] = ()
    ) -> None:
        self.config, self.previous = config, previous
        self.task_id = len(previous.catalog.tasks)
        catalog = previous.catalog.extended(task)
        self.train = replace(
            task.train, labels=catalog.class_ids(task.class_names, task.train.labels)
        )
        """The training images, labelled by class id."""
        hidden = {*too_small_to_hide(task), *withheld}
        self.catalog = catalog.withholding(
            [p for p in catalog.newest_pairs if catalog.pair_names(p)[1] in hidden]
        )
        self.training_filter = TrainingFilter.of(self.catalog, self.train)
        self.statistics = previous.statistics
        self.held_out: list[HeldOut] = []

    def closed_form_stages(self) -> list[Stage]:
        """Return the stage that fits class statistics to a backbone's features, if there is one."""
        return [Stage("statistics", finish=self.fit_statistics)] if self.previous.backbone else []

    def fit_statistics(self) -> None:
        """Add the task's Gaussians, cross-validate them, and label the images that lack a label."""
        backbone, earlier = self.previous.backbone, self.previous.statistics
        assert backbone
        features, given = self.train.features(), self.train.labels
        typical = backbone.typical_variance(features.shape[1])
        confident, guessed = self_train(self.catalog, features, given, backbone)
        fitted = fit_task(self.catalog, features, confident, typical)
        self.statistics = ClassStatistics.joined([earlier, fitted])
        folds = deal_folds(self.train.digests(), (given != UNLABELLED) | (guessed == UNLABELLED))
        pooled = self.previous.scorer.pooled if earlier else None
        self.held_out = cross_validate(pooled, self.catalog, features, confident, folds, backbone)
        self.train = replace(self.train, labels=guessed)

    def model(self, **facts: Any) -> Model:
        """Return the next version. `facts` go into the record of this task."""
        name, previous = self.catalog.tasks[-1], self.previous
        record = TaskRecord(name=name, version=previous.version + 1, **facts)
        return replace(
            previous,
            config=self.config,
            catalog=self.catalog,
            statistics=self.statistics,
            training_filter=TrainingFilter.joined([previous.training_filter, self.training_filter]),
            records=(*previous.records, record),
        ).as_next_version("learn", name)


def too_small_to_hide(task: Task) -> dict[str, int]:
    """Return the classes that a generator could only copy, and how many more images each needs.

    Frames of one scene count once. A task without labels counts as one class, "". In a partly
    labelled one, each class is credited with an even share of the unlabelled images.
    """
    train, classes = task.train, max(1, len(task.class_names))

    def scenes(label: int, enough: int) -> int:
        return count_scenes(train.subset(train.labels == label), enough)

    unlabelled = scenes(UNLABELLED, FEWEST_TO_DRAW * classes) // classes
    counts = {
        name: scenes(label, FEWEST_TO_DRAW) + unlabelled
        for label, name in enumerate(task.class_names)
    } or {"": unlabelled}
    return {name: FEWEST_TO_DRAW - n for name, n in counts.items() if n < FEWEST_TO_DRAW}
