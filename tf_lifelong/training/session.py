"""Taking a model from one version to the next, in memory or in a run folder."""

import gc
import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import tensorflow as tf

from tf_lifelong.config import Config
from tf_lifelong.data.curriculum import PlannedTask
from tf_lifelong.data.task import Task
from tf_lifelong.errors import LifelongError, some_of
from tf_lifelong.evaluation.review import review
from tf_lifelong.model.model import Model
from tf_lifelong.store.format import checksum
from tf_lifelong.store.run import Run
from tf_lifelong.training import hardware
from tf_lifelong.training.checkpoint import Checkpoint
from tf_lifelong.training.loop import Loop

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Session:
    """Where and how one command trains."""

    config: Config
    strategy: tf.distribute.Strategy
    run: Run | None
    progress: bool

    @property
    def output(self) -> Run | None:
        """The run, if this process is the one that writes to it."""
        return self.run if hardware.is_chief(self.strategy) else None

    def attempt_key(self, previous: Model, planned: PlannedTask) -> str:
        """Return a name for everything that determines the next version's weights."""
        facts = [
            checksum({}, previous.weights),
            planned.fingerprint,
            planned.task.name,
            self.config.weight_settings(),
        ]
        return f"{previous.version + 1}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:12]}"

    def learn_task(self, previous: Model, planned: PlannedTask, watched: Sequence[Task]) -> Model:
        """Return the reviewed model after one more task, resuming it if it was interrupted."""
        task = planned.task
        _announce(previous, task)
        gc.collect()  # The last task's graphs and optimisers are held in reference cycles.
        checkpoint = None
        if self.run:
            key = self.attempt_key(previous, planned)
            checkpoint = Checkpoint(self.run.checkpoint, key, writable=self.output is not None)
        logs = self.output.logs if self.output else None
        loop = Loop(self.config, previous, task, self.strategy, watched, checkpoint)
        try:
            model = loop.run(logs, self.progress)
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            raise LifelongError("A worker was lost. Restart them all to resume.") from error
        if model.preprocessing != planned.preprocessing:  # A copy has to be traced again.
            model = replace(model, preprocessing=planned.preprocessing)
        return review(previous, model, task, watched).with_record(
            source=planned.source,
            source_fingerprint=planned.source_fingerprint,
            fingerprint=planned.fingerprint,
        )

    def store(self, model: Model, folder: Path | None = None) -> None:
        """Write a finished version, by default under models/, and drop its checkpoint."""
        if self.output:
            model.write(folder or self.output.model(model.version))
            self.output.checkpoint.unlink(missing_ok=True)


@contextmanager
def open_session(
    config: Config, run: Run | None, progress: bool, strategy: tf.distribute.Strategy | None
) -> Iterator[Session]:
    """Join the devices, and hold the run's lock if this process writes."""
    session = Session(config.anonymous(), strategy or hardware.default_strategy(), run, progress)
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
