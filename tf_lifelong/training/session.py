"""Taking a model from one version to the next, in memory or in a run folder.

TensorFlow starts only for a model that has networks to train, or for several workers.
"""

import gc
import hashlib
import logging
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tf_lifelong.config import Config
from tf_lifelong.data.curriculum import PlannedTask
from tf_lifelong.data.task import Task
from tf_lifelong.errors import LifelongError, some_of
from tf_lifelong.evaluation.curves import Tracker
from tf_lifelong.evaluation.review import copied_classes, review
from tf_lifelong.methods import network_stages
from tf_lifelong.methods.shared.stages import Stage
from tf_lifelong.methods.shared.state import TaskState, too_small_to_hide
from tf_lifelong.model.model import Model
from tf_lifelong.model.parts import CLASSIFIER, GENERATOR
from tf_lifelong.model.records import CurvePoint
from tf_lifelong.store.format import checksum
from tf_lifelong.store.run import Run
from tf_lifelong.training.checkpoint import Checkpoint
from tf_lifelong.training.loop import Loop
from tf_lifelong.training.monitor import Monitor

if TYPE_CHECKING:
    import tensorflow as tf

logger = logging.getLogger(__name__)


def join_workers(strategy: "tf.distribute.Strategy | None") -> "tf.distribute.Strategy | None":
    """Return the given strategy, or the one over the workers in TF_CONFIG, if there is either.

    Call it before any source is read: workers can be joined only before TensorFlow's first op.
    """
    if strategy or not os.environ.get("TF_CONFIG"):
        return strategy
    from tf_lifelong.training.hardware import default_strategy

    return default_strategy()


