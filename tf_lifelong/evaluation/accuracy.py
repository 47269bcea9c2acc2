"""Accuracy on real images, in percent. The model is never told the task."""

import numpy as np

from tf_lifelong.data.task import UNLABELLED, Task
from tf_lifelong.metrics.continual import recall_per_class
from tf_lifelong.model.catalog import Catalog


def true_classes(catalog: Catalog, task: Task) -> np.ndarray:
    """Return the class id of each test image; `UNLABELLED` where the model lacks the class."""
    return catalog.class_ids(task.class_names, task.test.labels)


def accuracy(class_ids: np.ndarray, class_probs: np.ndarray) -> float | None:
    """Return the percentage of the labelled images that are classified rightly."""
    labelled = class_ids != UNLABELLED
    if not labelled.any():
        return None
    return 100 * float(np.mean(class_probs[labelled].argmax(axis=1) == class_ids[labelled]))


def recalls(catalog: Catalog, class_ids: np.ndarray, class_probs: np.ndarray) -> dict[str, float]:
    """Return the accuracy on each class that has labelled images, by name."""
    if not catalog.classes:
        return {}
    by_id = recall_per_class(class_ids, class_probs.argmax(axis=1))
    return {catalog.classes[class_id]: recall for class_id, recall in by_id.items()}


def risk(score: float | None) -> float | None:
    """Return the error that goes with an accuracy."""
    return None if score is None else 100 - score
