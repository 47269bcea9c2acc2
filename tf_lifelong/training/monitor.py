"""What a person sees of a task while it trains: a progress bar, and TensorBoard's curves."""

import sys
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tf_lifelong.errors import LifelongError
from tf_lifelong.model.model import Model
from tf_lifelong.model.records import CurvePoint
from tf_lifelong.store.pictures import tile

_SECONDS_BETWEEN_LOGGED_BARS = 30
_PICTURED = 64


class Monitor:
    """Reports on one task. Only generated images are ever logged."""

    def __init__(
        self, tasks: Sequence[str], steps: int, done: int, logs: Path | None, visible: bool
    ) -> None:
        self._tasks, self._logs = tasks, logs
        self._bar = tqdm(
            desc=f"Task {len(tasks)}, {tasks[-1]}",
            total=steps,
            initial=done,
            unit="step",
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else _SECONDS_BETWEEN_LOGGED_BARS,
            disable=not visible,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._bar.close()

    def advance(self) -> None:
        """Count one step."""
        self._bar.update()

    def record(self, step: int, point: CurvePoint) -> None:
        """Log a point of the curves at a step of the whole run."""
        scalars = {f"loss/{name}": value for name, value in point.losses.items()}
        for kind, values in (("accuracy", point.accuracy), ("replay_risk", point.replay_risk)):
            named = zip(self._tasks, values, strict=False)
            scalars |= {f"{kind}/{task}": value for task, value in named if value is not None}
        self._write(step, scalars, {})

    def finish(self, step: int, model: Model) -> None:
        """Log samples of every task."""
        grid = np.asarray(tile(model.generate(_PICTURED, seed=0).x).convert("RGB"))
        self._write(step, {}, {"samples": grid[None]})

    def _write(self, step: int, scalars: dict[str, float], images: dict[str, np.ndarray]) -> None:
        if self._logs is None:
            return
        try:
            writer = tf.summary.create_file_writer(str(self._logs))
            with writer.as_default(step):
                for name, value in scalars.items():
                    tf.summary.scalar(name, value)
                for name, image in images.items():
                    tf.summary.image(name, image)
            writer.close()
        except tf.errors.OpError as error:
            raise LifelongError(f"Cannot write to {self._logs}: {error.message}") from error
