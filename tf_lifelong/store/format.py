"""The stored format: a folder of JSON and plain named arrays. See docs/format.md."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_lifelong.errors import DivergedError, LifelongError
from tf_lifelong.store.files import atomically
from tf_lifelong.store.migrations import MIGRATIONS

FORMAT_VERSION = 2
CARD = "model.json"
ARRAYS = "arrays.npz"
BACKBONE = "backbone.safetensors"

Arrays = Mapping[str, np.ndarray]


class StoredModel(NamedTuple):
    """What a model's folder holds."""

    card: dict[str, Any]
    arrays: Arrays
    backbone: bytes | None = None
    """The backbone's weights, whose hash is on the card."""


def write_model(folder: Path, model: StoredModel) -> None:
    """Write a model to a new folder, all at once."""
    card, arrays, backbone = model
    require_finite(arrays)
    if folder.exists():
        raise LifelongError(f"{folder} exists already, and a stored model is never overwritten.")
    document = {"format": FORMAT_VERSION, **card, "checksum": checksum(card, arrays)}
    with atomically(folder) as draft:
        draft.mkdir()
        (draft / CARD).write_text(json.dumps(document, allow_nan=False), encoding="utf-8")
        write_arrays(draft / ARRAYS, arrays)
        if backbone:
            _write_shared(draft / BACKBONE, backbone)


def read_model(folder: Path) -> StoredModel:
    """Return what `write_model` was given, in the present format."""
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
        for older in range(version, FORMAT_VERSION):
            card, arrays = MIGRATIONS[older](card, arrays)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise LifelongError(
            f"The model in {folder} is damaged ({error}). Restore it from a backup, or use an "
            "earlier version."
        ) from error
    record = card.get("backbone")
    return StoredModel(card, arrays, _read_backbone(folder / BACKBONE, record) if record else None)


def _read_backbone(path: Path, record: Mapping[str, Any]) -> bytes:
    try:
        weights = path.read_bytes()
        if hashlib.sha256(weights).hexdigest() != record["sha256"]:
            raise ValueError("it does not match its hash")
    except (OSError, ValueError) as error:
        # An earlier version is no remedy here, because it shares the file.
        raise LifelongError(
            f"{path} is damaged ({getattr(error, 'strerror', error)}). Restore it from a backup, "
            f"or copy the model.safetensors of {record['name']} over it."
        ) from error
    return weights


def _write_shared(path: Path, content: bytes) -> None:
    """Write a file as a hard link to the same file in another version of the run, if there is one.

    The run then holds one copy, and yet each version's folder is whole by itself.
    """
    for twin in sorted(path.parent.resolve().parent.parent.glob(f"models/[0-9]*/{path.name}")):
        with suppress(OSError):  # Some file systems have no links.
            if twin.read_bytes() == content:
                path.hardlink_to(twin)
                return
    path.write_bytes(content)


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
        digest.update(f"{name}{arrays[name].shape}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
