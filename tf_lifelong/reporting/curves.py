"""The curves of a run, against epochs counted through all its tasks."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from tf_lifelong.model.records import CurvePoint, TaskRecord
from tf_lifelong.reporting.charts import Line, LineChart, colour, line_chart

Records = Sequence[TaskRecord]


def forgetting_charts(records: Records) -> list[LineChart]:
    """Return each task's accuracy (Fig. 6), and its real risk beside its replay risk (Fig. 7)."""
    accuracy, risk = [], []
    for index, record in enumerate(records):
        real = _points(records, _of_task("accuracy", index))
        replayed = _points(records, _of_task("replay_risk", index))
        accuracy.append(Line(record.name, colour(index), real))
        if replayed:
            errors = [(epoch, 100 - score) for epoch, score in real if epoch >= replayed[0][0]]
            risk.append(Line(record.name, colour(index), errors))
            risk.append(Line(f"{record.name}, replayed", colour(index), replayed, dashed=True))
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
    return list(accumulate(record.curve[-1].epoch for record in records))


def _of_task(kind: str, index: int) -> Callable[[CurvePoint], float | None]:
    return lambda point: next(iter(getattr(point, kind)[index:]), None)


def _points(
    records: Records, read: Callable[[CurvePoint], float | None]
) -> list[tuple[float, float]]:
    return [
        (start + point.epoch, value)
        for start, record in zip([0.0, *_ends(records)], records, strict=False)
        for point in record.curve
        if (value := read(point)) is not None
    ]
