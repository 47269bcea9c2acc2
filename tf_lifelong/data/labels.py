"""Labels as people store them, turned into indices into a list of class names."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tf_lifelong.data.task import UNLABELLED, Split
from tf_lifelong.errors import LifelongError

_UNLABELLED_TEXT = ("", str(UNLABELLED))
_LABEL_KEY = re.compile(r"((train|test|val)_)?(y|labels?|targets?)(_(train|test|val))?")


class Classes(NamedTuple):
    """The classes that occur in a source."""

    labels: np.ndarray
    names: tuple[str, ...]
    bare: bool


def is_label_key(key: str) -> bool:
    """Return whether a key is one under which people keep labels."""
    return _LABEL_KEY.fullmatch(key) is not None


def flatten_labels(labels: Any, count: int) -> np.ndarray:
    """Return one integer or one string for each of `count` images. `None` means no labels."""
    if labels is None:
        return np.full(count, UNLABELLED)
    labels = np.asarray(labels)
    if labels.dtype == object:  # Strings, as pandas and TensorFlow hold them.
        labels = np.array(labels.tolist())
    if labels.ndim not in (1, 2) or labels.dtype.kind not in "biufSU":
        raise LifelongError(
            "Labels are integers or strings of shape (N,) or (N,1), or one-hot rows, "
            f"not {labels.dtype} of shape {labels.shape}."
        )
    if len(labels) != count:
        raise LifelongError(f"There are {count:,} images but {len(labels):,} labels.")
    if labels.ndim == 2:
        labels = labels[:, 0] if labels.shape[1] == 1 else _from_one_hot(labels)
    if labels.dtype.kind in "SU":
        return as_text(labels)
    valid = np.isfinite(labels) & (labels >= UNLABELLED) & (labels == np.round(labels))
    if not valid.all():
        raise LifelongError(
            f"A label is a whole number from 0, or -1 for unlabelled, not {labels[~valid][0]}."
        )
    return labels.astype(np.int64)


def has_labels(labels: np.ndarray) -> bool:
    """Return whether any of some flat labels names a class."""
    return not np.isin(labels, _UNLABELLED_TEXT if labels.dtype.kind == "U" else UNLABELLED).all()


def as_text(values: np.ndarray) -> np.ndarray:
    """Return an array of strings, reading bytes as UTF-8."""
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8", "backslashreplace")
    return values.astype(str)


def name_classes(labels: np.ndarray, class_names: Sequence[str] | None) -> Classes:
    """Name the flat labels that occur: integers in their own order, strings in natural order."""
    values, inverse = np.unique(labels, return_inverse=True)
    is_text = labels.dtype.kind == "U"
    if is_text:
        found = ["" if text in _UNLABELLED_TEXT else _as_name(text) for text in values.tolist()]
    else:
        found = [_name_of(label, class_names) for label in values.tolist()]
    names = tuple(dict.fromkeys(filter(None, sorted(found, key=natural_key) if is_text else found)))
    match_names((), names)
    bare = bool(names) and not is_text and class_names is None
    return Classes(_positions(found, names)[inverse], names, bare)


def relabel(split: Split, old_names: Sequence[str], new_names: Sequence[str]) -> Split:
    """Point the labels into another list of names. A class that it lacks becomes unlabelled."""
    # The extra last entry is the one that UNLABELLED, being -1, picks.
    return replace(split, labels=_positions([*old_names, ""], new_names)[split.labels])


def class_counts(split: Split, class_count: int) -> np.ndarray:
    """Return the number of images in each class."""
    return np.bincount(split.labels[split.labels != UNLABELLED], minlength=class_count)


def _positions(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    position = {name: index for index, name in enumerate(among)}
    return np.array([position.get(name, UNLABELLED) for name in names], np.int32)


def _name_of(label: int, class_names: Sequence[str] | None) -> str:
    if label == UNLABELLED:
        return ""
    if class_names is None:
        return str(label)
    if label >= len(class_names) or not class_names[label]:
        raise LifelongError(
            f"The label {label} has no name among the {len(class_names)} in class_names, "
            "which labels index from 0."
        )
    return _as_name(class_names[label])


def _as_name(text: str) -> str:
    return normalise(printable(text))


def _from_one_hot(rows: np.ndarray) -> np.ndarray:
    if not np.isin(rows, (0, 1)).all():
        raise LifelongError(f"Labels of shape {rows.shape} must be one-hot: only 0 and 1.")
    classes_per_row = rows.sum(axis=1)
    if (classes_per_row > 1).any():
        raise LifelongError(
            f"Row {np.argmax(classes_per_row > 1)} of the labels has several classes. "
            "Multi-label data is not supported: give each image one class."
        )
    return np.where(classes_per_row == 1, rows.argmax(axis=1), UNLABELLED)


_DIGITS = re.compile(r"([0-9]+)")
# Python keeps each byte of a file name that is not UTF-8 as a lone surrogate, which no file takes.
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_BYTE = re.compile("%([89A-F][0-9A-F])")


def are_numbers(names: Collection[str]) -> bool:
    """Return whether there are names, and all are whole numbers."""
    return bool(names) and all(map(_DIGITS.fullmatch, names))


def printable(name: str) -> str:
    """Return a name with each byte that is not UTF-8 written as `%E9`."""
    return name if name.isascii() else _SURROGATE.sub(lambda m: f"%{ord(m[0]) % 256:02X}", name)


def unescaped(name: str) -> str:
    """Undo `printable`."""
    return _ESCAPED_BYTE.sub(lambda match: chr(0xDC00 + int(match[1], 16)), name)


def normalise(name: str) -> str:
    """Return the composed (NFC) form, since macOS hands out decomposed file names."""
    return unicodedata.normalize("NFC", name)


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts `2` before `10`, and is the same on every platform."""
    name = normalise(name)
    pieces: list[str | int] = list(_DIGITS.split(name.casefold()))
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def match_names(known: Sequence[str], names: Sequence[str]) -> None:
    """Refuse any of `names` that differs only in letter case from a known one, or from another."""
    spellings = {name.casefold(): name for name in map(normalise, known)}
    for name in map(normalise, names):
        earlier = spellings.setdefault(name.casefold(), name)
        if earlier != name:
            raise LifelongError(
                f"The classes {earlier!r} and {name!r} differ only in letter case. "
                "Spell them alike if they are one class, or rename one if they are two."
            )
