"""Correcting a model: renaming, merging and removing. Nothing here trains or needs TensorFlow."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from tf_lifelong.data.labels import match_names, normalise
from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.errors import LifelongError
from tf_lifelong.model.catalog import Catalog, Pair, position
from tf_lifelong.model.model import Model
from tf_lifelong.model.prior import Prior
from tf_lifelong.model.records import Confusion, Retention, TaskRecord
from tf_lifelong.model.serialisation import TABLES
from tf_lifelong.model.tables import REMOVED

Names = Mapping[str, str | None]
"""The new name for each old one that changes; `None` for one that goes."""

_UNPRINTABLE = {"Cc", "Cs", "Zl", "Zp"}
"""Unicode's controls, surrogates and line breaks. Many languages need its joiners and spaces."""


def rename_class(model: Model, old: str, new: str) -> Model:
    """Return the next version, in which a class has another name."""
    old, new = _renaming("class", old, new, model.catalog.classes)
    return relabel(model, {old: new}, {}).as_next_version("rename", old, result=new)


def rename_task(model: Model, old: str, new: str) -> Model:
    """Return the next version, in which a task has another name."""
    old, new = _renaming("task", old, new, model.catalog.tasks)
    return relabel(model, {}, {old: new}).as_next_version("rename", old, result=new)


def merge_classes(model: Model, names: Sequence[str], into: str) -> Model:
    """Return the next version, in which some classes are one. `into` may be a further one."""
    classes, into = model.catalog.classes, normalise(str(into))
    given = [classes[position("class", name, classes)] for name in names]
    members = list(dict.fromkeys([*given, into] if into in classes else given))
    if len(members) < 2:
        raise LifelongError("Merging needs two different classes. To rename one, use `rename`.")
    _require_usable("class", into, [name for name in classes if name not in members])
    merged = relabel(_with_confusions_forgiven(model, members), dict.fromkeys(members, into), {})
    return merged.with_record(outdated=True).as_next_version("merge", *members, result=into)


def without_pairs(model: Model, doomed: np.ndarray) -> Model:
    """Return a model without some pairs, nor the classes and tasks that are left with none.

    Its statistics have lost them exactly. Its networks have only lost rows of their tables.
    """
    catalog = model.catalog
    if doomed.all():
        raise LifelongError("That is all that the model knows. Delete the run folder instead.")
    kept_classes, kept_tasks = catalog.pair_classes[~doomed], catalog.pair_tasks[~doomed]
    classes = {name: None for i, name in enumerate(catalog.classes) if i not in kept_classes}
    tasks = {name: None for i, name in enumerate(catalog.tasks) if i not in kept_tasks}
    records = _without_fingerprints(model.records, set(catalog.pair_tasks[doomed].tolist()))
    if not model.backbone:
        # Networks do not get back what a task cost them, so the newest estimates stay in force.
        last = int(kept_tasks.max())
        records[last] = records[last].model_copy(update={"retention": records[-1].retention})
    model = relabel(replace(model, records=tuple(records)), classes, tasks, doomed)
    return model.with_record(outdated=True)


def relabel(model: Model, classes: Names, tasks: Names, doomed: np.ndarray | None = None) -> Model:
    """Return a model whose classes and tasks have new names. Those of one name become one.

    `doomed` is a mask of the pairs to leave out.
    """
    old = model.catalog
    doomed = np.zeros(len(old.pairs), bool) if doomed is None else doomed
    class_names, class_ids = _renumber(old.classes, classes)
    task_names, task_ids = _renumber(old.tasks, tasks)
    pairs, new_pairs = _regroup_pairs(old, task_ids, class_ids, doomed)
    slots = class_ids[list(old.slots)]
    kept_slots = (slots != REMOVED) & ~_orphaned_slots(model, doomed)
    kept_tasks = task_ids[:-1] != REMOVED

    tables: dict[str, Any] = {
        name: table.renumbered(new_pairs) or None
        for name in TABLES
        if (table := getattr(model, name))
    }
    new_slots = np.append(np.cumsum(kept_slots) - 1, UNLABELLED).astype(np.int32)
    if model.prior:
        tables["prior"] = _regroup_prior(model.prior, old, new_pairs, new_slots)
    if means := tables.get("filter_means"):
        tables["filter_means"] = replace(means, slot=new_slots[means.slot])
    rows = {"classes": kept_slots, "tasks": kept_tasks}
    return replace(
        model,
        catalog=Catalog(task_names, class_names, pairs, tuple(slots[kept_slots].tolist())),
        weights={name: _cut_rows(name, array, rows) for name, array in model.weights.items()},
        records=_relabel_records(model.records, classes, tasks, kept_tasks),
        suspects=(),
        **tables,
    )


