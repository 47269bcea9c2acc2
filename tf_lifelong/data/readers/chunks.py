"""The pieces in which every kind of source hands over its images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from tf_lifelong.data.labels import printable
from tf_lifelong.data.readers.value_range import Extremes
from tf_lifelong.images import Preprocessing, Shape, fit_nhwc, peak_8_bit

BATCH_BYTES = 4 * 2**20


class BadFile(NamedTuple):
    """A file that should be an image of the source and cannot be used."""

    path: str
    cause: str

    def __str__(self) -> str:
        return printable(f"{self.path}: {self.cause}")


@dataclass
class Notes:
    """What was noticed about the originals, which the fitted images no longer show."""

    extremes: Extremes | None = None
    """Of the pixels that are not 8-bit."""
    peak: int | None = None
    """The highest value among the 8-bit pixels."""
    has_colour: bool = False
    paths: list[str] = field(default_factory=list)
    bad_files: list[BadFile] = field(default_factory=list)

    def add(self, other: Notes) -> None:
        """Take in the notes on later images."""
        self.add_values(other.extremes, other.peak)
        self.has_colour |= other.has_colour
        self.paths += other.paths
        self.bad_files += other.bad_files

    def add_values(self, extremes: Extremes | None, peak: int | None) -> None:
        """Widen what is known of the values."""
        if extremes:
            self.extremes = self.extremes | extremes if self.extremes else extremes
        if peak is not None:
            self.peak = max(peak, self.peak or 0)


class Chunk(NamedTuple):
    """Images at the model's shape, each with one integer or string label."""

    images: np.ndarray
    labels: np.ndarray
    notes: Notes


def fit_and_note(images: np.ndarray, preprocessing: Preprocessing) -> tuple[np.ndarray, Notes]:
    """Fit NHWC images to the model, and note what they were like."""
    fitted = fit_nhwc(images, preprocessing)
    notes = Notes()
    note_pixels(notes, images)
    return fitted, notes


def note_pixels(
    notes: Notes, pixels: Image.Image | np.ndarray, no_data: np.ndarray | None = None
) -> None:
    """Note the colour and the values of original pixels, whose last axis is the channels."""
    if isinstance(pixels, Image.Image):
        notes.has_colour |= pixels.mode != "L"
        if notes.peak != 255:  # It can rise no further, which saves a pass over most files.
            notes.add_values(None, peak_8_bit(pixels))
        return
    notes.has_colour |= pixels.shape[-1] >= 3
    peak = peak_8_bit(pixels)
    notes.add_values(Extremes.of(pixels, no_data) if peak is None else None, peak)


def rows_per_batch(*shapes: Sequence[int]) -> int:
    """Return how many images to take at once, so that a batch is small at each of the shapes."""
    return max(1, BATCH_BYTES // max(int(np.prod(shape)) for shape in shapes))


def typical_shape(shapes: Sequence[Sequence[int]]) -> Shape:
    """Return the median height and width of HWC shapes, in colour if any of them is."""
    height, width, _ = np.median(shapes, axis=0)
    return round(height), round(width), 3 if any(shape[2] >= 3 for shape in shapes) else 1
