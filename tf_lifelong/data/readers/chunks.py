"""The pieces in which every kind of source hands over its images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tf_lifelong.data.readers.value_range import Extremes
from tf_lifelong.images import Preprocessing, Shape, fit_nhwc, is_8_bit

BATCH_BYTES = 4 * 2**20


class BadFile(NamedTuple):
    """A file that should be an image of the source and cannot be used."""

    path: str
    cause: str

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


@dataclass
class Notes:
    """What was noticed about the originals, which the fitted images no longer show."""

    extremes: Extremes | None = None
    """Of the pixels that are not 8-bit."""
    has_colour: bool = False
    paths: list[str] = field(default_factory=list)
    bad_files: list[BadFile] = field(default_factory=list)

    def add(self, other: "Notes") -> None:
        """Take in the notes on later images."""
        if other.extremes:
            self.extremes = self.extremes | other.extremes if self.extremes else other.extremes
        self.has_colour |= other.has_colour
        self.paths += other.paths
        self.bad_files += other.bad_files


class Chunk(NamedTuple):
    """Images at the model's shape, each with one integer or string label."""

    images: np.ndarray
    labels: np.ndarray
    notes: Notes


def fit_and_note(images: np.ndarray, preprocessing: Preprocessing) -> tuple[np.ndarray, Notes]:
    """Fit NHWC images to the model, and note what they were like."""
    fitted = fit_nhwc(images, preprocessing)
    notes = Notes(has_colour=images.shape[3] >= 3)
    if not is_8_bit(images):
        notes.extremes = Extremes(
            float(images.min()), float(images.max()), images.dtype.kind == "f"
        )
    return fitted, notes


def rows_per_batch(*shapes: Sequence[int]) -> int:
    """Return how many images to take at once, so that a batch is small at each of the shapes."""
    return max(1, BATCH_BYTES // max(int(np.prod(shape)) for shape in shapes))


def typical_shape(shapes: Sequence[Sequence[int]]) -> Shape:
    """Return the median height and width of HWC shapes, in colour if any of them is."""
    height, width, _ = np.median(shapes, axis=0)
    return round(height), round(width), 3 if any(shape[2] >= 3 for shape in shapes) else 1
