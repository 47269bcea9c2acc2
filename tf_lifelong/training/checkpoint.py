"""The state of an unfinished task, as one file of plain arrays that is replaced atomically."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from tf_lifelong.model.records import CurvePoint
from tf_lifelong.store import format as storage
from tf_lifelong.store.files import atomically
from tf_lifelong.store.format import Arrays

logger = logging.getLogger(__name__)


class Position(BaseModel):
    """How far a task has come."""

    step: int = 0
    """Steps done, over all stages."""
    seconds: float = 0
    curve: list[CurvePoint] = []


@dataclass(frozen=True)
class Checkpoint:
    """Where to keep the state of one attempt at one task."""

    path: Path
    key: str
    """Identifies the starting model, the data and the settings. No other attempt may resume."""
    writable: bool = True

    def save(self, position: Position, arrays: Arrays) -> None:
        """Replace the saved state."""
        storage.require_finite(arrays)
        header = {"key": np.array(self.key), "position": np.array(position.model_dump_json())}
        with atomically(self.path) as draft:
            storage.write_arrays(draft, {**header, **arrays})

    def load(self) -> tuple[Position, Arrays] | None:
        """Return this attempt's saved state, if there is one."""
        try:
            arrays = storage.read_arrays(self.path)
            key, position = str(arrays.pop("key")), str(arrays.pop("position"))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError) as error:
            logger.warning("%s is damaged (%s), so the task starts again.", self.path, error)
            return None
        return (Position.model_validate_json(position), arrays) if key == self.key else None
