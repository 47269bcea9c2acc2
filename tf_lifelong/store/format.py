"""The stored format: a folder of JSON and plain named arrays. See docs/format.md."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf_lifelong.errors import DivergedError, LifelongError
from tf_lifelong.store.files import atomically

FORMAT_VERSION = 1
CARD = "model.json"
ARRAYS = "arrays.npz"

Arrays = Mapping[str, np.ndarray]


def write_model(folder: Path, card: Mapping[str, Any], arrays: Arrays) -> None:
    """Write a model to a new folder, all at once."""
    require_finite(arrays)
    if folder.exists():
        raise LifelongError(f"{folder} exists already, and a stored model is never overwritten.")
    document = {"format": FORMAT_VERSION, **card, "checksum": checksum(card, arrays)}
    with atomically(folder) as draft:
        draft.mkdir()
        (draft / CARD).write_text(json.dumps(document, allow_nan=False), encoding="utf-8")
        write_arrays(draft / ARRAYS, arrays)


def read_model(folder: Path) -> tuple[dict[str, Any], Arrays]:
    """Return the card and the arrays that `write_model` was given."""
    try:
        card = dict(json.loads((folder / CARD).read_bytes()))
        if (version := card.pop("format")) > FORMAT_VERSION:
            raise LifelongError(
                f"{folder} has format {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade tf-lifelong."
            )
        arrays = read_arrays(folder / ARRAYS)
        if card.pop("checksum") != checksum(card, arrays):
            raise ValueError("its checksum does not match")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise LifelongError(
            f"The model in {folder} is damaged ({error}). Restore it from a backup, or use an "
            "earlier version."
        ) from error
    return card, arrays


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Write an .npz file at exactly `path`."""
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return every array in an .npz file; raise ValueError if it is damaged."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except (zipfile.BadZipFile, EOFError, RuntimeError) as error:
        raise ValueError(f"{path.name}: {error}") from error


def require_finite(arrays: Arrays) -> None:
    """Raise if any array holds NaN or an infinity."""
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise DivergedError(
                f"{name} is no longer finite, so the model was not saved. "
                "Lower training.learning_rate."
            )


def bundle(**parts: Arrays) -> dict[str, np.ndarray]:
    """Return the arrays of every part, each named `part/name`."""
    return {f"{key}/{name}": a for key, arrays in parts.items() for name, a in arrays.items()}


def part(key: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """Return one of the parts that `bundle` was given."""
    start = f"{key}/"
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}


def checksum(card: Mapping[str, Any], arrays: Arrays) -> str:
    """Return a hash of a model's whole content."""
    digest = hashlib.sha256(json.dumps(card, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].shape}".encode() + arrays[name].tobytes())
    return digest.hexdigest()
