"""The curves of a run, against epochs counted through all its tasks."""

from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean

from tf_lifelong.model.records import TaskRecord
from tf_lifelong.reporting.charts import Line, LineChart, colour, line_chart

Records = Sequence[TaskRecord]

_MOST_LINES = 6


def forgetting_charts(records: Records) -> list[LineChart]:
    """Return each task's accuracy (Fig. 6), and its real risk beside its replay risk (Fig. 7)."""
    series = {record.name: slice(index, index + 1) for index, record in enumerate(records)}
    if len(series) > _MOST_LINES:
        series = {records[0].name: slice(1), "mean of the tasks": slice(None)}
    accuracy, risk = [], []
    for index, (name, tasks) in enumerate(series.items()):
        accuracy.append(Line(name, colour(index), _points(records, "accuracy", tasks)))
        errors = _points(records, "accuracy", tasks, old_only=True)
        replayed = _points(records, "replay_risk", tasks)
        risk.append(Line(name, colour(index), [(epoch, 100 - score) for epoch, score in errors]))
        risk.append(Line(f"{name}, replayed", colour(index), replayed, dashed=True))
    charts = (
        line_chart("Accuracy on real test images (%)", accuracy, _ends(records)),
        line_chart("Error on old tasks (%): real, and replayed (dashed)", risk, _ends(records)),
    )
    return [chart for chart in charts if chart]


def loss_charts(records: Records) -> list[LineChart]:
    """Return a chart for each term of the losses, with a line for each task."""
    starts = [0.0, *_ends(records)]
    names = dict.fromkeys(name for r in records for point in r.curve for name in point.losses)
    charts = []
    for name in names:
        lines = [
            Line(
                record.name,
                colour(index),
                [
                    (starts[index] + p.epoch, p.losses[name])
                    for p in record.curve
                    if name in p.losses
                ],
            )
            for index, record in enumerate(records)
        ]
        charts.append(line_chart(name.replace("_", " "), lines, starts[1:]))
    return [chart for chart in charts if chart]


def _ends(records: Records) -> list[float]:
    return list(accumulate(record.curve[-1].epoch if record.curve else 0.0 for record in records))


def _points(
    records: Records, kind: str, tasks: slice, old_only: bool = False
) -> list[tuple[float, float]]:
    """Return the mean of a curve over some tasks, wherever any of them was measured."""
    points = []
    for start, record in zip([0.0, *_ends(records)], records, strict=False):
        for point in record.curve:
            values = getattr(point, kind)[: -1 if old_only else None][tasks]
            if measured := [value for value in values if value is not None]:
                points.append((start + point.epoch, fmean(measured)))
    return points
