"""Writes that either finish or leave nothing behind, and names that stay text."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from tf_lifelong.errors import LifelongError

PICTURE_MARK = "Made by tf-lifelong"
"""A PNG comment that tells our pictures from the user's own, which erasing must not delete."""

_LONGEST_NAME = 255


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or a folder at, then flush it and rename it to `target`.

    An existing file is replaced; an existing folder only if it is empty.
    """
    draft = target.with_name(f".{target.name}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        remove(draft)
        try:
            yield draft
            for path in [*draft.rglob("*"), draft]:
                _flush(path)
            draft.replace(target)
            _flush(target.parent)
        finally:
            remove(draft)
    except OSError as error:
        raise LifelongError(f"Cannot write {target}: {error.strerror or error}.") from error


def write_text(target: Path, text: str) -> None:
    """Replace `target` with `text` in one step."""
    with atomically(target) as draft:
        draft.write_text(text, encoding="utf-8")


def remove(path: Path) -> None:
    """Delete a file or a folder, if there is one. A link is deleted, and not what it points to."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def as_file_name(name: str) -> str:
    """Return `name` as one harmless path component; different names stay different."""
    escaped = "".join(c if c.isalnum() or c in " -_" else quote(c, safe="") for c in name)
    escaped = escaped.replace(".", "%2E").replace("~", "%7E")
    if len(escaped.encode()) <= _LONGEST_NAME:
        return escaped
    return f"{escaped[: _LONGEST_NAME // 5]}~{hashlib.sha256(escaped.encode()).hexdigest()[:16]}"


def as_cell(text: str) -> str:
    """Return `text` so that a spreadsheet does not take it for a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text


def printable(text: str) -> str:
    """Escape the bytes of a file name that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
