"""Time every command on small and large folders in a running process, and from a shell.

python -m pipelines.benchmarks.commands [CASE ...]
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tf_lifelong import cli


class Case(NamedTuple):
    """The size of a folder of images."""

    images: int
    side: int
    channels: int
    classes: int


CASES = {
    "tiny": Case(30, 28, 1, 2),  # A class of fewer than ten images is never drawn.
    "many-images": Case(100_000, 28, 1, 2),
    "large-images": Case(2_000, 128, 3, 2),
    "many-classes": Case(19_280, 28, 1, 964),
}
COMMANDS = (
    "check {first} --shape {shape}",
    "train --task {first} --shape {shape} --backbone none --out run --set training.max_steps=20",
    "learn run {second} --accept-forgetting --accept-labels",
    "encode run {first} --out codes.csv",
    "classify run {first} --out labels.csv",
    "generate run -n {images} --out samples.npz",
    "reconstruct run {first} --out redrawn.npz",
    "interpolate run {image} {image} --out morph.png",
    "traverse run {image} --out latents.png",
    "evaluate run {unseen}",
    "report run {unseen} --out real.html",
    "export run --out exported --int8",
)


def write_folder(folder: Path, case: Case, seed: int) -> None:
    """Write JPEG files of smooth noise. A command's time depends little on what they show."""
    rng = np.random.default_rng(seed)
    for number in range(case.images):
        path = folder / f"{folder.name}-{number % case.classes}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(256, size=(6, 6, case.channels), dtype=np.uint8).squeeze()
        Image.fromarray(pixels).resize((case.side, case.side)).save(path)


def in_fresh_process(arguments: list[str]) -> int:
    """Run a command as a shell does."""
    command = [sys.executable, "-m", "tf_lifelong", *arguments]
    return subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode


def in_this_process(arguments: list[str]) -> int:
    """Run a command with TensorFlow already started, as a caller of the Python API has it."""
    with contextlib.redirect_stdout(io.StringIO()):
        return cli.main(arguments)


def time_commands(run: Callable[[list[str]], int], fields: dict[str, object]) -> list[float]:
    """Return the seconds of each command, run in turn in an empty folder."""
    seconds = []
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for command in COMMANDS:
            start = time.perf_counter()
            if run([word.format(**fields) for word in command.split()]):
                sys.exit(f"`{command}` failed.")
            seconds.append(time.perf_counter() - start)
    return seconds


def measure(case: Case, run: Callable[[list[str]], int]) -> list[float]:
    """Return the seconds of each command, on folders of the case's size."""
    with tempfile.TemporaryDirectory() as data:
        folders = {"first": "first", "second": "second", "unseen": "unseen/first"}
        paths = {name: Path(data, folder) for name, folder in folders.items()}
        for seed, path in enumerate(paths.values()):
            write_folder(path, case, seed)
        image = next(paths["first"].rglob("*.jpg"))
        shape = f"{case.side}x{case.side}x{case.channels}"
        return time_commands(run, case._asdict() | paths | {"image": image, "shape": shape})


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    names = parser.parse_args().cases
    columns = {"tiny, from a shell": measure(CASES["tiny"], in_fresh_process)}
    measure(CASES["tiny"], in_this_process)  # Everything is imported before the timing.
    columns |= {name: measure(CASES[name], in_this_process) for name in names}
    print(f"| Command | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for command, *seconds in zip(COMMANDS, *columns.values(), strict=True):
        print(f"| `{command.split()[0]}` | {' | '.join(f'{value:.1f}' for value in seconds)} |")


if __name__ == "__main__":
    main()
