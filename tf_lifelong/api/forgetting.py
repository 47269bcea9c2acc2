"""`forget`: remove a class or a task from a model, and if asked from its whole run."""

import logging
from collections.abc import Collection
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tf_lifelong.api.loading import ModelLike
from tf_lifelong.api.reporting import write_outputs
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.data.labels import normalise
from tf_lifelong.errors import LifelongError, some_of
from tf_lifelong.evaluation.retention import Drift
from tf_lifelong.evaluation.review import backbone_temperature
from tf_lifelong.model.editing import relabel, without_pairs
from tf_lifelong.model.model import Model
from tf_lifelong.store import erasure
from tf_lifelong.store.run import Run
from tf_lifelong.training.session import Session, join_workers, open_session

if TYPE_CHECKING:
    import tensorflow as tf

logger = logging.getLogger(__name__)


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
        raise LifelongError(
            "There is nothing to erase from a model in memory. Give its run folder."
        )
    previous = Model.read(run.newest()) if run else model
    assert isinstance(previous, Model)
    kind, name = (
        ("classes", normalise(str(label))) if task is None else ("tasks", normalise(str(task)))
    )

    with open_session(previous.config, run, progress, join_workers(strategy)) as session:
        session.require_newest(previous)
        cards = (
            {v: erasure.read_card(run.model(v)) for v in run.versions()} if run and erase else {}
        )
        names = _former_names(name, kind, cards.values(), previous)
        holders = [v for v, card in cards.items() if not card or names & set(card[kind])]
        updated = previous
        # Only earlier versions hold it after a `forget` without erasing, or after a rollback.
        if name in getattr(previous.catalog, kind) or not any(cards[v] for v in holders):
            updated = _unlearn(session, previous, previous.catalog.matching(task, label))
        if erase:
            gone = (
                {
                    n
                    for card in cards.values()
                    if card and names & set(card[kind])
                    for n in card["classes"]
                }
                if task
                else set()
            )
            names |= (set(previous.catalog.classes) & gone) - set(updated.catalog.classes)
            updated = _without_names(updated, names)
        updated = updated.as_next_version("forget")
        session.store(updated)
        if session.output:
            if erase:
                _erase(session.output, [v for v in cards if v >= min(holders)], names)
            write_outputs(session.output, updated)
    return updated


def _unlearn(session: Session, previous: Model, doomed: np.ndarray) -> Model:
    teacher = without_pairs(previous, doomed)
    model = session.distil(teacher) if teacher.network_parts else teacher
    if model.backbone:
        return model.rescored(temperature=backbone_temperature(model))
    if undrawn := [
        " ".join(teacher.catalog.pair_names(p))
        for p in np.flatnonzero(~teacher.catalog.pair_drawn).tolist()
    ]:
        logger.warning("Too small to draw, so probably lost with it: %s.", some_of(undrawn))
    drift = Drift.between(teacher, model)
    model = model.rescored(statistics=drift.statistics, temperature=drift.temperature(None))
    return model.with_record(retention=drift.estimates())


def _former_names(name: str, kind: str, cards: Collection[dict | None], model: Model) -> set[str]:
    """Return a name, and those that it replaced by renaming and merging."""
    events = [event for card in cards if card for event in card.get("history", ())]
    names = {name}
    for event in sorted(events, key=lambda event: -event["version"]):
        if event.get("result") in names:
            names |= set(event["subject"])
    return names - (set(getattr(model.catalog, kind)) - {name})  # A name may have been used again.


def _without_names(model: Model, names: Collection[str]) -> Model:
    """Return a model whose history, and whose tasks' names, do not give the names away."""
    tasks = model.catalog.tasks
    neutral = (name for number in count(1) if (name := f"task-{number}") not in tasks)
    # A number, such as a digit's class, gives nothing away as a part of another name.
    words = [name for name in names if not name.isdecimal()]
    model = relabel(
        model, {}, {task: next(neutral) for task in tasks if erasure.mentions(task, words)}
    )
    records = tuple(
        record.model_copy(update={"source": record.name})
        if erasure.mentions(record.source, words)
        else record
        for record in model.records
    )
    history = tuple(
        event.model_copy(update={"subject": (), "result": None})
        if event.action != "rollback"
        and any(
            text in names or erasure.mentions(text, words)
            for text in (*event.subject, event.result or "")
        )
        else event
        for event in model.history
    )
    return replace(model, records=records, history=history)


def _erase(run: Run, versions: list[int], names: Collection[str]) -> None:
    try:
        deleted, left = erasure.erase(run, versions, names)
    except OSError as error:
        raise LifelongError(
            f"It is forgotten, but erasing failed: {error}. Mend that, and repeat the command."
        ) from error
    logger.info(
        "Deleted versions %s, the checkpoints and the logs.", some_of(list(map(str, versions)))
    )
    if deleted:
        logger.info("Deleted, since they named it: %s.", some_of(list(map(str, deleted))))
    if left:
        logger.warning(
            "Check these yourself, since pictures can show it unnamed: %s.",
            some_of(list(map(str, left))),
        )
