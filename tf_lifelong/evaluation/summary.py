"""A run's results, as they follow from the records in its model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.evaluation.retention import current_estimates
from tf_lifelong.metrics import continual
from tf_lifelong.model.model import Model
from tf_lifelong.model.records import TaskRecord


@dataclass(frozen=True)
class ClassSummary:
    """What a model knows of one class. Recall is in percent."""

    name: str
    images: int
    estimated_recall: float | None
    """None if none of its images was ever held out."""
    measured: bool
    """Whether that recall was measured on real images by this very model, and is no estimate."""
    recall_when_learned: float | None
    held_out: int
    """The number of real images behind `recall_when_learned`."""
    drawn: bool
    tasks: tuple[str, ...]


def class_summaries(model: Model) -> list[ClassSummary]:
    """Return each class, its tasks weighted by their images."""
    catalog, estimates, members = model.catalog, current_estimates(model), defaultdict(list)
    for index, pair in enumerate(catalog.pairs):
        members[pair.class_id].append(index)
    summaries = []
    for class_id, name in enumerate(catalog.classes):
        pairs = [catalog.pairs[index] for index in members[class_id]]
        records, images = (
            [model.records[pair.task_id] for pair in pairs],
            [pair.images for pair in pairs],
        )
        now = _weighted_mean([estimates[index][1] for index in members[class_id]], images)
        summaries.append(
            ClassSummary(
                name=name,
                images=sum(images),
                estimated_recall=now,
                measured=now is not None
                and records[0] is model.records[-1]
                and not records[0].outdated,
                recall_when_learned=_weighted_mean(
                    [r.class_scores.get(name) for r in records], images
                ),
                held_out=sum(record.held_out.get(name, 0) for record in records),
                drawn=model.config.generator and any(pair.drawn for pair in pairs),
                tasks=tuple(record.name for record in records),
            )
        )
    return summaries


def summarise(model: Model) -> dict[str, Any]:
    """Return the content of metrics.json.

    A summary that was not measured on every labelled task is None. `estimated_accuracy` then fills
    the gaps in the last row, and `unscored_tasks` names those for which it cannot.
    """
    records, catalog = model.records, model.catalog
    matrix = [
        [*record.accuracy, *[None] * (len(records) - len(record.accuracy))] for record in records
    ]
    now = [None] * len(records) if records[-1].outdated else matrix[-1]
    by_task: dict[int, list[float | None]] = defaultdict(list)
    for index, (_, recall) in current_estimates(model).items():
        if catalog.pairs[index].class_id != UNLABELLED:
            by_task[catalog.pairs[index].task_id].append(recall)
    estimated = {
        task: _weighted_mean(r, [1] * len(r)) for task, r in by_task.items() if now[task] is None
    }
    best = [estimated.get(task, score) for task, score in enumerate(now)]
    per_task = ("train_seconds", "steps", "step_seconds", "input_wait", "peak_memory_mb")
    summaries = (continual.average_accuracy, continual.forgetting, continual.backward_transfer)
    return {
        "version": model.version,
        "tasks": [record.name for record in records],
        "accuracy": matrix,
        **{summary.__name__: None if estimated else summary(matrix) for summary in summaries},
        "measured_accuracy": now,
        "estimated_accuracy": [estimated.get(task) for task in range(len(records))],
        "estimated_average_accuracy": _weighted_mean(best, [1] * len(best)) if estimated else None,
        "unscored_tasks": [records[task].name for task, s in estimated.items() if s is None],
        **{
            name: [getattr(record, name) for record in records]
            for name in (*per_task, "class_scores", "near_copies")
        },
        "estimated_retention": [estimate.model_dump() for estimate in records[-1].retention],
    }


def _weighted_mean(values: Sequence[float | None], weights: Sequence[int]) -> float | None:
    known = [(v, w) for v, w in zip(values, weights, strict=True) if v is not None]
    return fmean(*zip(*known, strict=True)) if known else None


def retention_by_task(records: Sequence[TaskRecord]) -> dict[str, float]:
    """Return the percent of its score that the last update seems to have left each earlier task."""
    shares = defaultdict(list)
    for estimate in records[-1].retention:
        shares[estimate.task].append(estimate.kept)
    return {r.name: 100 * fmean(shares[r.name]) for r in records[:-1] if r.name in shares}
