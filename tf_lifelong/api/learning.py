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
from tf_lifelong.api.reporting import write_outputs
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.data.curriculum import PlannedTask, plan, read_options
from tf_lifelong.data.labels import normalise
from tf_lifelong.data.readers import Source, SourceLike, open_source
from tf_lifelong.data.task import Task
from tf_lifelong.errors import ForgettingError, LifelongError, some_of
from tf_lifelong.evaluation.gates import forgotten, require_sound_labels
from tf_lifelong.model.model import Model
from tf_lifelong.store.run import Run
from tf_lifelong.training.session import Session, join_workers, open_session

if TYPE_CHECKING:
    import tensorflow as tf

logger = logging.getLogger(__name__)


@process_left_alone()
def learn(
    model: ModelLike,
    source: SourceLike,
    *,
    name: str | None = None,
    tests: Sequence[SourceLike] = (),
    accept_forgetting: bool = False,
    accept_labels: bool = False,
    progress: bool = True,
    strategy: "tf.distribute.Strategy | None" = None,
    **settings: Any,
) -> Model:
    """Return the next version of a model. Given a run folder, store it there too.

    Args:
        model: A model, or a run whose newest version to extend.
        source: The new task.
        name: The task's name, in place of the source's.
        tests: Test images of earlier tasks, if there are any, to measure real forgetting.
        accept_forgetting: Keep the update even if it seems to have lost an earlier task.
        accept_labels: Learn it even if its labels contradict what the model knows.
        progress: Whether to show a progress bar.
        strategy: As in `train`.
        settings: Changes to the settings that the model was last trained with.

    Raises:
        ForgettingError: The update left some class less than `gate.min_retention` of its recall.
        LabelError: Labels seem swapped, or a new class is a known one under another name.
    """
    run = Run(Path(model)) if isinstance(model, str | Path) else None
    previous = load(run.newest() if run else model)
    config = configuration.amend(previous.config, settings)
    if config.joint or config.split:
        raise LifelongError("learn adds one task without the old data, so not by joint or split.")
    strategy = join_workers(strategy)
    opened = open_source(source, read_options(config, name))
    reading = config.data.model_dump(include={"skip_bad", "tfds_dir"})
    old = open_tests(previous, tests, reading, strict=True) if tests else []

    with open_session(config, run, progress, strategy) as session:
        session.require_newest(previous)
        updated = previous
        if planned := _plan_task(session, previous, opened):
            if not accept_labels:
                require_sound_labels(previous, planned.task)
            watched = [*(task for _, task in old), planned.task]
            updated = _update(session, previous, planned, watched, accept_forgetting)
        if session.output:
            write_outputs(session.output, updated)
    return updated


def _plan_task(session: Session, previous: Model, source: Source) -> PlannedTask | None:
    """Return the task to learn, or nothing if this command has already finished once."""
    catalog, last = previous.catalog, previous.records[-1]
    same_name = re.fullmatch(rf"{re.escape(normalise(source.name))}(-\d+)?", last.source)
    known = catalog.tasks, catalog.classes, last.source_fingerprint if same_name else None
    planned_tasks = plan(
        [source],
        session.config,
        previous.preprocessing,
        *known,
        previous.learning_extractor(session.progress),
    )
    if not planned_tasks:
        logger.warning("These images are the model's last task, %r. Nothing to do.", last.name)
        return None
    return planned_tasks[0]


def _update(
    session: Session,
    previous: Model,
    planned: PlannedTask,
    watched: Sequence[Task],
    accept_forgetting: bool,
) -> Model:
    aside = session.run and session.run.rejected(session.attempt_key(previous, planned))
    if aside and aside.exists():
        updated = load(aside)
    else:
        updated = session.learn_task(previous, planned, watched)

    least = session.config.gate.min_retention
    lost = forgotten(updated, least)
    if not lost or accept_forgetting:
        session.store(updated)
        if session.output and aside and aside.exists():
            shutil.rmtree(aside)
        return updated
    if aside and not aside.exists():
        session.store(updated, aside)
    where = f"It is in {aside}, and models/ is unchanged. " if aside else ""
    raise ForgettingError(
        f"The update would leave an estimated {some_of(lost)}, below the minimum of {least:.0%}. "
        f"{where}To accept it anyway, repeat the command with --accept-forgetting."
    )
