"""Accuracy and replay risk while a task trains (the paper's Fig. 6 and 7)."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tf_lifelong.data.task import Split, Task
from tf_lifelong.evaluation.accuracy import accuracy, risk
from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.model import Model
from tf_lifelong.model.parts import CLASSIFIER
from tf_lifelong.model.records import CurvePoint

Encode = Callable[[Split], Mapping[str, np.ndarray]]

_IMAGES_PER_CURVE_SET = 1200
"""Shared among the tasks, so that a point costs the same however many there are."""


class Tracker:
    """Holds a fixed sample of real test images and of probes for each task."""

    def __init__(self, previous: Model, catalog: Catalog, watched: Sequence[Task]) -> None:
        rng, size = np.random.default_rng(0), max(1, _IMAGES_PER_CURVE_SET // len(catalog.tasks))
        self._real: list[Split | None] = [None] * len(catalog.tasks)
        self._probes: list[Split | None] = [None] * len(previous.catalog.tasks)
        if CLASSIFIER not in previous.parts:  # Class statistics do not change from step to step.
            return
        for task in watched:
            sample = task.test.sample(size, rng)
            class_ids = catalog.class_ids(task.class_names, sample.labels)
            self._real[catalog.tasks.index(task.name)] = Split.of(sample.images(), class_ids)
        for name in previous.catalog.drawn_tasks:
            self._probes[catalog.tasks.index(name)] = probes(previous, name, size)

    def measure(self, encode: Encode, epoch: float, losses: dict[str, float]) -> CurvePoint:
        """Return the point for the weights that `encode` now has."""

        def score(split: Split | None) -> float | None:
            return accuracy(split.labels, encode(split)["class_probs"]) if split else None

        return CurvePoint(
            epoch=epoch,
            losses=losses,
            accuracy=tuple(map(score, self._real)),
            replay_risk=tuple(risk(score(split)) for split in self._probes),
        )


def probes(model: Model, task: str, count: int) -> Split:
    """Return generated images of a task, labelled with the ids of the classes they came from."""
    samples = model.generate(count, task, seed=0)
    names, labels = np.unique(samples.label, return_inverse=True)
    return Split.of(samples.x, model.catalog.class_ids(names.tolist(), labels))
