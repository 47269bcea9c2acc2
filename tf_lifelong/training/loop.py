"""The one loop: any stages, with or without gradients, on any replicas, from any checkpoint."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

import psutil

from tf_lifelong.errors import DivergedError, LifelongError
from tf_lifelong.methods.shared.stages import Stage
from tf_lifelong.model.records import CurvePoint
from tf_lifelong.store.format import Arrays, require_finite
from tf_lifelong.training.checkpoint import Checkpoint, Position
from tf_lifelong.training.monitor import Monitor

if TYPE_CHECKING:  # Stages without gradients run without TensorFlow.
    import tensorflow as tf

    from tf_lifelong.methods.shared.context import TaskContext
    from tf_lifelong.methods.shared.distillation import Distillation
    from tf_lifelong.training.step import Step

    Context = TaskContext | Distillation

Measure = Callable[[int, dict[str, float]], CurvePoint]
"""Gives a point of the curves, from the number of steps done and the mean losses."""


class Loop:
    """Runs the stages of one update. Only stages with gradients need a context and a strategy."""

    def __init__(
        self,
        stages: Sequence[Stage],
        monitor: Monitor,
        context: Context | None = None,
        strategy: tf.distribute.Strategy | None = None,
        measure: Measure | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._context, self._stages, self._monitor = context, stages, monitor
        self._strategy, self._measure = strategy, measure
        self._steps = sum(stage.steps for stage in stages)
        self._checkpoint = checkpoint if self._steps else None
        self._started = self._saved_at = perf_counter()
        self._position = Position()
        self._optimizer_state: Arrays = {}
        self._step_seconds: list[float] = []
        self._waiting_seconds = 0.0
        self._peak_memory = 0

    def run(self) -> dict[str, Any]:
        """Run every stage, and return the timings and curves for the task's record."""
        self._resume()
        first = 0
        with self._monitor.watching(self._steps, self._position.step):
            for stage in self._stages:
                # No checkpoint holds the result of a closed-form stage, so it always runs.
                if not stage.steps:
                    stage.finish()
                elif self._position.step < first + stage.steps:
                    self._descend(stage, first)
                    stage.finish()
                first += stage.steps
        self._note_memory()
        seconds = self._step_seconds or [0.0]
        return {
            "steps": self._steps,
            "train_seconds": perf_counter() - self._started,
            "step_seconds": statistics.median(seconds),
            "input_wait": self._waiting_seconds / (sum(seconds) or 1),
            "peak_memory_mb": self._peak_memory / 2**20,
            "curve": tuple(self._position.curve),
        }

    def _descend(self, stage: Stage, first: int) -> None:
        from tf_lifelong.training import hardware
        from tf_lifelong.training.step import Step

        context, position = self._context, self._position
        assert context
        if not hardware.workers_agree(self._strategy, (context.task_id, position.step)):
            raise LifelongError("The workers found different progress. They must share the run.")
        with hardware.compilation(context.config.training), hardware.surviving_workers():
            step = Step(self._strategy, context, stage)
            if position.step > first:
                for name, variable in step.state.items():
                    variable.assign(self._optimizer_state[name])
            self._take_steps(context, step, range(position.step - first, stage.steps))
        require_finite(context.networks.arrays())

    def _take_steps(self, context: Context, step: Step, indices: range) -> None:
        position, data = self._position, context.stream(self._position.step)
        settings = context.config.training
        between_points = math.ceil(self._steps / settings.curve_points)
        losses: dict[str, list[float]] = {}
        for index in indices:
            began = perf_counter()
            images, class_ids = next(data)
            self._waiting_seconds += perf_counter() - began
            for name, value in step(index, images, class_ids).items():
                self._require_finite(name, value)
                losses.setdefault(name, []).append(value)
            self._step_seconds.append(perf_counter() - began)
            position.step += 1
            self._monitor.advance()
            if position.step % between_points == 0 or position.step == self._steps:
                self._record(losses)
                losses = {}
            # A stage's last step is never saved, so that a resumed stage still gets to finish.
            if index != indices[-1]:
                self._save_if_due(step, settings.checkpoint_seconds)

    def _require_finite(self, name: str, loss: float) -> None:
        if not math.isfinite(loss):
            raise DivergedError(
                f"The {name} loss became {loss} at step {self._position.step + 1} of "
                f"{self._monitor.title!r}, so the model was not saved. "
                "Lower training.learning_rate."
            )

    def _record(self, losses: dict[str, list[float]]) -> None:
        self._note_memory()
        if self._measure:
            step = self._position.step
            means = {name: statistics.fmean(values) for name, values in losses.items()}
            self._position.curve.append(self._measure(step, means))
            self._monitor.record(step, self._position.curve[-1])

    def _note_memory(self) -> None:
        self._peak_memory = max(self._peak_memory, psutil.Process().memory_info().rss)

    def _save_if_due(self, step: Step, interval: float) -> None:
        due = perf_counter() - self._saved_at >= interval
        if due and self._checkpoint and self._checkpoint.writable:
            self._position.seconds = perf_counter() - self._started
            optimizer = {name: variable.numpy() for name, variable in step.state.items()}
            self._checkpoint.save(self._position, optimizer)
            self._saved_at = perf_counter()

    def _resume(self) -> None:
        if saved := self._checkpoint and self._checkpoint.restore():
            self._position, self._optimizer_state = saved
            self._started -= self._position.seconds
