"""What every source becomes: named classes, and decoded images to train and test on."""

from dataclasses import dataclass, replace

import numpy as np

UNLABELLED = -1


@dataclass(frozen=True)
class Split:
    """Some rows of a store of images, with their labels.

    Subsets share the store, so cutting a source into tasks copies no pixels.
    """

    store: np.ndarray
    """uint8 NHWC at the model's shape; memory-mapped when the images exceed memory."""
    rows: np.ndarray
    """The rows of `store` that belong to this split, in order."""
    labels: np.ndarray
    """For each row, an index into the task's class names, or `UNLABELLED`."""

    @classmethod
    def of(cls, images: np.ndarray, labels: np.ndarray | None = None) -> "Split":
        """Return the split that holds all of `images`."""
        if labels is None:
            labels = np.full(len(images), UNLABELLED)
        return cls(images, np.arange(len(images)), labels.astype(np.int32))

    def __len__(self) -> int:
        return len(self.rows)

    def images(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return a copy of the chosen images."""
        return np.asarray(self.store[self.rows[which]])

    def subset(self, which: np.ndarray | slice) -> "Split":
        """Return the chosen rows, by index, mask or slice."""
        return replace(self, rows=self.rows[which], labels=self.labels[which])

    def sample(self, limit: int, rng: np.random.Generator) -> "Split":
        """Return at most `limit` rows, drawn without replacement and kept in order."""
        return self.subset(np.sort(rng.permutation(len(self))[:limit]))


@dataclass(frozen=True)
class Task:
    """One step of a stream."""

    name: str
    class_names: tuple[str, ...]
    """Empty when the task has no labels."""
    train: Split
    test: Split
    """May be empty."""
    bare_labels: bool = False
    """Whether the class names are only the decimal text of integer labels."""

    def without_training(self) -> "Task":
        """Return the task with only its test images."""
        return replace(self, train=self.test.subset(slice(0)))
