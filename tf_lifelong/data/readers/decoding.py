"""Decode image files, on every core when there are enough of them."""

import os
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from PIL import ExifTags, Image

from tf_lifelong.data.readers.chunks import BadFile, Chunk, Notes, fit_and_note
from tf_lifelong.images import ImageError, Preprocessing, Shape, decode_image, open_image

# Work is counted in pixels; opening a file costs about as much as decoding this many.
PIXELS_PER_OPENING = 10_000
PIXELS_PER_JOB = 5_000_000
# Below this, starting the workers takes longer than they save.
FEWEST_JOBS_FOR_WORKERS = 16
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)


def read_shape(path: str) -> Shape | None:
    """Return the upright shape in a file's header, or `None` if it is not a readable image."""
    try:
        with _quiet_pillow(), open_image(path) as image:
            width, height = image.size
            # Pillow reports a TIFF's size upright already.
            orientation = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
            if orientation in _SIDEWAYS_ORIENTATIONS:
                width, height = height, width
            return height, width, 1 if Image.getmodebase(image.mode) == "L" else 3
    except ImageError:
        return None


def decode_files(
    files: Sequence[tuple[str, int]], typical_shape: Shape, preprocessing: Preprocessing
) -> Iterator[Chunk]:
    """Yield (path, label) pairs as batches, in order."""
    pixels = sum(height * width for height, width, _ in (typical_shape, preprocessing.shape))
    step = max(1, PIXELS_PER_JOB // (pixels + PIXELS_PER_OPENING))
    starts = range(0, len(files), step)
    # Small images spend their time in Python, so threads would queue for the interpreter. Loky's
    # processes neither inherit TensorFlow's threads nor run the user's script again.
    workers = Parallel(
        n_jobs=-1 if len(starts) >= FEWEST_JOBS_FOR_WORKERS else 1,
        backend="loky",
        return_as="generator",
        batch_size=1,
        max_nbytes=None,
        idle_worker_timeout=5,
        initializer=_end_with_parent,
        initargs=(os.getpid(),),
    )
    here = Path.cwd()
    return workers(delayed(_decode)(files[i : i + step], here, preprocessing) for i in starts)


def _decode(files: Sequence[tuple[str, int]], here: Path, preprocessing: Preprocessing) -> Chunk:
    os.chdir(here)  # A worker that is used again is still where it started.
    images = np.empty((len(files), *preprocessing.shape), np.uint8)
    labels: list[int] = []
    notes = Notes()
    with _quiet_pillow():
        for path, label in files:
            try:
                fitted, its_notes = fit_and_note(decode_image(path)[None], preprocessing)
            except ImageError as error:
                notes.bad_files.append(BadFile(path, str(error)))
            else:
                images[len(labels)] = fitted[0]
                labels.append(label)
                notes.paths.append(path)
                notes.add(its_notes)
    return Chunk(images[: len(labels)], np.array(labels, int), notes)


def _end_with_parent(parent: int) -> None:
    """Keep a worker from waiting for ever to hand its result to a process that was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _quiet_pillow() -> warnings.catch_warnings:
    """Silence warnings that name no file: what matters among them is raised as an error."""
    return warnings.catch_warnings(action="ignore")
