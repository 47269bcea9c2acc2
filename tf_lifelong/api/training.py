"""`train`: learn a stream of tasks from scratch."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_lifelong import config as configuration
from tf_lifelong.api.reporting import write_outputs
from tf_lifelong.backbones.backbone import Backbone
from tf_lifelong.config import Config
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.data.curriculum import PlannedTask, plan, read_options
from tf_lifelong.data.readers import Source, SourceLike, choose_shape, open_source
from tf_lifelong.data.task import Task
from tf_lifelong.errors import LifelongError, some_of
from tf_lifelong.evaluation.gates import require_sound_labels
from tf_lifelong.images import Preprocessing
from tf_lifelong.model.model import Model, Suspect
from tf_lifelong.store.files import write_text
from tf_lifelong.store.run import Run
from tf_lifelong.training.checkpoint import holds_format_1
from tf_lifelong.training.choice import choose_backbone, frozen_weights
from tf_lifelong.training.session import Session, join_workers, open_session

if TYPE_CHECKING:
    import tensorflow as tf

logger = logging.getLogger(__name__)


@process_left_alone()
def train(
    *sources: SourceLike,
    out: str | Path | None = None,
    config: str | Path | Config | None = None,
    names: Sequence[str] = (),
    accept_labels: bool = False,
    progress: bool = True,
    strategy: "tf.distribute.Strategy | None" = None,
    **settings: Any,
) -> Model:
    """Learn the sources one after another, and return the last version of the model.

    Args:
        sources: The tasks. By default those of `config`, or else the two bundled samples.
        out: The run folder. The same call resumes there if it was interrupted. Without one,
            nothing is written.
        config: A YAML file of settings.
        names: The tasks' names, for sources in memory.
        accept_labels: Learn a later source even if its labels contradict the earlier ones.
        progress: Whether to show a progress bar.
        strategy: By default, one over this machine's devices or the workers in TF_CONFIG.
        settings: Any setting, as in `preset="fast"` or `training={"epochs": 2}`.
    """
    layers = [configuration.as_layer(config), settings]
    if config is not None and not layers[0] and not sources and "tasks" not in settings:
        raise LifelongError(f"{config} is empty, and no task is given. Name one with --task.")
    resolved = configuration.resolve(*layers)
    run = None if out is None else Run(Path(out))
    if run:
        run.require_ours()
    strategy = join_workers(strategy)
    resolved, opened = _open(resolved, sources, names)
    stored = Model.read(run.newest()) if run and run.versions() else None
    if stored:  # A run that release 0.1.0 began has no filter bank, whatever its preset says now.
        layers.insert(0, {"model.filters": stored.config.model.filters})
    backbone, chosen = _backbone(resolved, opened, run, stored), resolved.backbone
    if chosen == "auto":
        chosen = backbone.record.name if backbone else "none"
    found: dict[str, Any] = {"tasks": resolved.tasks, "shape": resolved.shape, "backbone": chosen}
    if resolved.photo.enabled is None:
        found["photo.enabled"] = _draws_photos(resolved, backbone, stored)
    resolved = configuration.resolve(*layers, found)
    frozen = {} if stored else frozen_weights(resolved)
    assert resolved.shape is not None
    preprocessing = Preprocessing(
        backbone.shape if backbone else resolved.shape, resolved.data.background
    )
    extractor = Model.untrained(resolved, preprocessing, backbone).learning_extractor(progress)
    planned_tasks = plan(opened, resolved, preprocessing, extractor=extractor)
    del opened
    if not any(planned.task.class_names for planned in planned_tasks):
        resolved = configuration.resolve(*layers, found, {"labels": "none"})
    if resolved.joint:
        logger.warning("joint is an upper bound: it keeps the old data and trains on all of it.")

    with open_session(resolved, run, progress, strategy) as session:
        model = Model.untrained(session.config, planned_tasks[0].preprocessing, backbone)
        model = replace(model, weights=frozen)
        if run and run.versions():
            model = _continued(run, session.config, backbone, planned_tasks)
            if model.version < run.versions()[-1] or len(model.records) > len(planned_tasks):
                return model
        if session.output:
            write_text(session.output.config, configuration.dump(resolved))
        model = _learn_in_turn(session, model, planned_tasks, accept_labels)
        if session.output:
            write_outputs(session.output, model)
    return model


def _learn_in_turn(
    session: Session, model: Model, planned_tasks: list[PlannedTask], accept_labels: bool
) -> Model:
    """Learn the tasks that the model lacks, letting go of each one's training images after it."""
    watched: list[Task] = []
    suspects: list[Suspect] = []
    while planned_tasks:
        planned = planned_tasks.pop(0)
        watched.append(planned.task.without_training())
        if len(watched) > len(model.records):
            # The pieces of one source were labelled together.
            if not accept_labels and model.records and model.records[-1].source != planned.source:
                require_sound_labels(model, planned.task)
            model = session.learn_task(model, planned, watched)
            session.store(model)
            suspects += model.suspects
    return model.rescored(suspects=tuple(suspects))


def _backbone(
    config: Config, sources: Sequence[Source], run: Run | None, stored: Model | None
) -> Backbone | None:
    """Return the backbone to train on. A run that has begun keeps its own, and fetches nothing."""
    if stored and config.anonymous().backbone in ("auto", stored.config.backbone):
        return stored.backbone
    if run and config.backbone == "auto" and config.generator and holds_format_1(run.checkpoint):
        return None
    return choose_backbone(config, sources)


def _draws_photos(config: Config, backbone: Backbone | None, stored: Model | None) -> bool:
    """Whoever gives a backbone as a folder may have no network, which the photo critic needs."""
    if stored:
        return bool(stored.config.photo.enabled)
    return config.generator and backbone is not None and backbone.record.revision is not None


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


def _continued(
    run: Run, config: Config, backbone: Backbone | None, planned_tasks: Sequence[PlannedTask]
) -> Model:
    """Return the stored version to go on from, or raise if the run is another."""
    stored = Model.read(run.newest())
    if len(stored.records) > len(planned_tasks):
        last_planned = stored.records[len(planned_tasks) - 1].version
        stored = Model.read(run.model(last_planned)) if last_planned in run.versions() else stored
    learned = [(record.name, record.fingerprint) for record in stored.records[: len(planned_tasks)]]
    planned = [(each.task.name, each.fingerprint) for each in planned_tasks[: len(learned)]]
    kinds = [
        (b and b.record.fingerprint, c.generator, c.model.filters, c.weight_settings())
        for b, c in ((backbone, config), (stored.backbone, stored.config))
    ]
    if learned != planned or kinds[0] != kinds[1]:
        raise LifelongError(_explain_other_run(run, stored, kinds[0] == kinds[1]))
    logger.info("%s already holds %d of the tasks.", run.root, len(learned))
    return stored


def _explain_other_run(run: Run, stored: Model, same_settings: bool) -> str:
    text = f"{run.root} holds a run with other {'data' if same_settings else 'settings'}. "
    if same_settings and stored.scorer.tasks_without_statistics.any():
        text += (
            "Release 0.1.0 began it, and held out other images of a source that has no test part. "
        )
    add = f"delete {run.checkpoint} and add" if holds_format_1(run.checkpoint) else "add"
    text += f"It has learned {some_of(stored.catalog.tasks)}. To go on with it, {add} each further "
    text += f"task with `tf-lifelong learn {run.root} SOURCE`"
    if stored.config.split:
        text += ", from a source that holds only that task's images"
    return f"{text}. To start again, choose another folder."
