"""The training loop: any method, on any number of replicas, from any checkpoint."""

import logging
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

import psutil
import tensorflow as tf

from tf_lifelong.config import Config
from tf_lifelong.data.stream import stream
from tf_lifelong.data.task import Task
from tf_lifelong.errors import DivergedError, LifelongError
from tf_lifelong.evaluation.curves import Tracker
from tf_lifelong.methods import METHODS
from tf_lifelong.methods.shared.context import TaskContext
from tf_lifelong.methods.shared.stages import Stage
from tf_lifelong.model.model import Model
from tf_lifelong.model.prior import Prior
from tf_lifelong.model.records import TaskRecord
from tf_lifelong.store import format as storage
from tf_lifelong.training import hardware
from tf_lifelong.training.checkpoint import Checkpoint, Position
from tf_lifelong.training.monitor import Monitor
from tf_lifelong.training.step import Step

logger = logging.getLogger(__name__)


class Loop:
    """Learns one task. `watched` are the tasks whose test images are at hand, for the curves."""

    def __init__(
        self,
        config: Config,
        previous: Model,
        task: Task,
        strategy: tf.distribute.Strategy,
        watched: Sequence[Task] = (),
        checkpoint: Checkpoint | None = None,
    ) -> None:
        hardware.require_even_shares(strategy)
        self._started = self._saved_at = perf_counter()
        self._task, self._strategy, self._checkpoint = task, strategy, checkpoint
        with strategy.scope():
            self.context = TaskContext(
                config, previous, task, hardware.dtype_policy(config.training)
            )
        self._stages = METHODS[config.method](self.context).stages()
        self._steps = sum(stage.steps for stage in self._stages)
        self._earlier_steps = sum(record.steps for record in previous.records)
        self._tracker = Tracker(previous, self.context.catalog, watched)
        self._position = Position()
        self._optimizer_state: storage.Arrays = {}
        self._step_seconds: list[float] = []
        self._waiting_seconds = 0.0
        self._peak_memory = 0

    def run(self, logs: Path | None = None, progress: bool = False) -> Model:
        """Return the next version of the model."""
        self._resume()
        tasks, first = self.context.catalog.tasks, 0
        with Monitor(tasks, self._steps, self._position.step, logs, progress) as monitor:
            for stage in self._stages:
                if self._position.step < first + stage.steps:
                    with hardware.compilation(self.context.config.training):
                        self._run_stage(stage, first, monitor)
                    storage.require_finite(self.context.networks.arrays())
                    stage.finish()
                first += stage.steps
            model = self._model()
            monitor.finish(self._earlier_steps + self._steps, model)
        return model

    def _run_stage(self, stage: Stage, first: int, monitor: Monitor) -> None:
        context, position, budget = self.context, self._position, self.context.budget
        step = Step(self._strategy, context, stage)
        if position.step > first:
            for name, variable in step.state.items():
                variable.assign(self._optimizer_state[name])
        seed = (context.config.seed, context.task_id)
        data = iter(stream(context.train, budget.labelled, budget.unlabelled, seed, position.step))
        between_points = math.ceil(self._steps / context.config.training.curve_points)
        losses: dict[str, list[float]] = {}

        for index in range(position.step - first, stage.steps):
            began = perf_counter()
            images, class_ids = next(data)
            self._waiting_seconds += perf_counter() - began
            for name, value in step(index, images, class_ids).items():
                self._require_finite(name, value)
                losses.setdefault(name, []).append(value)
            self._step_seconds.append(perf_counter() - began)
            position.step += 1
            monitor.advance()
            if position.step % between_points == 0 or position.step == self._steps:
                self._record(losses, monitor)
                losses = {}
            # A stage's last step is never saved, so that a resumed stage still gets to finish.
            if index + 1 < stage.steps:
                self._save_if_due(step)

    def _require_finite(self, name: str, loss: float) -> None:
        if not math.isfinite(loss):
            raise DivergedError(
                f"The {name} loss became {loss} at step {self._position.step + 1} of task "
                f"{self._task.name!r}, so the model was not saved. Lower training.learning_rate."
            )

    def _record(self, losses: dict[str, list[float]], monitor: Monitor) -> None:
        budget, step = self.context.budget, self._position.step
        epoch = step * (budget.labelled + budget.unlabelled) / len(self.context.train)
        means = {name: statistics.fmean(values) for name, values in losses.items()}
        self._position.curve.append(self._tracker.measure(self.context.encode, epoch, means))
        self._peak_memory = max(self._peak_memory, psutil.Process().memory_info().rss)
        monitor.record(self._earlier_steps + step, self._position.curve[-1])

    def _save_if_due(self, step: Step) -> None:
        due = perf_counter() - self._saved_at >= self.context.config.training.checkpoint_seconds
        if not (due and self._checkpoint and self._checkpoint.writable):
            return
        self._position.seconds = perf_counter() - self._started
        arrays = storage.bundle(
            weights=self.context.networks.arrays(),
            prior=self.context.prior.arrays(),
            memory=self.context.memory,
            optimizer={name: variable.numpy() for name, variable in step.state.items()},
        )
        self._checkpoint.save(self._position, arrays)
        self._saved_at = perf_counter()

    def _resume(self) -> None:
        if saved := self._checkpoint and self._checkpoint.load():
            self._position, arrays = saved
            self.context.networks.assign(storage.part("weights", arrays))
            self.context.prior = Prior(**storage.part("prior", arrays))
            self.context.memory = storage.part("memory", arrays)
            self._optimizer_state = storage.part("optimizer", arrays)
            self._started -= self._position.seconds
            logger.info("Resuming %r from step %d.", self._task.name, self._position.step)
        start = (self.context.task_id, self._position.step)
        if not hardware.workers_agree(self._strategy, start):
            raise LifelongError("The workers found different progress. They must share the run.")

    def _model(self) -> Model:
        context, previous = self.context, self.context.previous
        record = TaskRecord(
            name=self._task.name,
            steps=self._steps,
            train_seconds=perf_counter() - self._started,
            step_seconds=statistics.median(self._step_seconds),
            input_wait=self._waiting_seconds / sum(self._step_seconds),
            peak_memory_mb=self._peak_memory / 2**20,
            curve=tuple(self._position.curve),
        )
        return Model(
            context.config,
            previous.preprocessing,
            context.prior,
            context.catalog,
            context.networks.arrays(),
            context.memory,
            (*previous.records, record),
        )
