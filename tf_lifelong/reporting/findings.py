"""The answers to a user's questions about a model, for the page and for the terminal.

They follow from the model's own records, which a rename, a merge or a removal keeps up to date.
Earlier versions are never read here, since they may hold other names and forgotten classes.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.evaluation.summary import ClassSummary
from tf_lifelong.model.catalog import FEWEST_TO_DRAW
from tf_lifelong.model.model import Model
from tf_lifelong.model.records import Event, TaskRecord

LOW_RECALL = 80
FEWEST_HELD_OUT = 20
"""With fewer, a single image moves a recall by more than five points."""

_MOST_VERSIONS = 8


class Figure(NamedTuple):
    """A percentage. As text, an estimate starts with a tilde and a measured figure does not."""

    value: float | None
    measured: bool = True

    def __str__(self) -> str:
        return "-" if self.value is None else f"{'' if self.measured else '~'}{self.value:.1f}"


class Mistake(NamedTuple):
    """The share of a class's held-out images in one task that was taken for another class."""

    label: str
    mistaken_for: str
    share: Figure
    task: str
    version: int


def average_accuracy(metrics: Mapping[str, Any]) -> Figure:
    """Return the average over the tasks, which is an estimate if that of any task is."""
    if metrics["average_accuracy"] is None:
        return Figure(metrics["estimated_average_accuracy"], measured=False)
    return Figure(metrics["average_accuracy"])


def task_accuracies(metrics: Mapping[str, Any]) -> list[tuple[str, Figure, Figure]]:
    """Return each task with its accuracy when it was learned, and now."""
    now = zip(metrics["measured_accuracy"], metrics["estimated_accuracy"], strict=True)
    return [
        (
            metrics["tasks"][index],
            Figure(metrics["accuracy"][index][index]),
            Figure(estimate, measured=False) if score is None else Figure(score),
        )
        for index, (score, estimate) in enumerate(now)
    ]


def recall_now(summary: ClassSummary) -> Figure:
    """Return a class's recall in this version."""
    return Figure(summary.estimated_recall, summary.measured)


def weakest_first(classes: Sequence[ClassSummary]) -> list[ClassSummary]:
    """Sort classes by their recall. Those that have none come last."""
    return sorted(classes, key=lambda c: (c.estimated_recall is None, c.estimated_recall))


def recall_by_version(model: Model) -> dict[int, dict[str, Figure]]:
    """Return each class's recall in some of the earlier versions that learned a task."""
    earlier = [i for i, record in enumerate(model.records) if record.version < model.version]
    chosen = (earlier[index] for index in evenly(len(earlier), _MOST_VERSIONS))
    return {model.records[task].version: _recalls_after(model, task) for task in chosen}


def mistakes(model: Model) -> list[Mistake]:
    """Return what was confused with what, the commonest first."""
    found = []
    for record in model.records:
        shares: dict[tuple[str, str], float] = defaultdict(float)
        for confusion in record.confusions:
            shares[confusion.label, confusion.mistaken_for] += confusion.percent
        merged = _merged_since(model, record)
        for (label, other), share in shares.items():
            # The shares of merged classes are of different wholes, so their sum can be too high.
            most = 100 - record.class_scores.get(label, 0) if label in merged else share
            figure = Figure(min(share, most), measured=merged.isdisjoint((label, other)))
            found.append(Mistake(label, other, figure, record.name, record.version))
    return sorted(found, key=lambda mistake: -(mistake.share.value or 0))


