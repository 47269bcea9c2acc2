"""The state of an unfinished task, as one file of plain arrays that is replaced atomically."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from tf_lifelong.errors import LifelongError
from tf_lifelong.model.prior import Prior
from tf_lifelong.model.records import CurvePoint
from tf_lifelong.store import format as storage
from tf_lifelong.store.files import atomically
from tf_lifelong.store.format import Arrays, bundle, part
from tf_lifelong.store.migrations import is_format_1_checkpoint, with_prior_slots

if TYPE_CHECKING:
    from tf_lifelong.methods.shared.context import TaskContext

logger = logging.getLogger(__name__)


class Position(BaseModel):
    """How far a task has come."""

    step: int = 0
    """Steps done, over all stages."""
    seconds: float = 0
    curve: list[CurvePoint] = []


def holds_format_1(path: Path) -> bool:
    """Return whether there is a checkpoint at `path` that is of format 1."""
    try:
        return is_format_1_checkpoint(storage.read_arrays(path))
    except OSError, ValueError:
        return False


@dataclass(frozen=True)
class Checkpoint:
    """Where to keep the state of one attempt at one task."""

    path: Path
    key: str
    """Identifies the starting model, the data and the settings. No other attempt may resume."""
    context: "TaskContext"
    writable: bool = True

    def save(self, position: Position, optimizer: Arrays) -> None:
        """Replace the saved state."""
        context = self.context
        arrays = bundle(
            weights=context.networks.arrays(),
            prior=context.prior.arrays(),
            memory=context.memory,
            optimizer=optimizer,
        )
        storage.require_finite(arrays)
        header = {"key": np.array(self.key), "position": np.array(position.model_dump_json())}
        with atomically(self.path) as draft:
            storage.write_arrays(draft, {**header, **arrays})

    def restore(self) -> tuple[Position, Arrays] | None:
        """Put this attempt's saved state, if there is one, into the context.

        Return how far it had come, and the optimisers' state.
        """
        context = self.context
        try:
            arrays = storage.read_arrays(self.path)
            key, position = str(arrays.pop("key")), str(arrays.pop("position"))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError) as error:
            logger.warning("%s is damaged (%s), so the task starts again.", self.path, error)
            return None
        if key != self.key and is_format_1_checkpoint(arrays):
            raise LifelongError(
                f"Release 0.1.0 wrote {self.path} for other images or settings than this release "
                "would train with, so it cannot resume. Delete that file and repeat the command, "
                f"to learn {context.catalog.tasks[-1]!r} from its start. Finished tasks are kept."
            )
        if key != self.key:
            logger.info("%s is of other data or settings, so this task starts afresh.", self.path)
            return None
        context.networks.assign(part("weights", arrays))
        context.prior = Prior(
            **with_prior_slots(part("prior", arrays), context.catalog.pair_classes)
        )
        context.memory = part("memory", arrays)
        reached = Position.model_validate_json(position)
        logger.info("Resuming %r from step %d.", context.catalog.tasks[-1], reached.step)
        return reached, part("optimizer", arrays)
