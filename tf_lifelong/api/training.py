"""`train`: learn a stream of tasks from scratch."""

import logging
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_lifelong import config as configuration
from tf_lifelong.config import Config
from tf_lifelong.data.curriculum import PlannedTask, plan, read_options
from tf_lifelong.data.readers import Source, SourceLike, choose_shape, open_source
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing
from tf_lifelong.store.files import write_text
from tf_lifelong.store.run import Run

if TYPE_CHECKING:
    import tensorflow as tf

    from tf_lifelong.model.model import Model

logger = logging.getLogger(__name__)


def train(
    *sources: SourceLike,
    out: str | Path | None = None,
    config: str | Path | Config | None = None,
    names: Sequence[str] = (),
    progress: bool = True,
    strategy: "tf.distribute.Strategy | None" = None,
    **settings: Any,
) -> "Model":
    """Learn the sources one after another, and return the last version of the model.

    Args:
        sources: The tasks. By default those of `config`, or else the two bundled samples.
        out: The run folder. The same call resumes there if it was interrupted. Without one,
            nothing is written.
        config: A YAML file of settings.
        names: The tasks' names, for sources in memory.
        progress: Whether to show a progress bar.
        strategy: By default, one over this machine's devices or the workers in TF_CONFIG.
        settings: Any setting, as in `preset="fast"` or `training={"epochs": 2}`.
    """
    layers = configuration.as_layer(config), settings
    resolved = configuration.resolve(*layers)
    run = None if out is None else Run(Path(out))
    if run:
        run.require_ours()
    resolved, opened = _open(resolved, sources, names)
    assert resolved.shape is not None
    planned_tasks = plan(opened, resolved, Preprocessing(resolved.shape, resolved.data.background))
    del opened
    if not any(planned.task.class_names for planned in planned_tasks):
        found = {"tasks": resolved.tasks, "shape": resolved.shape, "labels": "none"}
        resolved = configuration.resolve(*layers, found)
    if resolved.method == "joint":
        logger.warning("joint is an upper bound: it keeps the old data and trains on all of it.")

    from tf_lifelong.api.reporting import write_outputs
    from tf_lifelong.model.model import Model
    from tf_lifelong.training.session import open_session

    with open_session(resolved, run, progress, strategy) as session:
        model = Model.untrained(session.config, planned_tasks[0].preprocessing)
        if run and run.versions():
            model = Model.read(run.find(min(run.versions()[-1], len(planned_tasks))))
            _require_same_run(run, model, session.config, planned_tasks)
            if run.versions()[-1] > len(planned_tasks):
                return model
        if session.output:
            write_text(session.output.config, configuration.dump(resolved))
        watched = []
        while planned_tasks:
            planned = planned_tasks.pop(0)
            watched.append(planned.task.without_training())
            if len(watched) > model.version:
                model = session.learn_task(model, planned, watched)
                session.store(model)
        if session.output:
            write_outputs(session.output, model)
    return model


def _open(
    config: Config, sources: Sequence[SourceLike], names: Sequence[str]
) -> tuple[Config, list[Source]]:
    """Open the sources, and note them and the model's shape in the settings."""
    sources = sources or config.tasks
    if not sources:
        raise LifelongError("There are no tasks to learn.")
    if names and len(names) != len(sources):
        raise LifelongError(f"Got {len(names)} names for {len(sources)} sources.")
    opened = [
        open_source(source, read_options(config, name))
        for source, name in zip_longest(sources, names)
    ]
    nameable = not names and all(isinstance(source, str | Path) for source in sources)
    tasks = tuple(map(str, sources)) if nameable else ()
    shape = config.shape or choose_shape(opened)
    return config.model_copy(update={"tasks": tasks, "shape": shape}), opened


def _require_same_run(
    run: Run, stored: "Model", config: Config, planned_tasks: Sequence[PlannedTask]
) -> None:
    learned = [(record.name, record.fingerprint) for record in stored.records]
    planned = [(each.task.name, each.fingerprint) for each in planned_tasks[: len(learned)]]
    if learned != planned or stored.config.weight_settings() != config.weight_settings():
        raise LifelongError(
            f"{run.root} holds a run with other {'data' if learned != planned else 'settings'}. "
            "Choose another folder, or add a task to this one with `learn`."
        )
    logger.info("%s already holds %d of the tasks.", run.root, stored.version)