def _renaming(kind: str, old: str, new: str, names: tuple[str, ...]) -> tuple[str, str]:
    """Return both names as a model stores them, or raise if the one cannot become the other."""
    old, new = names[position(kind, old, names)], normalise(str(new))
    if new == old:
        raise LifelongError(f"The {kind} is already called {new!r}.")
    _require_usable(kind, new, [name for name in names if name != old])
    return old, new


def _require_usable(kind: str, name: str, taken: Sequence[str]) -> None:
    if not name.strip() or _UNPRINTABLE & set(map(unicodedata.category, name)):
        raise LifelongError(f"A name must be printable and not empty; got {name!r}.")
    if name in taken:
        advice = " To make them one class, use `merge`." if kind == "class" else ""
        raise LifelongError(f"The model already has a {kind} {name!r}.{advice}")
    if kind == "class":
        if name == str(UNLABELLED):
            raise LifelongError(f"A class cannot be called {name}, which marks unlabelled images.")
        match_names(taken, [name])


def _renumber(names: Sequence[str], changes: Names) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the new names, and each old name's new id. A last entry is for `UNLABELLED`."""
    changed = [changes.get(name, name) for name in names]
    ids = {name: i for i, name in enumerate(dict.fromkeys(filter(None, changed)))}
    return tuple(ids), np.array([*(ids[name] if name else REMOVED for name in changed), UNLABELLED])


def _regroup_pairs(
    old: Catalog, task_ids: np.ndarray, class_ids: np.ndarray, doomed: np.ndarray
) -> tuple[tuple[Pair, ...], np.ndarray]:
    """Return the new pairs, and each old pair's index among them."""
    members = defaultdict(list)
    for index in np.flatnonzero(~doomed):
        pair = old.pairs[index]
        members[int(task_ids[pair.task_id]), int(class_ids[pair.class_id])].append(index)
    pairs, new_pairs = [], np.full(len(old.pairs), REMOVED)
    images, drawn = old.pair_images, old.pair_drawn
    for number, (ids, indices) in enumerate(members.items()):
        pairs.append(Pair(*ids, int(images[indices].sum()), bool(drawn[indices].any())))
        new_pairs[indices] = number
    return tuple(pairs), new_pairs


def _orphaned_slots(model: Model, doomed: np.ndarray) -> np.ndarray:
    """Return a mask of the slots that only doomed pairs use.

    A merged class outlives a task that brought one of its members, but that member must not.
    """
    users = model.filter_means or model.prior  # The prior may lack a member that is not drawn.
    slots, goes = users.slot, doomed[users.pair]
    return np.isin(range(len(model.catalog.slots)), np.setdiff1d(slots[goes], slots[~goes]))


def _regroup_prior(
    prior: Prior, old: Catalog, new_pairs: np.ndarray, new_slots: np.ndarray
) -> Prior:
    """Join the mixtures of merged pairs, each weighted by its share of their images."""
    groups = new_pairs - REMOVED  # Counted from 0, with the removed pairs as a group of their own.
    # A member that is not drawn has only a placeholder, which must not be drawn with the others.
    any_drawn = np.bincount(groups, old.pair_drawn)[groups] > 0
    images = np.where(any_drawn & ~old.pair_drawn, 0, old.pair_images)
    shares = images / np.bincount(groups, images)[groups]
    weight = (prior.weight * shares[prior.pair]).astype(np.float32)
    prior = replace(prior, weight=weight, slot=new_slots[prior.slot])
    prior = prior.select(weight > 0).renumbered(new_pairs)
    return prior.select(np.argsort(prior.pair, kind="stable"))


def _cut_rows(name: str, array: np.ndarray, rows: Mapping[str, np.ndarray]) -> np.ndarray:
    """Cut a layer that has a row for each class or task. One that is switched off has none."""
    layer = name.split("/")[-2]
    return array[rows[layer]] if layer in rows and len(array) else array


