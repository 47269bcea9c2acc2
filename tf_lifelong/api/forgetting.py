"""`forget`: remove a class or a task from a model, and if asked from its whole run."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_lifelong import config as configuration
from tf_lifelong.api.loading import ModelLike, load
from tf_lifelong.api.reporting import write_outputs
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.data.labels import normalise
from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.errors import LifelongError, some_of, suggest
from tf_lifelong.evaluation.drift import Drift
from tf_lifelong.evaluation.review import backbone_temperature
from tf_lifelong.model.editing import relabel, without_pairs
from tf_lifelong.model.model import Model
from tf_lifelong.model.records import Event
from tf_lifelong.store.erasure import Erasure, holds_name, mentions, read_card
from tf_lifelong.store.files import printable, write_text
from tf_lifelong.store.run import Run
from tf_lifelong.training.session import Session, join_workers, open_session

if TYPE_CHECKING:
    import tensorflow as tf

logger = logging.getLogger(__name__)

_CLASS, _TASK = "class", "task"
Card = dict[str, Any]
Lineage = dict[int, set[str]]
"""What each version called one class or task. Before a merge, a class has several names."""


@process_left_alone()
def forget(
    model: ModelLike,
    *,
    label: str | None = None,
    task: str | None = None,
    erase: bool = False,
    progress: bool = True,
    strategy: "tf.distribute.Strategy | None" = None,
) -> Model:
    """Return the next version, without a class or a task. Given a run folder, store it there too.

    Class statistics lose it exactly. Networks are replaced by new ones, which learn only from the
    generated images of what remains.

    Args:
        model: A model, or a run whose newest version to change.
        label: The class to forget, in every task that had it.
        task: The task to forget. Its classes stay if other tasks had them too.
        erase: Also delete the run's earlier versions that hold it, and its checkpoints, logs,
            reports and exports. It may be something that only earlier versions hold.
        progress, strategy: As in `train`.
    """
    if (label is None) == (task is None):
        raise LifelongError("Name either a class or a task to forget.")
    run = None if isinstance(model, Model) else Run(Path(model))
    if erase and not run:
        raise LifelongError("A model in memory has nothing to erase. Give its run folder.")
    previous = load(run.newest() if run else model)

    with open_session(previous.config, run, progress, join_workers(strategy)) as session:
        session.require_newest(previous)
        if run and erase:
            kind, name = (_CLASS, label) if task is None else (_TASK, task)
            return _forget_and_erase(session, run, previous, kind, normalise(str(name)))
        updated = _unlearn(session, previous, previous.catalog.matching(task, label))
        updated = updated.as_next_version("forget")
        session.store(updated)
        if session.output:
            write_outputs(session.output, updated)
        return updated


def _unlearn(session: Session, previous: Model, doomed: np.ndarray) -> Model:
    """Return a model without some pairs, and calibrated again."""
    teacher = without_pairs(previous, doomed)
    if teacher.backbone:
        model = session.distil(teacher) if teacher.network_parts else teacher
        return model.rescored(temperature=backbone_temperature(model))

    catalog = teacher.catalog
    if not catalog.pair_drawn.any():
        raise LifelongError(
            "All else that the model knows had too few images to be drawn, so new networks would "
            "have nothing to learn from. Train a new model instead."
        )
    undrawn = [catalog.pair_names(pair) for pair in np.flatnonzero(~catalog.pair_drawn).tolist()]
    if undrawn:
        logger.warning(
            "The new networks cannot learn what is not drawn. Give these images again: %s.",
            some_of([f"{label} in {task}" if label else task for task, label in undrawn]),
        )
    model = session.distil(teacher)
    drift = Drift.between(teacher, model)
    # Drift is measured on generated images, so it says nothing of a class that has none.
    lost = {"kept": 0.0, "kept_overall": 0.0, "estimated_score": 0.0}
    estimates = tuple(
        each.model_copy(update=lost) if (each.task, each.label) in undrawn else each
        for each in drift.estimates()
    )
    model = model.rescored(statistics=drift.statistics, temperature=drift.temperature(None))
    return model.with_record(retention=estimates)


def _forget_and_erase(session: Session, run: Run, previous: Model, kind: str, name: str) -> Model:
    past, unfinished = _Past(run, previous), Erasure.unfinished(run)
    # Only earlier versions hold it after a plain `forget`, a rollback or an interruption.
    is_current = name in past.names_in(previous.version, kind)
    if not is_current and name not in unfinished.names:
        past.require_gone(kind, name)
    updated = previous
    if is_current:
        doomed = previous.catalog.matching(*((name, None) if kind == _TASK else (None, name)))
        updated = _unlearn(session, previous, doomed)

    if kind == _CLASS:
        tasks, classes = set(), past.aliases(_CLASS, name)
    else:
        tasks = past.aliases(_TASK, name)
        classes = past.classes_only_of(tasks, updated.catalog.classes)
    # A name that another class or task has taken since is that one's now.
    tasks -= set(updated.catalog.tasks)
    classes = (classes | (set(unfinished.names) - tasks)) - set(updated.catalog.classes)
    updated = _without_names(updated, classes, tasks).as_next_version("forget")
    session.store(updated)

    if session.output:
        names = sorted(classes | tasks)
        versions = {*past.versions_to_delete(kind, name, names), *unfinished.versions}
        _erase(run, updated, Erasure(names, sorted(versions)))
    return updated


def _without_names(model: Model, classes: Collection[str], tasks: Collection[str]) -> Model:
    """Return a model whose history and records do not give away some classes and tasks.

    A task that is named after one of the classes gets a number for a name.
    """
    taken = {*model.catalog.tasks, *tasks}
    numbered = (name for number in count(1) if (name := f"task-{number}") not in taken)
    renamed = {task: next(numbered) for task in model.catalog.tasks if mentions(task, classes)}
    for new in renamed.values():
        logger.info("A task was named after it, and is now called %r.", new)
    model = relabel(model, {}, renamed)
    current = {*model.catalog.classes, *model.catalog.tasks}

    def is_telling(text: str | None) -> bool:
        return bool(text and text not in current and holds_name(text, {*classes, *tasks}))

    records = tuple(
        record.model_copy(update={"source": record.name}) if is_telling(record.source) else record
        for record in model.records
    )
    history = tuple(
        event.model_copy(update={"subject": (), "result": None})
        if event.action != "rollback" and any(map(is_telling, (*event.subject, event.result)))
        else event
        for event in model.history
    )
    return replace(model, records=records, history=history)


def _erase(run: Run, model: Model, erasure: Erasure) -> None:
    def listed(paths: list[Path]) -> str:
        return some_of([printable(str(path.relative_to(run.root))) for path in paths])

    existing = [str(version) for version in erasure.versions if version in run.versions()]
    try:
        deleted, left = erasure.carry_out(run)
        write_text(run.config, configuration.dump(model.config))
        write_outputs(run, model)
        erasure.finish(run)
    except (OSError, LifelongError) as error:
        raise LifelongError(
            f"It is forgotten, but not yet erased. Mend this, and repeat the command: {error}"
        ) from error
    logger.info("Deleted the checkpoints, the logs, and these versions: %s.", some_of(existing))
    if deleted:
        logger.info("Deleted these outputs too: %s.", listed(deleted))
    if left:
        logger.warning(
            "These files may name or show it. They were kept, because they may be your own: %s.",
            listed(left),
        )


class _Past:
    """What a run's versions called their classes and tasks, on rolled-back branches too."""

    def __init__(self, run: Run, newest: Model) -> None:
        self._newest = newest.version
        self._cards = {version: read_card(run.model(version)) for version in run.versions()}
        self._rejected = list(filter(None, map(read_card, run.root.glob("rejected/*"))))
        # An interrupted erasure has blanked events in the newest history, which older ones keep.
        self._events = {event.version: event for event in newest.history}
        for card in filter(None, self._cards.values()):
            self._events |= {event.version: event for event in _history(card) if event.subject}

    def require_gone(self, kind: str, name: str) -> None:
        """Raise unless the run once had something of this name, and the model has it no more."""
        heirs = [lineage[self._newest] for lineage in self._bearers(kind, name)]
        if heirs and all(heirs):
            raise LifelongError(
                f"The model still knows the {kind} {name!r}, as "
                f"{some_of(sorted(map(repr, heirs[0])))}. Forget it by the name that it has now."
            )
        if not heirs and not any(name in _names(card, kind) for card in self._rejected):
            advice = suggest(name, sorted(self.names_in(self._newest, kind)))
            raise LifelongError(f"No version of the run has a {kind} {name!r}. {advice}")

    def names_in(self, version: int, kind: str) -> set[str]:
        """Return the classes or the tasks of a version; none if it is gone or damaged."""
        return _names(self._cards.get(version), kind)

    def aliases(self, kind: str, name: str) -> set[str]:
        """Return every name that a class or a task has had, and those that it was merged under."""
        return {name}.union(*(names for _, names in self._occurrences(kind, name)))

    def classes_only_of(self, tasks: Collection[str], kept: Collection[str]) -> set[str]:
        """Return every name of the classes that some tasks had, but for the `kept` classes."""
        had = {
            printable(card["classes"][class_id])
            for card in filter(None, [*self._cards.values(), *self._rejected])
            for task_id, class_id, *_ in card["pairs"]
            if class_id != UNLABELLED and printable(card["tasks"][task_id]) in tasks
        }
        gone = had - set(kept)
        for name in had:
            for lineage in self._bearers(_CLASS, name):
                if lineage[self._newest].isdisjoint(kept):
                    gone.update(*lineage.values())
        return gone

    def versions_to_delete(self, kind: str, name: str, names: Collection[str]) -> list[int]:
        """Return the numbers from the first version that knew it or has one of `names`, and those
        of damaged versions. The later ones all go, because each one's history may name it."""
        first = [version for version, _ in self._occurrences(kind, name)]
        for version, card in self._cards.items():
            if card and any(holds_name(text, names) for text in _task_texts(card)):
                first.append(version)
            if not self.names_in(version, _CLASS).isdisjoint(names):
                first.append(version)
        damaged = [version for version, card in self._cards.items() if not card]
        return [*damaged, *range(min(first, default=self._newest), self._newest + 1)]

    def _occurrences(self, kind: str, name: str) -> Iterator[tuple[int, set[str]]]:
        """Yield each version that had it, and its names there.

        Something else that once bore the name, and lives on under another, does not count.
        """
        for lineage in self._bearers(kind, name):
            if name in lineage[self._newest] or not lineage[self._newest]:
                yield from ((version, names) for version, names in lineage.items() if names)

    def _bearers(self, kind: str, name: str) -> list[Lineage]:
        """Return the lineage of each class or task that has had a name, the newest first."""
        lineages: list[Lineage] = []
        for version in range(self._newest, 0, -1):
            # The history tells of versions whose cards an earlier erasure has deleted.
            given, replaced = self._change(version, kind)[1], self._change(version + 1, kind)[0]
            has_it = name in self.names_in(version, kind) | given | replaced
            if has_it and not any(name in lineage[version] for lineage in lineages):
                lineages.append(self._lineage(kind, name, version))
        return lineages

    def _lineage(self, kind: str, name: str, start: int) -> Lineage:
        """Follow a name of one version back to its origins, and from those down every branch."""
        names: Lineage = defaultdict(set, {start: {name}})
        for version in range(start, 1, -1):
            (old, new), parent = self._change(version, kind), self._parent(version)
            earlier = (names[version] - new) | old if names[version] & new else names[version]
            names[parent] |= self._present(earlier, parent, kind)
        for version in range(2, self._newest + 1):
            (old, new), earlier = self._change(version, kind), names[self._parent(version)]
            later = (earlier - old) | new if earlier & old else earlier
            names[version] |= self._present(later, version, kind)
        return names

    def _parent(self, version: int) -> int:
        """Return the version that another was made from."""
        event = self._events.get(version)
        return int(event.subject[0]) if event and event.action == "rollback" else version - 1

    def _change(self, version: int, kind: str) -> tuple[set[str], set[str]]:
        """Return the names of one kind that a version replaced, and the name that it gave them."""
        event = self._events.get(version)
        if not event or not event.result or (event.action == "merge" and kind == _TASK):
            return set(), set()
        old, new = set(event.subject), {event.result}
        # The history does not say whether a class or a task was renamed, but the cards do.
        before, after = self._present(old, version - 1, kind), self._present(new, version, kind)
        return (old, new) if before and after else (set(), set())

    def _present(self, names: set[str], version: int, kind: str) -> set[str]:
        """Return those of some names that a version had; all of them, if that cannot be known."""
        return names & self.names_in(version, kind) if self._cards.get(version) else names


def _names(card: Card | None, kind: str) -> set[str]:
    return set(map(printable, card["classes" if kind == _CLASS else "tasks"])) if card else set()


def _history(card: Card) -> list[Event]:
    return [Event.model_validate(event) for event in card.get("history", ())]


def _task_texts(card: Card) -> list[str]:
    """Return a version's tasks, the sources that they came from, and the names in its history."""
    events = (event for event in _history(card) if event.action != "rollback")
    return [
        *_names(card, _TASK),
        *(record.get("source", "") for record in card["records"]),
        *(name for event in events for name in (*event.subject, event.result or "")),
    ]
