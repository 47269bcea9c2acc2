"""Removing from a run folder whatever still holds something that its model has forgotten."""

import html
import json
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from tf_lifelong.store.files import as_file_name
from tf_lifelong.store.format import CARD
from tf_lifelong.store.run import Run

_OUTPUT_SUFFIXES = (".html", ".csv", ".npz", ".json")
_EXPORT_FORMATS = ("saved_model", "onnx")


def mentions(text: str, names: Collection[str]) -> bool:
    """Return whether a text has one of the names as a word of its own."""
    return any(
        re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text, re.IGNORECASE) for name in names
    )


def erase(
    run: Run, versions: Collection[int], names: Collection[str]
) -> tuple[list[Path], list[Path]]:
    """Delete some versions, everything made from any version, and outputs that hold the names.

    Return what was deleted besides the versions, and the files that are not ours to judge.
    """
    derived = (
        run.config,
        run.checkpoint,
        run.logs,
        run.root / "rejected",
        run.metrics,
        run.samples,
        run.report,
    )
    for path in (*derived, *run.root.rglob(".*.partial")):
        _delete(path)
    others: list[Path] = []
    left: list[Path] = []
    for path in list(_foreign(run.root, skip=run.root / "models")):
        (others if _holds(path, names) else left).append(path)
    for path in others:
        _delete(path)
    # The oldest go first, so that the history of the others still says what a name once was.
    for version in sorted(versions):
        # A version vanishes in one step, so that a kill leaves no damaged one.
        doomed = run.model(version).with_name(f".{version}.partial")
        _delete(run.model(version).rename(doomed))
    return others, [path for path in left if path.name != "versions.json"]


def read_card(folder: Path) -> dict | None:
    """Return a version's card as it is on disk, or `None` if it cannot be read."""
    try:
        return dict(json.loads((folder / CARD).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _foreign(folder: Path, skip: Path) -> Iterator[Path]:
    """Yield what others put into the run. An exported version and a stored model count as one."""
    for path in sorted(folder.iterdir()):
        if path == skip or path.name.endswith(".lock"):
            continue
        is_unit = folder.name in _EXPORT_FORMATS or (path / CARD).exists()
        if path.is_dir() and not path.is_symlink() and not is_unit:
            yield from _foreign(path, skip)
        else:
            yield path


def _holds(path: Path, names: Collection[str]) -> bool:
    """Return whether a path is an output of ours that has one of the names."""
    if path.is_symlink():
        return False
    if path.is_dir():
        return any(_contains(file, names) for file in path.rglob("*") if file.is_file())
    if re.fullmatch(r"\d{6,}\.png", path.name):  # as `generate` writes them
        return not {as_file_name(name) for name in names}.isdisjoint(path.parts[-3:-1])
    return path.suffix.lower() in _OUTPUT_SUFFIXES and _contains(path, names)


def _contains(file: Path, names: Collection[str]) -> bool:
    content = file.read_bytes()
    spellings = {s for name in names for s in (name, json.dumps(name)[1:-1], html.escape(name))}
    return any(
        s.encode(encoding) in content for s in spellings for encoding in ("utf-8", "utf-32-le")
    )


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
