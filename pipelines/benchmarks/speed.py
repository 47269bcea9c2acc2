"""Time the commands on a model with the default backbone, each as a whole process from a shell.

python -m pipelines.benchmarks.speed SOURCE

SOURCE has 100 classes or more, with a train/ and a test/ folder.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipelines.benchmarks.features import OUT, untrained_classifier, with_features
from pipelines.benchmarks.photos import learn, of_classes
from tf_lifelong.data.readers import open_source
from tf_lifelong.model.model import Model

TURNS = 3
NEW_IMAGES = 30
PASS_IMAGES = 128
COMPARED_IMAGES = 1000


def seconds(*arguments: object) -> float:
    """Return the time of one fresh interpreter."""
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=True)
    return time.perf_counter() - start


def time_commands(model: Model, photos: list[Path], scratch: Path) -> dict[str, float]:
    """Return the median seconds of each command, which take turns with importing TensorFlow."""
    (scratch / "late/new").mkdir(parents=True)
    for photo in photos:
        shutil.copy(photo, scratch / "late/new")
    run, name, verb = scratch / "run", model.catalog.classes[0], ("-m", "tf_lifelong")
    model.save(run)
    commands = {
        "Importing TensorFlow": ("-c", "import tensorflow"),
        "`info`": (*verb, "info", run),
        "`rename`": (*verb, "rename", run, name, "renamed"),
        f"`learn`, a class of {len(photos)} photos": (
            *verb,
            "learn",
            run,
            scratch / "late",
            "--accept-labels",
            "--accept-forgetting",
        ),
        "`rollback`": (*verb, "rollback", run, model.version),
    }
    turns = [{work: seconds(*command) for work, command in commands.items()} for _ in range(TURNS)]
    return {work: statistics.median(turn[work] for turn in turns) for work in commands}


def compare_paths(model: Model, source: Path) -> None:
    """Print the speed of the backbone's two forms, and how far their answers differ."""
    test = open_source(source).load_test(
        replace(model.preprocessing, shape=open_source(source).shape)
    )
    images = test.test.sample(COMPARED_IMAGES, np.random.default_rng(0)).images()
    batch = np.random.default_rng(0).integers(
        256, size=(PASS_IMAGES, *model.backbone.shape), dtype=np.uint8
    )
    print("| The backbone | Result |\n|---|--:|")
    for name, fast in (("int8", True), ("float32", False)):
        model.backbone.features(batch[:2], fast=fast)
        start = time.perf_counter()
        model.backbone.features(batch, fast=fast)
        print(f"| Images a second, {name} | {PASS_IMAGES / (time.perf_counter() - start):.1f} |")
    quick, exact = model.classify(images), model.encode(images).classification()
    gaps = 100 * np.abs(quick.probability - exact.probability)
    other = np.sum(quick.label != exact.label), np.sum(quick.unknown != exact.unknown)
    print(f"| Other label / `unknown`, of {len(images):,} images | {other[0]} / {other[1]} |")
    print(f"| In probability, mean / most (points) | {gaps.mean():.1f} / {gaps.max():.1f} |")


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--out", type=Path, default=OUT, help="where features are kept")
    options, start = parser.parse_args(), untrained_classifier()
    whole = with_features(options.source, start, options.out)
    first, _ = learn(start, [of_classes(whole, range(90), "first")])
    began = time.perf_counter()
    model, _ = learn(first, [of_classes(whole, range(90, 100), "second")])
    added = time.perf_counter() - began
    photos = sorted(options.source.glob("test/*/*"))[:NEW_IMAGES]
    with tempfile.TemporaryDirectory() as scratch:
        times = time_commands(model, photos, Path(scratch))
        stored = (Path(scratch) / f"run/models/{model.version}/arrays.npz").stat().st_size
    print("| Work | Seconds |\n|---|--:|")
    for work, value in times.items():
        print(f"| {work} | {value:.2f} |")
    print(f"| Adding 10 classes to 90 ({stored / 1e6:.0f} MB stored) | {added:.2f} |\n")
    compare_paths(model, options.source)


if __name__ == "__main__":
    main()
