"""Measure the time and memory that reading a folder of class folders takes, on Linux.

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

from tf_lifelong.data import store
from tf_lifelong.data.layout import Layout
from tf_lifelong.data.sources import choose_shape, open_source
from tf_lifelong.images import Preprocessing, Shape

PASSES = 3
BATCH_SIZE = 128
MEGABYTE = 1e6


class Measurement(NamedTuple):
    """What one reader took."""

    seconds: float
    peak_megabytes: float
    workers_megabytes: float


def read_with_tf_lifelong(folder: Path, shape: Shape, memory_share: float) -> float:
    """Return the seconds from listing the folder to the end of the last shuffled pass."""
    store.MEMORY_SHARE = memory_share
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


def measure(read: Callable[..., float], *arguments: Any) -> Measurement:
    """Run a reader in a fresh process, and watch its memory from outside."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        reader = psutil.Process(pool.submit(os.getpid).result())
        seconds = pool.submit(read, *arguments)
        peak = workers_peak = 0.0
        while wait([seconds], timeout=0.1).not_done:
            peak = max(peak, megabytes([reader]))
            workers_peak = max(workers_peak, megabytes(reader.children()))
        return Measurement(seconds.result(), peak, workers_peak)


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
    listing = [image for part in Layout(folder).parts.values() for image in part]
    tenth = listing[::10]
    for path, _ in listing:  # Otherwise the first reader alone waits for the disk.
        Path(path).read_bytes()

    ours, share = read_with_tf_lifelong, store.MEMORY_SHARE
    baseline = measure(read_with_keras, folder, shape)
    rows = [
        ("`image_dataset_from_directory`", len(listing), baseline),
        ("tf-lifelong", len(listing), measure(ours, folder, shape, share)),
        ("tf-lifelong, as if beyond memory", len(listing), measure(ours, folder, shape, 0)),
    ]
    with tempfile.TemporaryDirectory() as small:
        link_images(tenth, Path(small))
        rows.append(("tf-lifelong, a tenth", len(tenth), measure(ours, small, shape, share)))

    print("| Reader | Images | Seconds | Speed-up | Decoded (MB) | Peak (MB) | Workers (MB) |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, count, (seconds, peak, workers_peak) in rows:
        speed_up = f"{baseline.seconds / seconds:.1f}×" if count == len(listing) else ""
        decoded = count * np.prod(shape) / MEGABYTE
        print(
            f"| {name} | {count:,} | {seconds:.1f} | {speed_up} "
            f"| {decoded:.0f} | {peak:.0f} | {workers_peak:.0f} |"
        )


if __name__ == "__main__":
    main()
