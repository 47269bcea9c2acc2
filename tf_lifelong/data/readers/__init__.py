"""Open whatever a user names or passes as a source of images.

A reader is imported when it is needed, so that commands which read no images start quickly.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_lifelong.data.readers.source import TRAIN, ReadOptions, Source, errors_naming
from tf_lifelong.data.task import Extractor, Split, build_split
from tf_lifelong.errors import LifelongError, suggest
from tf_lifelong.images import Preprocessing, Shape

if TYPE_CHECKING:
    import tensorflow as tf

__all__ = [
    "ReadOptions",
    "Source",
    "SourceLike",
    "choose_shape",
    "open_source",
    "read_images",
    "read_rows",
]

type SourceLike = (
    str
    | os.PathLike[str]
    | np.ndarray
    | tuple[Any, Any]
    | Mapping[str, Any]
    | tf.data.Dataset
    | Source
)

SAMPLES = {
    f"sample:{name}": Path(__file__).parents[1] / "samples" / f"{name}.npz"
    for name in ("mnist", "fashion")
}
IN_MEMORY_NAME = "images"
MIN_SIDE, MAX_SIDE = 16, 128
DEFAULT_OPTIONS = ReadOptions()


def open_source(source: SourceLike, options: ReadOptions = DEFAULT_OPTIONS) -> Source:
    """Find a source's images and labels, without decoding them yet."""
    if isinstance(source, Source):
        return source
    if isinstance(source, str | os.PathLike):
        name, location = _split_name(os.fspath(source))
        return _open_location(location, replace(options, name=options.name or name))
    with errors_naming(options.name or IN_MEMORY_NAME):
        return _open_object(source, options)


def read_images(
    source: SourceLike,
    options: ReadOptions | None,
    preprocessing: Preprocessing,
    extractor: Extractor | None = None,
) -> tuple[Split, np.ndarray | None]:
    """Return every image of a source as a model takes it, and the paths of its files."""
    options = options or DEFAULT_OPTIONS
    if isinstance(source, np.ndarray) and _is_ready(source, options, preprocessing):
        shape = preprocessing.shape
        return (build_split([source], shape, extractor) if extractor else Split.of(source)), None
    opened = open_source(source, options).through(extractor)
    images, _, paths = opened.load_all(preprocessing)
    return images, None if paths is None else np.array(paths, str)


def read_rows(
    source: SourceLike,
    rows: range,
    options: ReadOptions,
    preprocessing: Preprocessing,
    extractor: Extractor | None = None,
) -> tuple[Split, int]:
    """Return a run of a source's images as a model takes them, and how many it has in all.

    The others are decoded, since the value range depends on them, but reach no backbone or store.
    """
    sieve = _Sieve(rows, preprocessing.shape, extractor)
    everything, *_ = open_source(source, options).through(sieve).load_all(preprocessing)
    assert sieve.kept is not None
    return sieve.kept, len(everything)


@dataclass
class _Sieve:
    """An extractor that keeps some rows to itself, and gives a blank pixel for each image."""

    rows: range
    shape: Shape
    extractor: Extractor | None
    kept: Split | None = None
    thumbnail_shape: Shape = (1, 1, 1)

    def __call__(self, chunks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        seen = 0

        def chosen() -> Iterator[np.ndarray]:
            nonlocal seen
            for chunk in chunks:
                yield chunk[max(0, self.rows.start - seen) : max(0, self.rows.stop - seen)]
                seen += len(chunk)

        self.kept = build_split(filter(len, chosen()), self.shape, self.extractor)
        yield np.zeros((seen, *self.thumbnail_shape), np.uint8), np.zeros((seen, 1), np.float32)


def choose_shape(sources: Iterable[Source], longest_side: int = 64) -> Shape:
    """Return the smallest model shape that holds every source, once large ones are shrunk."""
    shapes = np.array([source.shape for source in sources])
    sides = shapes[:, :2]
    shrunk = sides * np.minimum(1, longest_side / sides.max(axis=1, keepdims=True))
    height, width = shrunk.max(axis=0).round().clip(MIN_SIDE, MAX_SIDE)
    return int(height), int(width), int(shapes[:, 2].max())


def _is_ready(images: np.ndarray, options: ReadOptions, preprocessing: Preprocessing) -> bool:
    """Return whether an array needs neither fitting nor scaling."""
    fits = images.size and (images.dtype, images.shape[1:]) == (np.uint8, preprocessing.shape)
    has_range = options.value_range or preprocessing.range_8_bit
    return bool(fits and not has_range and images.max() != 1)


def _split_name(text: str) -> tuple[str | None, str]:
    name, equals, location = text.partition("=")
    # Paths hold the sign too, as in photos/year=2025.
    if not equals or _exists(text) or ("/" in name and not _exists(location)):
        return None, text
    return name, location


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111 (pathlib's can raise)


def _open_location(location: str, options: ReadOptions) -> Source:
    from tf_lifelong.data.readers.arrays import open_array_file
    from tf_lifelong.data.readers.folders import open_folder, open_image_file, open_table
    from tf_lifelong.data.readers.tfds import TFDS_NAME, open_tfds

    if location in SAMPLES:
        location = str(SAMPLES[location])
    elif location.startswith("sample:"):
        raise LifelongError(f"There is no {location!r}. {suggest(location, SAMPLES)}")
    if not _exists(location):
        folder, slash, _ = location.partition("/")
        if TFDS_NAME.fullmatch(location) and not (slash and _exists(folder)):
            return open_tfds(location, options)
        raise LifelongError(f"There is no file or folder {location!r}.")
    path = Path(location).expanduser()
    with errors_naming(location):
        if path.is_dir():
            return open_folder(path, options)
        readers = {
            ".npz": open_array_file,
            ".zip": open_folder,
            ".csv": open_table,
            ".tsv": open_table,
        }
        return readers.get(path.suffix.lower(), open_image_file)(path, options)


def _open_object(source: object, options: ReadOptions) -> Source:
    from tf_lifelong.data.readers.arrays import ArraySource
    from tf_lifelong.data.readers.datasets import DatasetSource

    if isinstance(source, np.ndarray):
        source = {"images": source}
    elif isinstance(source, tuple) and len(source) == 2:
        source = {"images": source[0], "labels": source[1]}
    if isinstance(source, Mapping):
        return ArraySource(source, IN_MEMORY_NAME, options)
    if hasattr(source, "element_spec"):  # An isinstance test would import TensorFlow.
        return DatasetSource({TRAIN: source}, IN_MEMORY_NAME, options)
    raise LifelongError(
        "A source is a name, a path, an array, an (images, labels) tuple, a mapping of arrays or "
        f"a tf.data.Dataset, not {type(source).__name__}."
    )