def needs(model: Model, summary: ClassSummary) -> list[str]:
    """Return a sentence for each reason why a class needs more images."""
    reasons, now, first = [], summary.estimated_recall, summary.recall_when_learned
    if now is None:
        reasons.append("None of its images was held out, so its recall is not known.")
    elif now < LOW_RECALL <= (first or 0):
        reasons.append("Its recall seems to have fallen since it was learned.")
    elif now < LOW_RECALL:
        reasons.append("Its recall is low.")
    if 0 < summary.held_out < FEWEST_HELD_OUT:
        reasons.append(f"Its recall is uncertain, with only {summary.held_out} held out.")
    if model.config.generator and not summary.drawn:
        reasons.append(
            f"It is not drawn until one task has {FEWEST_TO_DRAW} different images of it."
            if summary.images < FEWEST_TO_DRAW
            else "It is not drawn, because its images were too few or too alike to hide."
        )
        if not model.backbone:
            reasons.append("What is not drawn is not replayed, so updates are likely to lose it.")
    return reasons


def history(model: Model) -> list[Event]:
    """Return the model's history, without the names of anything that it may have forgotten.

    No event says what was forgotten. So before a `forget`, a name is shown only if it can be
    followed, through renames and merges, to a class or a task that the model still has.
    """
    catalog, records = model.catalog, model.records
    since = {record.name: record.version for record in records}
    for pair in reversed(range(len(catalog.pairs))):
        since[catalog.pair_names(pair)[1]] = records[catalog.pairs[pair].task_id].version
    events, forgot, ancestor = [], False, model.version
    for event in reversed(model.history):
        undone = event.version > ancestor
        forgot |= event.action == "forget"
        if event.action == "rollback":
            ancestor = ancestor if undone else int(event.subject[0])
            events.append(event)
            continue
        if not undone and since.get(event.result or "", math.inf) <= event.version and event.result:
            since |= dict.fromkeys(event.subject, since[event.result])
        names = [*event.subject, *filter(None, [event.result])]
        hidden = forgot and any(since.get(name, math.inf) > event.version for name in names)
        events.append(event.model_copy(update={"subject": (), "result": None}) if hidden else event)
    return events[::-1]


def describe_event(event: Event) -> str:
    """Return a change in words."""
    subject = ", ".join(map(repr, event.subject))
    if event.action == "forget":
        return "forgot a class or a task"
    if event.action == "rollback":
        return f"returned to version {event.subject[0]}"
    if event.action == "learn":
        return f"learned {subject or 'a task'}"
    if event.action == "rename":
        return f"renamed {subject} to {event.result!r}" if subject else "renamed a class or a task"
    return f"merged {subject} into {event.result!r}" if subject else "merged some classes"


def evenly(count: int, most: int) -> np.ndarray:
    """Return up to `most` indices below `count`, with the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _recalls_after(model: Model, task_id: int) -> dict[str, Figure]:
    """Return each class's recall just after a task was learned, its tasks weighted by images."""
    catalog, record = model.catalog, model.records[task_id]
    until = min((later.version for later in model.records[task_id + 1 :]), default=math.inf)
    # Forgetting replaces the estimates in the newest record by those of a later version.
    replaced = any(
        e.action == "forget" and record.version < e.version < until for e in model.history
    )
    estimates = {} if replaced else {(r.task, r.label): r.estimated_score for r in record.retention}
    estimates |= {(record.name, name): score for name, score in record.class_scores.items()}
    scores, inexact = defaultdict(list), _merged_since(model, record)
    for index, pair in enumerate(catalog.pairs):
        if pair.task_id <= task_id and pair.class_id != UNLABELLED:
            task, name = catalog.pair_names(index)
            if pair.task_id < task_id:
                inexact.add(name)
            if (score := estimates.get((task, name))) is not None:
                scores[name].append((score, pair.images))
    return {
        name: Figure(fmean(*zip(*weighted, strict=True)), measured=name not in inexact)
        for name, weighted in scores.items()
    }


def _merged_since(model: Model, record: TaskRecord) -> set[str]:
    """Return the classes whose figures in a record may be those of their members, combined."""
    if not any(e.action == "merge" and e.version > record.version for e in model.history):
        return set()
    members = Counter(model.catalog.slots)
    return {model.catalog.classes[class_id] for class_id, count in members.items() if count > 1}
