"""Removing from a run folder whatever still holds something that its model has forgotten.

Only files that this package wrote are deleted. They are told by their content, since people keep
their own tables, arrays and images under the same suffixes.
"""

import csv
import json
import os
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf_lifelong.store.files import PICTURE_MARK, as_cell, as_file_name, remove, write_text
from tf_lifelong.store.format import ARRAYS, BACKBONE, CARD
from tf_lifelong.store.run import Run

_PLAN = ".erasing.json"
_EXPORTED = ("saved_model.pb", "encoder.onnx")
_LEDGER = "versions.json"
_SUMMARY_KEYS = {"version", "tasks", "average_accuracy"}
"""Those that `info`, `evaluate` and metrics.json share."""
_HEAD_BYTES = 4096
_LARGEST_TEXT = 2**26
_SHORTEST_TELLING_NAME = 5
"""A name of this length is unlikely to be part of another word by chance."""
_REPORT_TITLE = re.compile(rb"<title>[^<]*tf-lifelong")
_LOGGED_LINE = re.compile(r"^Learning .* from [\d,]+ images\.", re.MULTILINE)


@dataclass(frozen=True)
class Erasure:
    """What is to go. It is stored until it is done, since the versions that it was worked out from
    are among the things that go."""

    names: list[str]
    versions: list[int]

    @classmethod
    def unfinished(cls, run: Run) -> Erasure:
        """Return what an interrupted erasure of the run was to remove, which is usually nothing."""
        return cls(**_read_json(run.root / _PLAN) or {"names": [], "versions": []})

    def carry_out(self, run: Run) -> tuple[list[Path], list[Path]]:
        """Delete the versions, what training left, and the outputs that hold one of the names.

        Return those outputs, and the user's own files that may hold it too.
        """
        write_text(run.root / _PLAN, json.dumps(asdict(self)))
        for version in self.versions:
            _remove_at_once(run.model(version))
        for path in (run.config, run.checkpoint, run.metrics, run.samples, run.report):
            remove(path)
        remove(run.root / "rejected")
        deleted, left = [], []
        for path in list(_contents(run.root, kept={run.model(v) for v in run.versions()})):
            if path.is_symlink():
                left.append(path)
            elif _is_draft(path) or (path.parent == run.logs and "tfevents" in path.name):
                remove(path)
            elif path.is_dir() and not _is_export(path):  # emptied by an interrupted erasure
                if path.name in map(as_file_name, self.names):
                    _remove_output(path, run.root)
            elif (holds := self._output_holds(path)) is None:
                if self._may_hold(path):
                    left.append(path)
            elif holds:
                _remove_output(path, run.root)
                deleted.append(path)
        with suppress(OSError):  # The user may keep something there.
            run.logs.rmdir()
        # A long list is cut short, and a folder of photos must not crowd out the table beside it.
        return deleted, sorted(left, key=lambda path: len(path.parts))

    @staticmethod
    def finish(run: Run) -> None:
        """Delete the last trace of the names."""
        remove(run.root / _PLAN)

    def _output_holds(self, path: Path) -> bool | None:
        """Return whether an output of ours holds what is to go; `None` for any other file."""
        if path.is_dir():
            return int(path.name) in self.versions or self._export_names_it(path)
        if path.name == _LEDGER:
            return False
        # In a copy of a version, the card sorts after the files that are judged by it.
        if path.name in (ARRAYS, BACKBONE, CARD) and (card := read_card(path.parent)):
            return not {*card["classes"], *card["tasks"]}.isdisjoint(self.names)
        texts = None
        with suppress(ValueError, csv.Error, zipfile.BadZipFile, EOFError, PermissionError):
            match path.suffix.lower():
                # Pictures can show a class without naming it.
                case ".html" if _REPORT_TITLE.search(_head(path)):
                    return True
                case ".png" if PICTURE_MARK.encode() in _head(path):
                    return True
                case ".log" if _LOGGED_LINE.search(text := path.read_text(errors="replace")):
                    return mentions(text, self.names) or any(repr(n) in text for n in self.names)
                case ".csv":
                    texts = _texts_of_table(path)
                case ".npz":
                    texts = _texts_of_arrays(path)
                case ".json" if (facts := _read_json(path) or {}).keys() >= _SUMMARY_KEYS:
                    texts = set(_texts_of_json(facts))
        return None if texts is None else any(holds_name(text, self.names) for text in texts)

    def _export_names_it(self, folder: Path) -> bool:
        quoted = [json.dumps(name).encode() for name in self.names]
        graphs = (path.read_bytes() for name in _EXPORTED if (path := folder / name).exists())
        return any(name in graph for graph in graphs for name in quoted)

    def _may_hold(self, path: Path) -> bool:
        """Return whether a file of the user's names it, or is not text and so could show it."""
        if path.stat().st_size > _LARGEST_TEXT or holds_name(path.stem, self.names):
            return True
        try:
            text = path.read_text(encoding="utf-8")
        except ValueError, PermissionError:
            return True
        return mentions(text, self.names) or not set(re.split(r"\W+", text)).isdisjoint(self.names)


