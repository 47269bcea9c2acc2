"""The names that a model knows. Ids are positions in these lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tf_lifelong.data.labels import normalise
from tf_lifelong.data.task import UNLABELLED, Task
from tf_lifelong.errors import LifelongError, suggest

FEWEST_TO_DRAW = 10
"""A generator that trains on fewer distinct images of a class can only copy them."""
MOST_GENERATED = 10_000_000


class Pair(NamedTuple):
    """A class as it appeared in a task: the unit of statistics, generation and replay."""

    task_id: int
    class_id: int
    """`UNLABELLED` for a task without labels."""
    images: int
    """How many training images had this label."""
    drawn: bool = True
    """Whether a generator may learn these images. It may not if they are too few to hide."""


@dataclass(frozen=True)
class Catalog:
    """The tasks, the classes, and which classes each task had."""

    tasks: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    pairs: tuple[Pair, ...] = ()
    slots: tuple[int, ...] = ()
    """The class of each row of the networks' class tables. By default each class has one; a merged
    class keeps all the rows of its members, so that merging changes no weight."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "slots", self.slots or tuple(range(len(self.classes))))

    def extended(self, task: Task) -> Catalog:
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
        slots = (*self.slots, *range(len(self.classes), len(classes)))
        return Catalog((*self.tasks, task.name), classes, (*self.pairs, *pairs), slots)

    def withholding(self, pairs: Sequence[int]) -> Catalog:
        """Return this catalog with some pairs marked as not drawn."""
        marked = (p._replace(drawn=False) if i in pairs else p for i, p in enumerate(self.pairs))
        return replace(self, pairs=tuple(marked))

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

    def pair_names(self, pair: int) -> tuple[str, str]:
        """Return the names of a pair's task and class; "" for a task without labels."""
        task_id, class_id, *_ = self.pairs[pair]
        return self.tasks[task_id], "" if class_id == UNLABELLED else self.classes[class_id]

    def first_slots(self, class_ids: np.ndarray) -> np.ndarray:
        """Return the slot that new images of each class train. `UNLABELLED` stays as it is."""
        first = np.unique(np.array(self.slots, np.int32), return_index=True)[1]
        return np.append(first, UNLABELLED).astype(np.int32)[class_ids]

    @property
    def class_of_slot(self) -> np.ndarray:
        """The matrix that sums the probabilities of slots into those of classes."""
        return np.eye(len(self.classes), dtype=np.float32)[list(self.slots)]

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

    @property
    def pair_drawn(self) -> np.ndarray:
        """A mask over the pairs: those that a generator may draw."""
        return np.array([pair.drawn for pair in self.pairs], bool)

    @property
    def newest_pairs(self) -> np.ndarray:
        """The indices of the last task's pairs."""
        return np.flatnonzero(self.pair_tasks == len(self.tasks) - 1)

    @property
    def drawn_tasks(self) -> list[str]:
        """The tasks of which a generator may draw something."""
        return [self.tasks[task_id] for task_id in np.unique(self.pair_tasks[self.pair_drawn])]

    def classes_of(self, task_id: int) -> np.ndarray:
        """Return a mask over the classes: those that the task had."""
        return np.isin(np.arange(len(self.classes)), self.pair_classes[self.pair_tasks == task_id])

    def draw_pairs(
        self, count: int, task: str | None, label: str | None, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw pairs: tasks equally often, and classes as often as their task had them."""
        if not 1 <= count <= MOST_GENERATED:
            raise LifelongError(
                f"The number of images must be at least 1, and at most the limit of "
                f"{MOST_GENERATED:,}; got {count:,}."
            )
        tasks, images = self.pair_tasks, self.pair_images * self.pair_drawn
        shares = self.matching(task, label) * images / np.bincount(tasks, images)[tasks].clip(min=1)
        if not shares.any():
            raise LifelongError(
                "These images were too few to hide, so the generator never learned them. "
                f"A class is drawn once a task has {FEWEST_TO_DRAW} different images of it."
            )
        return rng.choice(len(shares), count, p=shares / shares.sum())

    def matching(self, task: str | None, label: str | None) -> np.ndarray:
        """Return a mask over the pairs: those of a task, of a class, or of both."""
        mask = np.ones(len(self.pairs), bool)
        if task is not None:
            mask &= self.pair_tasks == position("task", task, self.tasks)
        if label is not None:
            mask &= self.pair_classes == position("class", label, self.classes)
        if not mask.any():
            raise LifelongError(f"Task {task!r} never had the class {label!r}.")
        return mask


def position(kind: str, name: str, names: tuple[str, ...]) -> int:
    """Return the id of a task or a class, or raise with the nearest name."""
    name = normalise(str(name))
    if name not in names:
        raise LifelongError(f"The model has no {kind} {name!r}. {suggest(name, names)}")
    return names.index(name)
