"""Results as text. An estimate is marked with a tilde, and a measured figure is not."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tf_lifelong.errors import some_of
from tf_lifelong.evaluation import scores as columns
from tf_lifelong.evaluation.scores import Evaluation
from tf_lifelong.evaluation.summary import class_summaries, summarise
from tf_lifelong.model.model import Model, Suspect
from tf_lifelong.model.records import Event
from tf_lifelong.reporting import findings
from tf_lifelong.reporting.findings import Figure
from tf_lifelong.store.files import printable

Cell = str | float | Figure | None

_WEAKEST_CLASSES = 5
_SUSPECTS = 20
_ESTIMATE = re.compile(r" ~\d+\.\d")
_LEGEND = "A figure with ~ is an estimate; the others were measured on real held-out images."


def table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """Return aligned columns: names on the left, and numbers on the right."""
    lines = [list(header), *([_text(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)])
        for name, *cells in lines
    )


def accuracy_text(model: Model) -> str:
    """Return each task's accuracy when it was learned and now, and the classes to look at."""
    metrics, classes = summarise(model), findings.weakest_first(class_summaries(model))
    tasks = findings.task_accuracies(metrics)
    if all(now.value is None for *_, now in tasks):
        return "No accuracy was measured: there are no labelled test images."
    lines = [table(("Accuracy (%)", "When learned", "Now"), tasks), "", _average_line(metrics)]
    for name in ("forgetting", "backward_transfer"):
        if metrics[name] is not None:
            lines.append(f"{name.replace('_', ' ').capitalize()}: {Figure(metrics[name])}")
    if weakest := [c for c in classes[:_WEAKEST_CLASSES] if c.estimated_recall is not None]:
        recalls = (f"{c.name} {findings.recall_now(c)}" for c in weakest)
        lines.append(f"Lowest recall: {', '.join(recalls)}")
    if needy := [c.name for c in classes if findings.needs(model, c)]:
        lines.append(f"Need more images (the report says why): {some_of(needy)}")
    return "\n".join(_with_legend(lines))


def suspects_table(suspects: Sequence[Suspect]) -> str:
    """Return the files that look mislabelled."""
    rows = [
        (printable(s.file), s.label, s.looks_like, f"{s.probability:.1%}")
        for s in suspects[:_SUSPECTS]
    ]
    rest = f"\nThe report lists {len(suspects) - _SUSPECTS:,} more." if suspects[_SUSPECTS:] else ""
    return (
        table(("These files look mislabelled", "Labelled", "Looks like", "Probability"), rows)
        + rest
    )


def info_text(facts: Mapping[str, Any]) -> str:
    """Return the result of `info`."""
    record, drawn = facts["backbone_record"], facts["drawn_shape"]
    backbone = (
        record and f"{record['name']} at {record['size']} pixels, licence {record['licence']}"
    )
    classes = [
        (
            c["name"],
            f"{c['images']:,}",
            Figure(c["estimated_recall"], c["measured"]),
            Figure(c["recall_when_learned"]),
            f"{c['held_out']:,}" if c["held_out"] else None,
            "yes" if c["drawn"] else "no",
        )
        for c in facts["classes"]
    ]
    header = "Class", "Images", "Recall now (%)", "When learned", "Held out", "Drawn"
    blind = facts["tasks_without_novelty"]
    lines = [
        f"Version {facts['version']}, of {some_of(list(map(str, facts['versions'])), 30)}",
        f"Backbone: {backbone or 'none'}",
        f"Generator: {'x'.join(map(str, drawn)) if drawn else 'none'}",
        f"Embedding id: {facts['embedding_id']}",
        f"Tasks: {', '.join(facts['tasks'])}",
        *(
            [f"Learned by 0.1.0, so what resembles them is never called unknown: {some_of(blind)}"]
            if blind
            else []
        ),
        *(_with_legend(["", table(header, classes), "", _average_line(facts)]) if classes else []),
        "",
        "History",
        *(
            f"{e['version']:>4}  {e['date'] or '':10}  {findings.describe_event(Event(**e))}"
            for e in facts["history"]
        ),
    ]
    return "\n".join(lines)


def forgetting_guarantee(model: Model, erased: bool) -> str:
    """Return what `forget` has and has not done."""
    lines = []
    if model.backbone:
        lines.append("The class statistics are exactly those of a model that never saw it.")
    if model.network_parts:
        lines.append(
            "The networks are new, and learned only from generated images of what remains. The old "
            "networks drew those, so a faint influence cannot be ruled out."
        )
    if not model.backbone:
        lines.append(
            "New networks can lose more than the estimates show. Run `evaluate` if you can."
        )
    lines.append(
        "No version or output in the run folder holds it now."
        if erased
        else "Earlier versions still hold it. To delete those, repeat the command with --erase."
    )
    lines.append(
        "Exports, backups and servers elsewhere are untouched: replace or delete them yourself."
    )
    return "\n".join(lines)


def evaluation_tables(evaluation: Evaluation) -> str:
    """Return every score of an evaluation."""
    recalls = sorted(
        (recall, name)
        for scores in evaluation.tasks
        for name, recall in scores.class_recall.items()
    )
    has_latents = any(scores.rec is not None for scores in evaluation.tasks)
    untested = evaluation.untested_tasks
    summary = [
        f"Version {evaluation.version}" + has_latents * f", with {evaluation.latent} latents",
        f"Average accuracy: {Figure(evaluation.average_accuracy)}"
        + (f", which leaves out {some_of(untested)}" if untested else ""),
    ]
    if evaluation.overlap is not None:
        summary.append(f"Class overlap: {_text(evaluation.overlap)}")
    lowest: dict[str, float] = {}
    for recall, name in recalls:  # A class of several tasks is shown at its worst.
        lowest.setdefault(name, recall)
    if weakest := list(lowest.items())[:_WEAKEST_CLASSES]:
        summary.append("Lowest recall: " + ", ".join(f"{n} {Figure(r)}" for n, r in weakest))
    parts = [_score_table(*each) for each in columns.of_evaluation(evaluation)]
    return "\n\n".join([*parts, "\n".join(summary)])


def _average_line(metrics: Mapping[str, Any]) -> str:
    line = f"Average accuracy: {findings.average_accuracy(metrics)}"
    if unscored := metrics["unscored_tasks"]:
        return f"{line}, which leaves out {some_of(unscored)}, with no held-out images"
    return line


def _with_legend(lines: list[str]) -> list[str]:
    return [*lines, _LEGEND] if any(map(_ESTIMATE.search, lines)) else lines


def _score_table(titles: columns.Columns, rows: Mapping[str, object]) -> str:
    cells = [
        (task, *(getattr(row, name) for name in titles.values())) for task, row in rows.items()
    ]
    return table(("Task", *titles), cells)


def _text(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.3f}" if 0 < abs(cell) < 1 else f"{cell:.2f}"
    return "-" if cell is None else str(cell)