def mentions(text: str, names: Collection[str]) -> bool:
    """Return whether a text gives one of the names away, in any letter case.

    A short name counts only as a word of its own, and a number never does.
    """
    text = text.casefold()
    for name in (name.casefold() for name in names if not name.isdecimal()):
        is_telling = len(name) >= _SHORTEST_TELLING_NAME
        as_word = rf"(?<![^\W\d_]){re.escape(name)}s?(?![^\W\d_])"
        if name in text and (is_telling or not name.isascii() or re.search(as_word, text)):
            return True
    return False


def holds_name(text: str, names: Collection[str]) -> bool:
    """Return whether a name or a path is one of the names, or mentions one."""
    return text in names or mentions(text, names)


def read_card(folder: Path) -> dict[str, Any] | None:
    """Return a version's card as it is on disk, or `None` if it cannot be read."""
    card = _read_json(folder / CARD)
    return card if card and {"classes", "tasks", "pairs", "records"} <= card.keys() else None


def _read_json(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
    except OSError, ValueError:
        return None
    return content if isinstance(content, dict) else None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _texts_of_table(path: Path) -> set[str] | None:
    """Return the names and the paths in a table that `classify` or `encode` wrote."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        columns = rows.fieldnames or ()
        named = {c.partition(":")[2] for c in columns if c.startswith(("class:", "task:"))}
        if "label" not in columns or not (named or "embedding_id" in columns):
            return None
        cells = set()
        for row in rows:
            cells |= {row.get(column) or "" for column in ("label", "task")}
            # Images that came from an array have a row number for a file.
            cells |= {
                f for column in ("file", "path") if not (f := row.get(column) or "").isdigit()
            }
    return named | {cell[1:] if as_cell(cell[1:]) == cell else cell for cell in cells}


def _texts_of_arrays(path: Path) -> set[str] | None:
    """Return the names and the paths in a file that `encode` or `generate` wrote."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        keys = set(arrays)
        if keys != {"x", "label", "task"} and not {"class_probs", "task_probs"} <= keys:
            return None
        named = keys & {"label", "task", "class_names", "task_names", "path"}
        return {str(text) for key in named for text in np.unique(arrays[key])}


def _texts_of_json(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts_of_json([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _texts_of_json(item)


def _contents(folder: Path, kept: Collection[Path]) -> Iterator[Path]:
    """Yield the files, the links and the empty folders. A draft or an export counts as one."""
    if not (paths := sorted(folder.iterdir())):
        yield folder
    for path in paths:
        if path in kept or path.name == _PLAN or path.suffix == ".lock":
            continue
        if path.is_symlink() or path.is_file() or _is_draft(path) or _is_export(path):
            yield path
        elif path.is_dir() and os.access(path, os.R_OK | os.X_OK):  # unlike lost+found
            yield from _contents(path, kept)


def _is_draft(path: Path) -> bool:
    return path.name.startswith(".") and path.suffix == ".partial"


def _is_export(path: Path) -> bool:
    is_version = path.name.isdecimal() and path.parent.name in ("saved_model", "onnx")
    return is_version and any((path / name).exists() for name in _EXPORTED)


def _remove_at_once(folder: Path) -> None:
    """Remove a version's folder so that neither a kill nor a server finds half of it."""
    draft = folder.with_name(f".{folder.name}.partial")
    remove(draft)
    if os.path.lexists(folder):
        remove(folder.rename(draft))


def _remove_output(path: Path, root: Path) -> None:
    if _is_export(path):
        _remove_at_once(path)
        return
    remove(path)
    # `generate` names its folders after the tasks and the classes.
    for folder in path.parents:
        if folder == root or any(folder.iterdir()):
            break
        folder.rmdir()
