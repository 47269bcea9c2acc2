"""Results as text. An estimate is marked with a tilde, and a measured figure is not."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tf_lifelong.errors import some_of
from tf_lifelong.evaluation import scores as columns
from tf_lifelong.evaluation.scores import Evaluation
from tf_lifelong.evaluation.summary import ClassSummary
from tf_lifelong.model.model import Model, Suspect
from tf_lifelong.store.files import printable

Cell = str | float | None

_WEAKEST_CLASSES = 5
_SUSPECTS = 20
_LEGEND = "A figure with ~ is an estimate; the others were measured on real held-out images."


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
    measured, estimated = metrics["measured_accuracy"], metrics["estimated_accuracy"]
    if all(score is None for score in (*measured, *estimated)):
        return "No accuracy was measured: there are no labelled test images."
    rows = [
        (
            task,
            metrics["accuracy"][i][i],
            _estimate(estimated[i]) if measured[i] is None else measured[i],
        )
        for i, task in enumerate(metrics["tasks"])
    ]
    lines = [table(("Accuracy (%)", "When learned", "Now"), rows), "", *_average_lines(metrics)]
    for name in ("forgetting", "backward_transfer"):
        if metrics[name] is not None:
            lines.append(f"{name.replace('_', ' ').capitalize()}: {_text(metrics[name])}")
    return "\n".join(lines)


def weakest_classes(classes: Sequence[ClassSummary]) -> str:
    """Return a line on the classes of the lowest recall, among those of every task."""
    known = sorted(
        (c for c in classes if c.estimated_recall is not None),
        key=lambda c: c.estimated_recall or 0,
    )
    shown = (f"{c.name} {_recall(vars(c))}" for c in known[:_WEAKEST_CLASSES])
    return f"Lowest recall: {', '.join(shown)}" if known else ""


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
            _recall(c),
            c["recall_when_learned"],
            f"{c['held_out']:,}",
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
        *(["", table(header, classes), "", *_average_lines(facts)] if classes else []),
        "",
        "History",
        *(
            f"{e['version']:>4}  {e['date'] or '':10}  {describe_event(e)}"
            for e in facts["history"]
        ),
    ]
    return "\n".join(lines)


def describe_event(event: Mapping[str, Any]) -> str:
    """Return a change in words."""
    subject = ", ".join(map(repr, event["subject"])) or "(erased)"
    result = repr(event["result"]) if event["result"] else "(erased)"
    return {
        "learn": f"learned {subject}",
        "rename": f"renamed {subject} to {result}",
        "merge": f"merged {subject} into {result}",
        "forget": "forgot a class or a task",
        "rollback": f"returned to version {''.join(event['subject'])}",
    }[event["action"]]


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
    recall = {name: r for scores in evaluation.tasks for name, r in scores.class_recall.items()}
    weakest = sorted(recall, key=recall.__getitem__)[:_WEAKEST_CLASSES]
    untested = evaluation.untested_tasks
    summary = [
        f"Version {evaluation.version}, with {evaluation.latent} latents",
        f"Average accuracy: {_text(evaluation.average_accuracy)}"
        + (f", which leaves out {some_of(untested)}" if untested else ""),
        *(
            [f"Class overlap: {_text(evaluation.overlap)}"]
            if evaluation.overlap is not None
            else []
        ),
        *(
            ["Lowest recall: " + ", ".join(f"{n} {recall[n]:.1f}" for n in weakest)]
            if recall
            else []
        ),
    ]
    parts = [_score_table(*each) for each in columns.of_evaluation(evaluation)]
    return "\n\n".join([*parts, "\n".join(summary)])


def _average_lines(metrics: Mapping[str, Any]) -> list[str]:
    measured, unscored = metrics["average_accuracy"], metrics["unscored_tasks"]
    average = (
        _estimate(metrics["estimated_average_accuracy"]) if measured is None else _text(measured)
    )
    left_out = (
        f", which leaves out {some_of(unscored)}, with no held-out images" if unscored else ""
    )
    return [f"Average accuracy: {average}{left_out}", _LEGEND]


def _recall(summary: Mapping[str, Any]) -> str:
    recall = summary["estimated_recall"]
    return f"{recall:.1f}" if summary["measured"] else _estimate(recall)


def _estimate(value: float | None) -> str:
    return "-" if value is None else f"~{value:.1f}"


def _score_table(titles: columns.Columns, rows: Mapping[str, object]) -> str:
    cells = [
        (task, *(getattr(row, name) for name in titles.values())) for task, row in rows.items()
    ]
    return table(("Task", *titles), cells)


def _text(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.3f}" if 0 < abs(cell) < 1 else f"{cell:.2f}"
    return "-" if cell is None else str(cell)
