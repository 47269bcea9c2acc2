"""Sources that are arrays, in memory or in an .npz file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_lifelong.data.labels import as_text, flatten_labels, has_labels, is_label_key
from tf_lifelong.data.readers.chunks import Chunk, fit_and_note, rows_per_batch, typical_shape
from tf_lifelong.data.readers.npz import StoredArray, open_npz, pieces_of
from tf_lifelong.data.readers.roles import HIDDEN_TEST, VALIDATION
from tf_lifelong.data.readers.source import TEST, TRAIN, ReadOptions, Source
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing, as_nhwc

# For each part, the keys of its images and labels. The first complete pair is used.
KEYS = {
    TRAIN: (
        ("x_train", "y_train"),
        ("train_images", "train_labels"),
        ("x", "y"),
        ("images", "labels"),
        ("x", "label"),  # as `generate` writes them
    ),
    TEST: (
        ("x_test", "y_test"),
        ("test_images", "test_labels"),
    ),
    VALIDATION: (
        ("x_val", "y_val"),
        ("val_images", "val_labels"),
    ),
}


class _Part(NamedTuple):
    images: np.ndarray | StoredArray
    labels: np.ndarray
    image_shape: tuple[int, ...]


class ArraySource(Source):
    """Images and labels under the keys that datasets commonly use."""

    def __init__(self, arrays: Mapping[str, Any], default_name: str, options: ReadOptions) -> None:
        super().__init__(default_name, options)
        arrays = {str(key).lower(): value for key, value in arrays.items()}
        found = {part: _find_part(arrays, pairs) for part, pairs in KEYS.items()}
        if not any(found.values()):
            expected = ", ".join("/".join(pair) for pair in KEYS[TRAIN])
            raise LifelongError(
                f"Expected the keys of images and labels to be one of {expected}, "
                f"but found {', '.join(arrays) or 'none'}."
            )
        self._parts = {name: part for name, part in found.items() if part and len(part.labels)}
        if not self._parts:
            raise LifelongError("There are no images.")
        validation = self._parts.pop(VALIDATION, None)
        test = self._parts.get(TEST)
        is_hidden = test and validation and has_labels(validation.labels) > has_labels(test.labels)
        if validation and (is_hidden or not test):
            self._parts |= {TEST: validation} | ({HIDDEN_TEST: test} if test else {})
        self.parts = tuple(self._parts)
        self.shape = typical_shape([self._parts[self.parts[0]].image_shape])
        if "class_names" in arrays:
            self.label_names = as_text(np.asarray(arrays["class_names"])).ravel().tolist()
        if "factors_test" in arrays and not is_hidden:
            self.test_factors = np.asarray(arrays["factors_test"])

    def batches(self, part: str, preprocessing: Preprocessing) -> Iterator[Chunk]:
        images, labels, image_shape = self._parts[part]
        rows = rows_per_batch(image_shape, preprocessing.shape)
        for piece, its_labels in zip(pieces_of(images, rows), pieces_of(labels, rows), strict=True):
            fitted, notes = fit_and_note(as_nhwc(piece), preprocessing)
            yield Chunk(fitted, its_labels, notes)


def open_array_file(path: Path, options: ReadOptions) -> Source:
    """Open an .npz file."""
    return ArraySource(open_npz(path), path.stem, options)


def _find_part(arrays: Mapping[str, Any], pairs: tuple[tuple[str, str], ...]) -> _Part | None:
    present = [pair for pair in pairs if pair[0] in arrays]
    if not present:
        return None
    images_key, labels_key = max(present, key=lambda pair: pair[1] in arrays)
    # Labels under an unexpected key must not pass silently as no labels.
    if labels_key not in arrays and _has_unpaired_labels(arrays):
        raise LifelongError(
            f"The labels of {images_key!r} belong under {labels_key!r}, "
            f"but the keys are {', '.join(arrays)}."
        )
    images = _as_array(arrays[images_key])
    count, *image_shape = as_nhwc(np.broadcast_to(0, images.shape)).shape
    return _Part(images, flatten_labels(arrays.get(labels_key), count), tuple(image_shape))


def _has_unpaired_labels(arrays: Mapping[str, Any]) -> bool:
    paired = {labels for pairs in KEYS.values() for images, labels in pairs if images in arrays}
    return any(is_label_key(key) and key not in paired for key in arrays)


def _as_array(images: Any) -> np.ndarray | StoredArray:
    if isinstance(images, StoredArray):
        return images
    try:
        return np.asarray(images)
    except ValueError as error:
        raise LifelongError(
            "The images of one array must all have one shape. A folder may mix shapes."
        ) from error
