"""`learn`: add one task to a model, without the data of the others."""

import logging
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_lifelong import config as configuration
from tf_lifelong.api.evaluating import open_tests
from tf_lifelong.api.loading import ModelLike, load
from tf_lifelong.data.curriculum import PlannedTask, plan, read_options
from tf_lifelong.data.labels import normalise
from tf_lifelong.data.readers import Source, SourceLike, open_source
from tf_lifelong.data.task import Task
from tf_lifelong.errors import ForgettingError, LifelongError
from tf_lifelong.evaluation.summary import retention_by_task
from tf_lifelong.store.run import Run

if TYPE_CHECKING:
    import tensorflow as tf

    from tf_lifelong.model.model import Model
    from tf_lifelong.training.session import Session

logger = logging.getLogger(__name__)


def learn(
    model: ModelLike,
    source: SourceLike,
    *,
    name: str | None = None,
    tests: Sequence[SourceLike] = (),
    accept_forgetting: bool = False,
    progress: bool = True,
    strategy: "tf.distribute.Strategy | None" = None,
    **settings: Any,
) -> "Model":
    """Return the next version of a model. Given a run folder, store it there too.

    Args:
        model: A model, or a run whose newest version to extend.
        source: The new task.
        name: The task's name, in place of the source's.
        tests: Test images of earlier tasks, if there are any, to measure real forgetting.
        accept_forgetting: Keep the update even if it seems to have lost an earlier task.
        progress: Whether to show a progress bar.
        strategy: As in `train`.
        settings: Changes to the settings that the model was last trained with.

    Raises:
        ForgettingError: The update kept less of some task than `gate.min_retention`.
    """
    run = Run(Path(model)) if isinstance(model, str | Path) else None
    if run and run.find() == run.root:
        raise LifelongError(f"{run.root} is one version. Give the run folder, which holds models/.")
    previous = load(model)
    config = configuration.amend(previous.config, settings)
    if config.method == "joint" or config.split:
        raise LifelongError("learn adds one task without the old data, so not by joint or split.")
    opened = open_source(source, read_options(config, name))
    reading = config.data.model_dump(include={"skip_bad", "tfds_dir"})
    old = open_tests(previous, tests, reading, strict=True) if tests else []

    from tf_lifelong.api.reporting import write_outputs
    from tf_lifelong.training.session import open_session

    with open_session(config, run, progress, strategy) as session:
        if run and run.versions()[-1] != previous.version:
            raise LifelongError(f"Another process has just added a version to {run.root}.")
        updated = previous
        if planned := _assign(session, previous, opened):
            watched = [*(task for _, task in old), planned.task]
            updated = _update(session, previous, planned, watched, accept_forgetting)
        if session.output:
            write_outputs(session.output, updated)
    return updated


def _assign(session: "Session", previous: "Model", source: Source) -> PlannedTask | None:
    """Return the task to learn, or nothing if this command has already finished once."""
    catalog, last = previous.catalog, previous.records[-1]
    same_name = re.fullmatch(rf"{re.escape(normalise(source.name))}(-\d+)?", last.source)
    known = catalog.tasks, catalog.classes, last.source_fingerprint if same_name else None
    planned_tasks = plan([source], session.config, previous.preprocessing, *known)
    if not planned_tasks:
        logger.warning("These images are the model's last task, %r. Nothing to do.", last.name)
        return None
    return planned_tasks[0]


def _update(
    session: "Session",
    previous: "Model",
    planned: PlannedTask,
    watched: Sequence[Task],
    accept_forgetting: bool,
) -> "Model":
    aside = session.run and session.run.rejected(session.attempt_key(previous, planned))
    if aside and aside.exists():
        updated = load(aside)
    else:
        updated = session.learn_task(previous, planned, watched)

    estimates, least = retention_by_task(updated.records), session.config.gate.min_retention
    lost = ", ".join(
        f"{estimate.kept:.0f}% of {task!r}"
        for task, estimate in estimates.items()
        if estimate.kept < 100 * least
    )
    if not lost or accept_forgetting:
        session.store(updated)
        if session.output and aside and aside.exists():
            shutil.rmtree(aside)
        return updated
    if aside and not aside.exists():
        session.store(updated, aside)
    where = f"It is in {aside}, and models/ is unchanged. " if aside else ""
    raise ForgettingError(
        f"The update kept an estimated {lost}, below the minimum of {least:.0%}. {where}"
        "To accept it anyway, repeat the command with --accept-forgetting."
    )
