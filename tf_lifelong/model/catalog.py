"""The names that a model knows. Ids are positions in these lists, which only ever grow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from tf_lifelong.data.task import UNLABELLED, Task
from tf_lifelong.errors import LifelongError, suggest


class Pair(NamedTuple):
    """A class as it appeared in a task: the unit of generation and replay."""

    task_id: int
    class_id: int
    """`UNLABELLED` for a task without labels."""
    images: int
    """How many training images had this label."""


@dataclass(frozen=True)
class Catalog:
    """The tasks, the classes, and which classes each task had."""

    tasks: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    pairs: tuple[Pair, ...] = ()

    def extended(self, task: Task) -> "Catalog":
        """Return this catalog with `task` and its new classes appended."""
        labels = task.train.labels
        present, counts = np.unique(labels[labels != UNLABELLED], return_counts=True)
        names = [task.class_names[label] for label in present]
        classes = tuple(dict.fromkeys([*self.classes, *names]))
        task_id = len(self.tasks)
        pairs = [
            Pair(task_id, classes.index(name), int(count))
            for name, count in zip(names, counts, strict=True)
        ] or [Pair(task_id, UNLABELLED, len(labels))]
        return Catalog((*self.tasks, task.name), classes, (*self.pairs, *pairs))

    def class_ids(self, names: Sequence[str], labels: np.ndarray) -> np.ndarray:
        """Translate indices into `names` to class ids; unknown classes become `UNLABELLED`."""
        ids = {name: class_id for class_id, name in enumerate(self.classes)}
        lookup = [*(ids.get(name, UNLABELLED) for name in names), UNLABELLED]
        return np.array(lookup, np.int32)[labels]

    def class_names(self, class_ids: np.ndarray | int) -> np.ndarray:
        """Return the name of each class id, and "" for `UNLABELLED`."""
        return np.array([*self.classes, ""])[class_ids]

    def task_names(self, task_ids: np.ndarray) -> np.ndarray:
        """Return the name of each task id."""
        return np.array(self.tasks)[task_ids]

    @property
    def pair_tasks(self) -> np.ndarray:
        """The task id of each pair."""
        return np.array([pair.task_id for pair in self.pairs], np.int32)

    @property
    def pair_classes(self) -> np.ndarray:
        """The class id of each pair."""
        return np.array([pair.class_id for pair in self.pairs], np.int32)

    @property
    def pair_images(self) -> np.ndarray:
        """The number of training images of each pair."""
        return np.array([pair.images for pair in self.pairs])

    def classes_of(self, task_id: int) -> np.ndarray:
        """Return a mask over the classes: those that the task had."""
        return np.isin(np.arange(len(self.classes)), self.pair_classes[self.pair_tasks == task_id])

    def draw_pairs(
        self, count: int, task: str | None, label: str | None, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw pairs: tasks equally often, and classes as often as their task had them."""
        if count < 1:
            raise LifelongError(f"The number of images must be at least 1; got {count}.")
        tasks, images = self.pair_tasks, self.pair_images
        shares = self._matching(task, label) * images / np.bincount(tasks, images)[tasks]
        return rng.choice(len(shares), count, p=shares / shares.sum())

    def _matching(self, task: str | None, label: str | None) -> np.ndarray:
        mask = np.ones(len(self.pairs), bool)
        if task is not None:
            mask &= self.pair_tasks == _position("task", task, self.tasks)
        if label is not None:
            mask &= self.pair_classes == _position("class", label, self.classes)
        if not mask.any():
            raise LifelongError(f"Task {task!r} never had the class {label!r}.")
        return mask


def _position(kind: str, name: str, names: tuple[str, ...]) -> int:
    name = normalize("NFC", str(name))
    if name not in names:
        raise LifelongError(f"The model has no {kind} {name!r}. {suggest(name, names)}")
    return names.index(name)
