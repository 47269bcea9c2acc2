"""Sources that are `tf.data.Dataset`s. TensorFlow is already imported when one arrives."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_lifelong.data.labels import flatten_labels, is_label_key
from tf_lifelong.data.readers.chunks import Chunk, fit_and_note, rows_per_batch, typical_shape
from tf_lifelong.data.readers.source import ReadOptions, Source
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import CHANNEL_COUNTS, Preprocessing, as_nhwc

if TYPE_CHECKING:
    import tensorflow as tf

ELEMENTS_SAMPLED = 16


class DatasetSource(Source):
    """One finite dataset for each part, of images, (image, label) pairs or dicts."""

    def __init__(
        self, datasets: Mapping[str, "tf.data.Dataset"], default_name: str, options: ReadOptions
    ) -> None:
        import tensorflow as tf

        super().__init__(default_name, options)
        self._datasets = datasets
        self.parts = tuple(datasets)
        first = datasets[self.parts[0]]
        if first.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise LifelongError("The dataset never ends. Leave out its repeat().")
        # Set by keras.utils.image_dataset_from_directory.
        self.label_names = getattr(first, "class_names", None)
        self._image_spec = _unpack(first.element_spec)[0].shape
        sample = list(_elements(first.take(ELEMENTS_SAMPLED)))
        if not sample:
            raise LifelongError("There are no images.")
        self._is_batched = _is_batch(*sample[0], self._image_spec)
        self.shape = typical_shape(
            [
                as_nhwc(images if self._is_batched else images[None]).shape[1:]
                for images, _ in sample
            ]
        )

    def batches(self, part: str, preprocessing: Preprocessing) -> Iterator[Chunk]:
        dataset = self._datasets[part]
        if not self._is_batched:
            is_one_size = self._image_spec.is_fully_defined()
            rows = rows_per_batch(self.shape, preprocessing.shape) if is_one_size else 1
            # Unused fields go first, since they may vary in length.
            dataset = dataset.map(lambda *element: _used_fields(element)).batch(rows)
        for images, labels in _elements(dataset):
            fitted, notes = fit_and_note(as_nhwc(images), preprocessing)
            yield Chunk(fitted, flatten_labels(labels, len(images)), notes)


def _elements(dataset: "tf.data.Dataset") -> Iterator[tuple[np.ndarray, Any]]:
    import tensorflow as tf

    try:
        for images, labels in map(_unpack, dataset.as_numpy_iterator()):
            yield np.asarray(images), labels
    except tf.errors.OpError as error:
        raise LifelongError(f"The dataset fails while it is read: {error.message}") from error


def _used_fields(arguments: tuple[Any, ...]) -> Any:
    images, labels = _unpack(arguments[0] if len(arguments) == 1 else arguments)
    return images if labels is None else (images, labels)


def _unpack(element: Any) -> tuple[Any, Any]:
    """Return the images and the labels, or `None`, of an element or of its specification."""
    if isinstance(element, Mapping):
        images = element.get("image", element.get("images"))
        if images is None:
            raise LifelongError(
                f"Expected the keys image and label, but found {', '.join(map(str, element))}."
            )
        return images, next((element[key] for key in sorted(element) if is_label_key(key)), None)
    fields = element if isinstance(element, tuple) else (element, None)
    if len(fields) != 2 or any(isinstance(field, Mapping | tuple) for field in fields):
        raise LifelongError(
            "A dataset's elements are images, (image, label) pairs or dicts with those two keys."
        )
    return fields


def _is_batch(images: np.ndarray, labels: Any, spec: "tf.TensorShape") -> bool:
    if images.ndim != 3:
        return images.ndim > 3
    if images.shape[2] in CHANNEL_COUNTS or (labels is not None and np.ndim(labels) == 0):
        return False
    if spec.rank and spec[0] in CHANNEL_COUNTS:
        raise LifelongError(
            f"Elements of shape {images.shape} are ambiguous: each may be one (C,H,W) image or a "
            "batch of grey ones. Give them a last axis of channels."
        )
    return True