def _without_fingerprints(
    records: Sequence[TaskRecord], changed: Collection[int]
) -> list[TaskRecord]:
    """Drop the hashes that cover some tasks, by which `learn` would skip their images as known."""
    sources = {records[task_id].source_fingerprint for task_id in changed}
    cleared = []
    for task_id, record in enumerate(records):
        update = {"source_fingerprint": ""} if record.source_fingerprint in sources else {}
        if task_id in changed:
            update["fingerprint"] = ""
        cleared.append(record.model_copy(update=update))
    return cleared


def _with_confusions_forgiven(model: Model, members: Collection[str]) -> Model:
    """Count an image that was taken for another member of a merged class as right.

    With a backbone, an earlier class was estimated to lose to a later one what it took from that
    one, so it gets that back too.
    """
    records: list[TaskRecord] = []
    regained: dict[tuple[str, str], float] = defaultdict(float)
    for record in model.records:
        scores = dict(record.class_scores)
        for confusion in record.confusions:
            label, other = confusion.label, confusion.mistaken_for
            if label in members and other in members and label in scores:
                scores[label] = min(100, scores[label] + confusion.percent)
                for earlier in records if model.backbone else ():
                    regained[earlier.name, other] += confusion.percent / 100
        retention = tuple(
            e.model_copy(
                update={"kept_overall": min(1, e.kept_overall + regained[e.task, e.label])}
            )
            for e in record.retention
        )
        records.append(record.model_copy(update={"class_scores": scores, "retention": retention}))
    return replace(model, records=tuple(records))


def _relabel_records(
    records: Sequence[TaskRecord], classes: Names, tasks: Names, kept_tasks: np.ndarray
) -> tuple[TaskRecord, ...]:
    def cut(by_task: Sequence[float | None]) -> tuple[float | None, ...]:
        return tuple(score for score, kept in zip(by_task, kept_tasks, strict=False) if kept)

    relabelled, first_scores = [], {}
    for task_id in np.flatnonzero(kept_tasks).tolist():
        record = _relabel_scores(records[task_id], classes)
        name = tasks.get(record.name) or record.name
        first_scores[name] = record.class_scores
        curve = (
            p.model_copy(update={"accuracy": cut(p.accuracy), "replay_risk": cut(p.replay_risk)})
            for p in record.curve
        )
        update = {
            "name": name,
            "accuracy": cut(record.accuracy),
            "curve": tuple(curve),
            "retention": _relabel_estimates(record.retention, classes, tasks, first_scores),
        }
        relabelled.append(record.model_copy(update=update))
    return tuple(relabelled)


def _relabel_scores(record: TaskRecord, classes: Names) -> TaskRecord:
    """A merged class takes the mean of its members' scores, weighted by their held-out images."""
    members = defaultdict(list)
    for name in record.class_scores:
        if new := classes.get(name, name):
            members[new].append(name)
    scores, held_out = {}, {}
    share: dict[str, float] = {}
    for new, names in members.items():
        counts = [record.held_out.get(name, 1) for name in names]  # Format 1 kept no counts.
        share |= {name: count / sum(counts) for name, count in zip(names, counts, strict=True)}
        scores[new] = fmean([record.class_scores[n] for n in names], [share[n] for n in names])
        if record.held_out:
            held_out[new] = sum(counts)
    percents: dict[tuple[str, str], float] = defaultdict(float)
    for each in record.confusions:
        label, other = (classes.get(name, name) for name in (each.label, each.mistaken_for))
        if label and other and label != other:
            percents[label, other] += each.percent * share.get(each.label, 1)
    confusions = tuple(
        Confusion(label=label, mistaken_for=other, percent=percent)
        for (label, other), percent in percents.items()
    )
    return record.model_copy(
        update={"class_scores": scores, "held_out": held_out, "confusions": confusions}
    )


def _relabel_estimates(
    estimates: Sequence[Retention],
    classes: Names,
    tasks: Names,
    first_scores: Mapping[str, Mapping[str, float]],
) -> tuple[Retention, ...]:
    """A merged class is taken to have kept as little as the worst of its members."""
    members = defaultdict(list)
    for each in estimates:
        task, label = tasks.get(each.task, each.task), classes.get(each.label, each.label)
        if task is not None and label is not None:
            members[task, label].append(each)
    relabelled = []
    for (task, label), group in members.items():
        worst = min(group, key=lambda each: each.kept_overall)
        first = first_scores[task].get(label)
        score = None if first is None else first * worst.kept_overall
        update = {"task": task, "label": label, "estimated_score": score}
        relabelled.append(worst.model_copy(update=update))
    return tuple(relabelled)
