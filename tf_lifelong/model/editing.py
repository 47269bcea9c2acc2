"""Correcting a model: renaming, merging and removing. Nothing here trains or needs TensorFlow."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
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
from tf_lifelong.model.records import Retention, TaskRecord
from tf_lifelong.model.serialisation import TABLES
from tf_lifelong.model.tables import REMOVED

Names = Mapping[str, str | None]
"""The new name for each old one that changes; `None` for one that goes."""


def rename_class(model: Model, old: str, new: str) -> Model:
    """Return the next version, in which a class has another name."""
    classes = model.catalog.classes
    old = classes[position("class", old, classes)]
    new = _new_name(new, "class", [name for name in classes if name != old] + [old] * (old == new))
    return relabel(model, {old: new}, {}).as_next_version("rename", old, result=new)


def rename_task(model: Model, old: str, new: str) -> Model:
    """Return the next version, in which a task has another name."""
    tasks = model.catalog.tasks
    old, new = tasks[position("task", old, tasks)], _new_name(new, "task", tasks)
    return relabel(model, {}, {old: new}).as_next_version("rename", old, result=new)


def merge_classes(model: Model, names: Sequence[str], into: str) -> Model:
    """Return the next version, in which some classes are one. `into` may be a further one."""
    classes, into = model.catalog.classes, normalise(str(into))
    given = [classes[position("class", name, classes)] for name in names]
    members = list(dict.fromkeys([*given, *[into] * (into in classes)]))
    if len(members) < 2:
        raise LifelongError("Merging needs two different classes. To rename one, use `rename`.")
    into = _new_name(into, "class", [name for name in classes if name not in members])
    merged = relabel(model, dict.fromkeys(members, into), {})
    return _outdated(merged).as_next_version("merge", *members, result=into)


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
    # A hash of the whole task would make `learn` skip its images, as if it still had them all.
    records = tuple(
        record.model_copy(update={"fingerprint": "", "source_fingerprint": ""})
        if task_id in catalog.pair_tasks[doomed]
        else record
        for task_id, record in enumerate(model.records)
    )
    return _outdated(relabel(replace(model, records=records), classes, tasks, doomed))


def relabel(model: Model, classes: Names, tasks: Names, doomed: np.ndarray | None = None) -> Model:
    """Return a model whose classes and tasks have new names. Those of one name become one."""
    old = model.catalog
    class_names, class_ids = _renumber(old.classes, classes)
    task_names, task_ids = _renumber(old.tasks, tasks)
    index: dict[tuple[int, int], int] = {}
    new_pairs = np.full(len(old.pairs), REMOVED)
    for number, (task_id, class_id, *_) in enumerate(old.pairs):
        if doomed is None or not doomed[number]:
            new_pairs[number] = index.setdefault(
                (int(task_ids[task_id]), int(class_ids[class_id])), len(index)
            )
    images, drawn = old.pair_images, old.pair_drawn
    pairs = tuple(
        Pair(*ids, int(images[new_pairs == i].sum()), bool(drawn[new_pairs == i].any()))
        for ids, i in index.items()
    )
    slots = class_ids[list(old.slots)]
    catalog = Catalog(task_names, class_names, pairs, tuple(slots[slots != REMOVED].tolist()))

    tables: dict[str, Any] = {
        name: (table.renumbered(new_pairs) or None) if (table := getattr(model, name)) else table
        for name in TABLES
    }
    if model.prior:
        tables["prior"] = _regroup(model.prior, old, new_pairs, slots != REMOVED)
    rows = {"classes": slots != REMOVED, "tasks": task_ids[:-1] != REMOVED}
    return replace(
        model,
        catalog=catalog,
        weights={name: _cut_rows(name, array, rows) for name, array in model.weights.items()},
        records=_relabel_records(model.records, classes, tasks, rows["tasks"]),
        **tables,
    )


def _new_name(name: str, kind: str, taken: Sequence[str]) -> str:
    name = normalise(str(name))
    if not name.strip() or not name.isprintable():
        raise LifelongError(f"A name must be printable and not empty; got {name!r}.")
    if name in taken:
        advice = " To make them one class, use `merge`." if kind == "class" else ""
        raise LifelongError(f"The model already has a {kind} {name!r}.{advice}")
    if kind == "class":
        match_names(taken, [name])
    return name


def _renumber(names: Sequence[str], changes: Names) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the new names, and each old name's new id. A last entry is for `UNLABELLED`."""
    changed = [changes.get(name, name) for name in names]
    ids = {name: i for i, name in enumerate(dict.fromkeys(filter(None, changed)))}
    return tuple(ids), np.array([*(ids.get(name or "", REMOVED) for name in changed), UNLABELLED])


