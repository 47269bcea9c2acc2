"""Results as text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tf_lifelong.evaluation import scores as columns
from tf_lifelong.evaluation.scores import Evaluation
from tf_lifelong.evaluation.summary import retention_by_task
from tf_lifelong.model.records import TaskRecord

Cell = str | float | None

_WEAKEST_CLASSES = 5


def table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """Return aligned columns: names on the left, and numbers on the right."""
    lines = [list(header), *([_text(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in lines
    )


def accuracy_table(metrics: Mapping[str, Any]) -> str:
    """Return the accuracy on each task when it was learned and now, with the summaries."""
    if metrics["average_accuracy"] is None:
        return "No accuracy was measured: there are no labelled test images."
    matrix = metrics["accuracy"]
    rows = [(task, matrix[i][i], matrix[-1][i]) for i, task in enumerate(metrics["tasks"])]
    summaries = ("average_accuracy", "forgetting", "backward_transfer")
    lines = [f"{name.replace('_', ' ').capitalize()}: {_text(metrics[name])}" for name in summaries]
    return "\n".join([table(("Accuracy (%)", "When learned", "Now"), rows), "", *lines])


def class_recall_line(recall: Mapping[str, float]) -> str:
    """Return the recall of the weakest classes."""
    weakest = sorted(recall, key=recall.__getitem__)[:_WEAKEST_CLASSES]
    return "Lowest recall: " + ", ".join(f"{name} {recall[name]:.1f}" for name in weakest)


def retention_table(records: Sequence[TaskRecord]) -> str:
    """Return the estimated retention of each old task, and its weakest class."""
    estimates = _score_table(columns.RETENTION, retention_by_task(records))
    return f"Retention is an estimate, from generated images.\n{estimates}"


def risk_table(evaluation: Evaluation) -> str:
    """Return the terms of eq. 10 side by side."""
    return _score_table(columns.RISK, {scores.task: scores for scores in evaluation.tasks})


def evaluation_tables(evaluation: Evaluation) -> str:
    """Return every score of an evaluation."""
    recall = {name: r for scores in evaluation.tasks for name, r in scores.class_recall.items()}
    summary = [
        f"Version {evaluation.version}, with {evaluation.latent} latents",
        f"Average accuracy: {_text(evaluation.average_accuracy)}",
        f"Class overlap: {_text(evaluation.overlap)}",
        *([class_recall_line(recall)] if recall else []),
    ]
    parts = [_score_table(*each) for each in columns.of_evaluation(evaluation)]
    return "\n\n".join([*parts, "\n".join(summary)])


def _score_table(titles: columns.Columns, rows: Mapping[str, object]) -> str:
    cells = [
        (task, *(getattr(row, name) for name in titles.values())) for task, row in rows.items()
    ]
    return table(("Task", *titles), cells)


def _text(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.3f}" if 0 < abs(cell) < 1 else f"{cell:.2f}"
    return "-" if cell is None else str(cell)