@dataclass(frozen=True)
class Session:
    """Where and how one command trains."""

    config: Config
    run: Run | None
    progress: bool
    given_strategy: "tf.distribute.Strategy | None" = None

    @property
    def output(self) -> Run | None:
        """The run, if this process is the one that writes to it."""
        is_chief = not self.given_strategy or self.given_strategy.extended.should_checkpoint
        return self.run if is_chief else None

    @cached_property
    def _devices(self) -> tuple["tf.distribute.Strategy", str]:
        """The strategy and the dtype policy."""
        from tf_lifelong.training import hardware

        strategy = self.given_strategy or hardware.default_strategy()
        hardware.require_even_shares(strategy)
        policy = hardware.dtype_policy(self.config.training, strategy)
        precision = policy.removeprefix("mixed_")
        logger.info("Training in %s on %s.", precision, hardware.describe_devices(strategy))
        return strategy, policy

    def require_newest(self, model: Model) -> None:
        """Raise if the run got another version between reading `model` and taking the lock."""
        if self.run and self.run.versions()[-1] != model.version:
            raise LifelongError(f"Another process has just added a version to {self.run.root}.")

    def attempt_key(
        self, previous: Model, planned: PlannedTask, withheld: Collection[str] = ()
    ) -> str:
        """Return a name for everything that determines the next version's weights."""
        facts = [
            checksum({}, previous.weights),
            planned.fingerprint,
            planned.task.name,
            self.config.weight_settings(),
            *([previous.embedding_id] if previous.backbone else []),
            *sorted(withheld),
        ]
        return f"{previous.version + 1}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:12]}"

    def learn_task(self, previous: Model, planned: PlannedTask, watched: Sequence[Task]) -> Model:
        """Return the reviewed model after one more task, resuming it if it was interrupted.

        `watched` are the tasks whose test images are at hand.
        """
        task = planned.task
        _announce(previous, task)
        withheld = set(too_small_to_hide(task))
        while True:
            model, state = self._train(previous, planned, watched, withheld)
            shares, copied = copied_classes(model, task)
            if not copied:
                break
            logger.warning(
                "The generator drew near copies of the images of %s, so it is trained again "
                "without them. They are classified, but not drawn. More varied images would let "
                "it hide them.%s",
                some_of([name or task.name for name in copied]),
                _fate_of_withheld(previous),
            )
            withheld |= set(copied)
        return review(previous, model, task, watched, state.held_out).with_record(
            near_copies=max(shares.values(), default=None),
            source=planned.source,
            source_fingerprint=planned.source_fingerprint,
            fingerprint=planned.fingerprint,
        )

    def distil(self, teacher: Model) -> Model:
        """Return a model with new networks, which have learned only from what `teacher` draws."""
        from tf_lifelong.methods.shared.distillation import Distillation

        strategy, policy = self._devices
        with strategy.scope():
            context = Distillation(teacher, policy)
        Loop(context.stages(), Monitor("Distilling", self.progress), context, strategy).run()
        return replace(teacher, weights=context.networks.arrays(), memory={})

    def store(self, model: Model, folder: Path | None = None) -> None:
        """Write a finished version, by default under models/, and drop its checkpoint."""
        if self.output:
            model.write(folder or self.output.model(model.version))
            self.output.checkpoint.unlink(missing_ok=True)

    def _train(
        self,
        previous: Model,
        planned: PlannedTask,
        watched: Sequence[Task],
        withheld: Collection[str],
    ) -> tuple[Model, TaskState]:
        task, tasks = planned.task, (*previous.catalog.tasks, planned.task.name)
        logs = self.output.logs if self.output else None
        earlier_steps = sum(record.steps for record in previous.records)
        monitor = Monitor(
            f"Task {len(tasks)}, {task.name}", self.progress, logs, tasks, earlier_steps
        )
        start = replace(previous, preprocessing=planned.preprocessing)
        if not previous.network_parts:
            state = TaskState(self.config, start, task, withheld)
            return state.model(**Loop(state.closed_form_stages(), monitor).run()), state

        from tf_lifelong.methods.shared.context import TaskContext

        gc.collect()  # The last task's graphs and optimisers are held in reference cycles.
        strategy, policy = self._devices
        with strategy.scope():
            context = TaskContext(self.config, start, task, policy, withheld)
        key = self.attempt_key(previous, planned, withheld)
        checkpoint = None
        if self.run:
            checkpoint = Checkpoint(self.run.checkpoint, key, context, bool(self.output))
        stages = [*context.closed_form_stages(), *network_stages(context)]
        if CLASSIFIER not in context.networks and task.name not in context.catalog.drawn_tasks:
            stages = [*context.closed_form_stages(), Stage("prior", finish=context.fit_prior)]
        tracker = Tracker(previous, context.catalog, watched)
        real_rows = context.budget.labelled + context.budget.unlabelled

        def measure(step: int, losses: dict[str, float]) -> CurvePoint:
            return tracker.measure(context.encode, step * real_rows / len(context.train), losses)

        model = context.model(**Loop(stages, monitor, context, strategy, measure, checkpoint).run())
        monitor.show_samples(model)
        return model, context


@contextmanager
def open_session(
    config: Config,
    run: Run | None,
    progress: bool,
    strategy: "tf.distribute.Strategy | None" = None,
) -> Iterator[Session]:
    """Hold the run's lock, if this process writes."""
    session = Session(config.anonymous(), run, progress, strategy)
    with ExitStack() as stack:
        if session.output:
            stack.enter_context(session.output.writing())
        yield session


def _announce(previous: Model, task: Task) -> None:
    known = [name for name in task.class_names if name in previous.catalog.classes]
    new = [name for name in task.class_names if name not in known]
    classes = f"New classes: {some_of(new)}. Known classes: {some_of(known)}."
    summary = classes if task.class_names else "No labels."
    logger.info("Learning %r from %s images. %s", task.name, f"{len(task.train):,}", summary)
    if GENERATOR in previous.parts and (small := too_small_to_hide(task)):
        logger.warning(
            "Too few images to hide, so classified but never drawn: %s.%s",
            some_of([f"{name or task.name} (needs {more} more)" for name, more in small.items()]),
            _fate_of_withheld(previous),
        )


def _fate_of_withheld(model: Model) -> str:
    if model.backbone:
        return ""
    return (
        " Without a backbone, what is not drawn is not replayed, so the next task is likely to "
        "make the model forget it. Keep those images, and give them again with that task."
    )
