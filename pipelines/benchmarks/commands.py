"""Time every command on small and large folders, in a fresh process and in a running one.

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
    "tiny": Case(10, 28, 1, 2),
    "many-images": Case(100_000, 28, 1, 2),
    "large-images": Case(2_000, 128, 3, 2),
    "many-classes": Case(19_280, 28, 1, 964),
}
COMMANDS = (
    "check {first} --shape {shape}",
    "train --task {first} --shape {shape} --out run --set training.max_steps=20",
    "learn run {second} --accept-forgetting",
    "encode run {first} --out codes.csv",
    "generate run -n {images} --out samples.npz",
    "reconstruct run {first} --out redrawn.npz",
    "interpolate run {image} {image} --out morph.png",
    "traverse run {image} --out latents.png",
    "evaluate run {first}",
    "report run {first} --out real.html",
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


def measure(case: Case, *runs: Callable[[list[str]], int]) -> list[str]:
    """Return a cell for each command, with the seconds of each way to run it."""
    with tempfile.TemporaryDirectory() as data:
        first, second = Path(data, "first"), Path(data, "second")
        write_folder(first, case, seed=0)
        write_folder(second, case, seed=1)
        fields = case._asdict() | {
            "first": first,
            "second": second,
            "image": next(first.rglob("*.jpg")),
            "shape": f"{case.side}x{case.side}x{case.channels}",
        }
        by_command = np.transpose([time_commands(run, fields) for run in runs])
    return [" / ".join(f"{value:.1f}" for value in seconds) for seconds in by_command]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    names = parser.parse_args().cases
    cases = [CASES[name] for name in names]
    measure(CASES["tiny"], in_this_process)  # Everything is imported before the timing.
    columns = [measure(case, in_fresh_process, in_this_process) for case in cases]
    print(f"| Command | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
    for command, *cells in zip(COMMANDS, *columns, strict=True):
        print(f"| `{command.split()[0]}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
