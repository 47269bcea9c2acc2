"""Decode image files in the background, a bounded distance ahead of whoever takes them."""

import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice

import numpy as np

from tf_lifelong.data.labels import printable
from tf_lifelong.data.readers.chunks import BadFile, Chunk, Notes, note_pixels, rows_per_batch
from tf_lifelong.data.readers.files import Files
from tf_lifelong.images import (
    ImageError,
    Preprocessing,
    Shape,
    decode_image,
    fit_picture,
    peak_8_bit,
    read_shape,
)

# Work is counted in pixels; opening a file costs about as much as decoding this many.
PIXELS_PER_OPENING = 10_000
PIXELS_PER_JOB = 5_000_000
# Smaller images spend their time in Python, so that threads would queue for the interpreter.
FEWEST_PIXELS_FOR_THREADS = 20_000
# Below this, starting processes takes longer than they save.
FEWEST_JOBS_FOR_PROCESSES = 16
MOST_WORKERS = 16
# Limits the threads, since each holds a whole decoded picture.
MOST_PIXELS_AT_ONCE = 400_000_000
# A network runs faster on a batch than on single images.
SMALLEST_CHUNK = 16

Job = Sequence[tuple[str, int]]

# A worker process opens each archive once, for all of its jobs.
_worker_files = Files()


def shape_of(path: str, files: Files) -> Shape | None:
    """Return the upright shape in a file's header, or `None` if it is not a readable image."""
    try:
        with quiet_pillow(), files.open(path) as stream:
            return read_shape(stream)
    except ImageError, OSError:
        return None


def decode_files(
    listing: Job, files: Files, typical_shape: Shape, preprocessing: Preprocessing
) -> Iterator[Chunk]:
    """Yield (path, label) pairs as chunks, in order."""
    pixels = sum(height * width for height, width, _ in (typical_shape, preprocessing.shape))
    rows = rows_per_batch(preprocessing.shape)
    step = max(1, min(rows, PIXELS_PER_JOB // (pixels + PIXELS_PER_OPENING)))
    jobs = [listing[start : start + step] for start in range(0, len(listing), step)]
    decode = partial(_decode, files=files, preprocessing=preprocessing)
    if len(jobs) < 2:
        yield from map(decode, jobs)
        return
    workers = max(1, min(_cores(), MOST_WORKERS, MOST_PIXELS_AT_ONCE // pixels))
    pool: Executor
    if pixels >= FEWEST_PIXELS_FOR_THREADS:
        pool = ThreadPoolExecutor(workers)
    elif workers > 1 and len(jobs) >= FEWEST_JOBS_FOR_PROCESSES:
        pool, decode = _processes(workers), partial(_decode_apart, preprocessing=preprocessing)
    else:
        pool = ThreadPoolExecutor(1)
    jobs_per_chunk = max(1, min(rows, SMALLEST_CHUNK) // step)
    results = _in_order(pool, decode, jobs, ahead=2 * max(workers, jobs_per_chunk))
    while group := list(islice(results, jobs_per_chunk)):
        yield _join(group)


@contextmanager
def quiet_pillow() -> Iterator[None]:
    """Silence warnings that name no file: what matters among them is raised as an error.

    The filter holds for the whole process, so the thread that waits for the workers sets it.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def _in_order(
    pool: Executor, decode: Callable[[Job], Chunk], jobs: Sequence[Job], ahead: int
) -> Iterator[Chunk]:
    pending: deque[Future[Chunk]] = deque()
    with pool:
        try:
            for job in jobs:
                pending.append(pool.submit(decode, job))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def _decode(job: Job, files: Files, preprocessing: Preprocessing) -> Chunk:
    images = np.empty((len(job), *preprocessing.shape), np.uint8)
    labels: list[int] = []
    notes = Notes()
    for path, label in job:
        try:
            picture = decode_image(files.image_file(path), preprocessing.shape)
            images[len(labels)] = fit_picture(picture, preprocessing)
        except ImageError as error:
            notes.bad_files.append(BadFile(path, str(error)))
        except MemoryError:
            notes.bad_files.append(BadFile(path, "There is not enough memory to read the image."))
        else:
            labels.append(label)
            notes.paths.append(printable(path))
            note_pixels(notes, picture.pixels, picture.no_data)
            if picture.alpha is not None and notes.peak == 1:
                # Ink of level 1 on a transparent ground is black, and not binary data.
                notes.add_values(None, peak_8_bit(picture.alpha))
    return Chunk(images[: len(labels)], np.array(labels, int), notes)


def _decode_apart(job: Job, preprocessing: Preprocessing) -> Chunk:
    with quiet_pillow():
        return _decode(job, _worker_files, preprocessing)


def _join(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    images, labels, all_notes = zip(*chunks, strict=True)
    notes = Notes()
    for other in all_notes:
        notes.add(other)
    return Chunk(np.concatenate(images), np.concatenate(labels), notes)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _processes(workers: int) -> Executor:
    # Loky's processes neither inherit TensorFlow's threads nor run the user's script again.
    from joblib.externals import loky

    return loky.ProcessPoolExecutor(
        min(workers, loky.cpu_count()),  # This count heeds a container's limit.
        initializer=_end_with_parent,
        initargs=(os.getpid(),),
        env={"OPENBLAS_NUM_THREADS": "1"},  # for the workers alone, which multiply no matrices
    )


def _end_with_parent(parent: int) -> None:
    """Keep a worker from waiting for ever to hand its result to a process that was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