def _regroup(prior: Prior, old: Catalog, new_pairs: np.ndarray, kept_slots: np.ndarray) -> Prior:
    """Join the mixtures of merged pairs by their images, without those that are not drawn."""
    share = old.pair_images * np.where(old.pair_drawn, 1, 0)
    totals = np.bincount(new_pairs + 1, share)[new_pairs + 1]
    share = np.where(
        totals > 0, share / totals.clip(min=1), 1 / np.bincount(new_pairs + 1)[new_pairs + 1]
    )
    slots = np.append(np.cumsum(kept_slots) - 1, UNLABELLED).astype(np.int32)
    weight = (prior.weight * share[prior.pair]).astype(np.float32)
    prior = (
        replace(prior, weight=weight, slot=slots[prior.slot])
        .select(weight > 0)
        .renumbered(new_pairs)
    )
    return prior.select(np.argsort(prior.pair, kind="stable"))


def _cut_rows(name: str, array: np.ndarray, rows: Mapping[str, np.ndarray]) -> np.ndarray:
    layer = name.split("/")[-2]
    return array[rows[layer]] if layer in rows and len(array) else array


def _outdated(model: Model) -> Model:
    return model.with_record(outdated=True)


def _relabel_records(
    records: Sequence[TaskRecord], classes: Names, tasks: Names, kept_tasks: np.ndarray
) -> tuple[TaskRecord, ...]:
    def cut(scores: Sequence[float | None]) -> tuple[float | None, ...]:
        return tuple(score for score, kept in zip(scores, kept_tasks, strict=False) if kept)

    kept = [record for record, is_kept in zip(records, kept_tasks, strict=True) if is_kept]
    # The newest estimates describe the model, even if the task that they followed goes.
    kept[-1] = kept[-1].model_copy(update={"retention": records[-1].retention})
    return tuple(
        record.model_copy(
            update={
                "name": tasks.get(record.name, record.name),
                "accuracy": cut(record.accuracy),
                "curve": tuple(
                    p.model_copy(
                        update={"accuracy": cut(p.accuracy), "replay_risk": cut(p.replay_risk)}
                    )
                    for p in record.curve
                ),
                "class_scores": _relabel_scores(record.class_scores, classes, fmean),
                "held_out": _relabel_scores(record.held_out, classes, sum),
                "confusions": tuple(
                    c.model_copy(update={"label": label, "mistaken_for": other})
                    for c in record.confusions
                    if (label := classes.get(c.label, c.label))
                    and (other := classes.get(c.mistaken_for, c.mistaken_for)) not in (None, label)
                ),
                "retention": _relabel_estimates(record.retention, classes, tasks),
            }
        )
        for record in kept
    )


def _relabel_scores(
    scores: Mapping[str, Any], classes: Names, combine: Callable[..., Any]
) -> dict[str, Any]:
    groups = defaultdict(list)
    for name, score in scores.items():
        groups[classes.get(name, name)].append(score)
    return {name: combine(members) for name, members in groups.items() if name is not None}


def _relabel_estimates(
    estimates: Sequence[Retention], classes: Names, tasks: Names
) -> tuple[Retention, ...]:
    """A merged class takes the lowest of its members' estimates, which merging can only raise."""
    lowest = {}
    for estimate in sorted(estimates, key=lambda e: -e.kept_overall) if classes else estimates:
        task, label = (
            tasks.get(estimate.task, estimate.task),
            classes.get(estimate.label, estimate.label),
        )
        if task is not None and label is not None:
            lowest[task, label] = estimate.model_copy(update={"task": task, "label": label})
    return tuple(lowest.values())
