"""What a person sees of an update while it trains: a progress bar, and TensorBoard's curves."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from tf_lifelong.errors import LifelongError
from tf_lifelong.model.model import Model
from tf_lifelong.model.records import CurvePoint
from tf_lifelong.store.pictures import tile

_SECONDS_BETWEEN_LOGGED_BARS = 30
_PICTURED = 64


@dataclass
class Monitor:
    """Reports on one update. Only generated images are ever logged."""

    title: str
    visible: bool
    logs: Path | None = None
    tasks: Sequence[str] = ()
    earlier_steps: int = 0
    """Those of the earlier tasks, since the curves run through them all."""

    @contextmanager
    def watching(self, steps: int, done: int) -> Iterator[None]:
        """Show the bar for the length of a block, if there are steps to count."""
        with tqdm(
            desc=self.title,
            total=steps,
            initial=done,
            unit="step",
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else _SECONDS_BETWEEN_LOGGED_BARS,
            disable=not (self.visible and steps),
        ) as self._bar:
            yield

    def advance(self) -> None:
        """Count one step."""
        self._bar.update()

    def record(self, step: int, point: CurvePoint) -> None:
        """Log a point of the curves."""
        scalars = {f"loss/{name}": value for name, value in point.losses.items()}
        for kind, values in (("accuracy", point.accuracy), ("replay_risk", point.replay_risk)):
            named = zip(self.tasks, values, strict=False)
            scalars |= {f"{kind}/{task}": value for task, value in named if value is not None}
        self._write(step, scalars, {})

    def show_samples(self, model: Model) -> None:
        """Log samples of every task."""
        if self.logs and model.catalog.drawn_tasks:
            grid = np.asarray(tile(model.generate(_PICTURED, seed=0).x).convert("RGB"))
            self._write(model.records[-1].steps, {}, {"samples": grid[None]})

    def _write(self, step: int, scalars: dict[str, float], images: dict[str, np.ndarray]) -> None:
        if self.logs is None:
            return
        import tensorflow as tf  # Only stages with gradients have anything to log.

        try:
            writer = tf.summary.create_file_writer(str(self.logs))
            with writer.as_default(self.earlier_steps + step):
                for name, value in scalars.items():
                    tf.summary.scalar(name, value)
                for name, image in images.items():
                    tf.summary.image(name, image)
            writer.close()
        except tf.errors.OpError as error:
            raise LifelongError(f"Cannot write to {self.logs}: {error.message}") from error
