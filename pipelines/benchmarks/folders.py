"""Measure the time of reading a folder of class folders, and the memory of `train`, on Linux.

python -m pipelines.benchmarks.folders FOLDER
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

import tf_lifelong
from tf_lifelong.cli.process import tune_process
from tf_lifelong.data import task
from tf_lifelong.data.readers import choose_shape, open_source
from tf_lifelong.data.readers.layout import FolderLayout
from tf_lifelong.images import Preprocessing, Shape

PASSES = 3
TURNS = 3
BATCH_SIZE = 128
MEGABYTE = 1e6
BRIEF = {"preset": "fast", "backbone": "none", "training.max_steps": 50}


class Measurement(NamedTuple):
    """What one reader took."""

    seconds: float
    peak_megabytes: float
    """Of the process and its workers together."""


def read_with_tf_lifelong(folder: Path, shape: Shape) -> float:
    """Return the seconds from listing the folder to the end of the last shuffled pass."""
    start = time.perf_counter()
    images, _, _ = open_source(folder).load_all(Preprocessing(shape))
    rng = np.random.default_rng(0)
    for _ in range(PASSES):
        order = rng.permutation(len(images))
        for first in range(0, len(order), BATCH_SIZE):
            images.images(order[first : first + BATCH_SIZE]).astype(np.float32)
    return time.perf_counter() - start


def read_with_keras(folder: Path, shape: Shape) -> float:
    """Return the same time for Keras's loader, leaving out the start of TensorFlow."""
    import keras

    keras.ops.zeros(1)
    start = time.perf_counter()
    dataset = keras.utils.image_dataset_from_directory(
        folder,
        image_size=shape[:2],
        color_mode="rgb" if shape[2] == 3 else "grayscale",
        batch_size=BATCH_SIZE,
        seed=0,
        verbose=False,
    )
    for _ in range(PASSES):
        for _batch in dataset:
            pass
    return time.perf_counter() - start


def train_briefly(folder: Path, memory_share: float) -> float:
    """Return the seconds of all that `train` does, with few steps."""
    tune_process(training=True)
    task.MEMORY_SHARE = memory_share
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as run:
        tf_lifelong.train(folder, out=run, **BRIEF)
    return time.perf_counter() - start


def measure(read: Callable[..., float], *arguments: Any) -> Measurement:
    """Run a reader in a fresh process, and watch its memory from outside."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        reader = psutil.Process(pool.submit(os.getpid).result())
        seconds = pool.submit(read, *arguments)
        peak = 0.0
        while wait([seconds], timeout=0.05).not_done:
            peak = max(peak, megabytes([reader, *reader.children()]))
        return Measurement(seconds.result(), peak)


def megabytes(processes: list[psutil.Process]) -> float:
    """Return the resident memory, without the pages of files, which the system can take back."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total / MEGABYTE


def link_images(listing: list[tuple[str, str]], destination: Path) -> None:
    """Make a folder of links to some images, by class."""
    for number, (path, class_name) in enumerate(listing):
        link = destination / class_name / f"{number}{Path(path).suffix}"
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(Path(path).resolve())


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds one subfolder of images per class")
    folder = parser.parse_args().folder
    shape = choose_shape([open_source(folder)])
    listing = [image for part in FolderLayout(folder).parts.values() for image in part]
    for path, _ in listing:  # Otherwise the first reader alone waits for the disk.
        Path(path).read_bytes()

    share, readers = task.MEMORY_SHARE, ("Three passes, by Keras", "Three passes, by us")
    turns = [
        (measure(read_with_keras, folder, shape), measure(read_with_tf_lifelong, folder, shape))
        for _ in range(TURNS)
    ]
    medians = np.median(turns, axis=0)
    rows = [(name, len(listing), row) for name, row in zip(readers, medians, strict=True)]
    # Both sizes are large enough to start workers, whose memory is a fixed cost.
    for images in (listing[::5], 2 * listing):
        with tempfile.TemporaryDirectory() as links:
            link_images(images, Path(links))
            for name, memory in (("`train`", share), ("`train`, as if beyond memory", 0)):
                rows.append((name, len(images), measure(train_briefly, links, memory)))

    print("| Work | Images | Seconds | Decoded (MB) | Peak (MB) |\n|---|--:|--:|--:|--:|")
    for name, count, (seconds, peak) in rows:
        decoded = count * np.prod(shape) / MEGABYTE
        print(f"| {name} | {count:,} | {seconds:.1f} | {decoded:.0f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
