"""A run's results, as they follow from the records in its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from tf_lifelong.metrics import continual
from tf_lifelong.model.records import TaskRecord


def summarise(records: Sequence[TaskRecord]) -> dict[str, Any]:
    """Return the content of metrics.json."""
    matrix = [
        [*record.accuracy, *[None] * (len(records) - len(record.accuracy))] for record in records
    ]
    per_task = ("train_seconds", "steps", "step_seconds", "input_wait", "peak_memory_mb")
    return {
        "tasks": [record.name for record in records],
        "accuracy": matrix,
        "average_accuracy": continual.average_accuracy(matrix),
        "forgetting": continual.forgetting(matrix),
        "backward_transfer": continual.backward_transfer(matrix),
        **{
            name: [getattr(record, name) for record in records]
            for name in (*per_task, "class_scores", "near_copies")
        },
        "estimated_retention": [estimate.model_dump() for estimate in records[-1].retention],
    }


@dataclass(frozen=True)
class TaskRetention:
    """The estimates for an old task's classes, averaged, in percent."""

    kept: float
    score: float | None
    estimated_score: float | None
    weakest: str | None


def retention_by_task(records: Sequence[TaskRecord]) -> dict[str, TaskRetention]:
    """Return what the last update seems to have kept of each earlier task."""
    summaries = {}
    for record in records[:-1]:
        classes = [estimate for estimate in records[-1].retention if estimate.task == record.name]
        now = [e.estimated_score for e in classes if e.estimated_score is not None]
        weakest = min(classes, key=lambda estimate: estimate.kept)
        summaries[record.name] = TaskRetention(
            100 * fmean(estimate.kept for estimate in classes),
            fmean(record.class_scores.values()) if record.class_scores else None,
            fmean(now) if now else None,
            f"{weakest.label} ({weakest.kept:.0%})" if weakest.label else None,
        )
    return summaries
