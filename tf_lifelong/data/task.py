"""What every source becomes: named classes, and decoded images to train and test on.

Images are kept in memory, or in a nameless file once they would crowd it.
"""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Protocol

import numpy as np

from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Shape

UNLABELLED = -1


@dataclass(frozen=True)
class Split:
    """Some rows of a store of images, with their labels.

    Subsets share the store, so cutting a source into tasks copies no pixels.
    """

    store: np.ndarray
    """uint8 NHWC at the model's shape; memory-mapped when the images exceed memory."""
    rows: np.ndarray
    """The rows of `store` that belong to this split, in order."""
    labels: np.ndarray
    """For each row, an index into the task's class names, or `UNLABELLED`."""
    feature_store: np.ndarray | None = None
    """A backbone's features of each image in `store`, taken before it was shrunk."""
    hash_store: np.ndarray | None = None
    """A hash of each image before it was shrunk."""
    path_store: Sequence[str] = ()
    """The file of each image, if they came from files."""

    @classmethod
    def of(cls, images: np.ndarray, labels: np.ndarray | None = None) -> Split:
        """Return the split that holds all of `images`."""
        if labels is None:
            labels = np.full(len(images), UNLABELLED)
        return cls(images, np.arange(len(images)), labels.astype(np.int32))

    def __len__(self) -> int:
        return len(self.rows)

    def images(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return a copy of the chosen images."""
        return np.asarray(self.store[self.rows[which]])

    def features(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return a copy of the chosen images' features."""
        assert self.feature_store is not None
        return self.feature_store[self.rows[which]]

    def digests(self, seed: int = 0) -> np.ndarray:
        """Return a 64-bit hash of each image, which depends on its pixels and the seed alone."""
        key, content = seed.to_bytes(8), self.store if self.hash_store is None else self.hash_store
        hashes = (sha256(key + content[row].tobytes()).digest()[:8] for row in self.rows)
        return np.frombuffer(b"".join(hashes), "<u8")

    def subset(self, which: np.ndarray | slice) -> Split:
        """Return the chosen rows, by index, mask or slice."""
        return replace(self, rows=self.rows[which], labels=self.labels[which])

    def sample(self, limit: int, rng: np.random.Generator) -> Split:
        """Return at most `limit` rows, drawn without replacement and kept in order."""
        return self.subset(np.sort(rng.permutation(len(self))[:limit]))


@dataclass(frozen=True)
class Task:
    """One step of a stream."""

    name: str
    class_names: tuple[str, ...]
    """Empty when the task has no labels."""
    train: Split
    test: Split
    """May be empty."""
    bare_labels: bool = False
    """Whether the class names are only the decimal text of integer labels."""

    def without_training(self) -> Task:
        """Return the task with only its test images."""
        return replace(self, train=self.test.subset(slice(0)))


MEMORY_SHARE = 0.25


class Extractor(Protocol):
    """Turns images, as they are read, into the thumbnails and the features that are kept."""

    @property
    def thumbnail_shape(self) -> Shape: ...

    def __call__(self, chunks: Iterable[np.ndarray]) -> Iterable[tuple[np.ndarray, np.ndarray]]: ...


def build_split(
    chunks: Iterable[np.ndarray], shape: Shape, extractor: Extractor | None = None
) -> Split:
    """Return uint8 NHWC chunks as one unlabelled split."""
    if extractor is None:
        return Split.of(build_store(chunks, shape))
    features, hashes = bytearray(), bytearray()

    def hashed() -> Iterable[np.ndarray]:
        for chunk in chunks:
            hashes.extend(b"".join(sha256(image.tobytes()).digest() for image in chunk))
            yield chunk

    def thumbnails() -> Iterable[np.ndarray]:
        for pixels, its_features in extractor(hashed()):
            features.extend(its_features.data)
            yield pixels

    split = Split.of(build_store(thumbnails(), extractor.thumbnail_shape))
    table = np.frombuffer(features, np.float32).reshape(len(split), -1 if len(split) else 0)
    digests = np.frombuffer(hashes, np.uint8).reshape(len(split), sha256().digest_size)
    return replace(split, feature_store=table, hash_store=digests)


def build_store(batches: Iterable[np.ndarray], shape: Shape) -> np.ndarray:
    """Join uint8 NHWC batches, whose total size need not be known, without a second copy."""
    import psutil  # A client that sends arrays does without it.

    budget = MEMORY_SHARE * psutil.virtual_memory().available
    remaining = (batch.tobytes() for batch in batches)
    pixels = bytearray()
    for content in remaining:
        pixels += content
        if len(pixels) > budget:
            return _spill(pixels, remaining).reshape(-1, *shape)
    return np.frombuffer(pixels, np.uint8).reshape(-1, *shape)


def _spill(head: bytearray, tail: Iterable[bytes]) -> np.ndarray:
    try:
        # The file has no name, so the system reclaims it however this process ends.
        with tempfile.TemporaryFile() as file:
            file.write(head)
            head.clear()
            file.writelines(tail)
            file.flush()
            return np.memmap(file, np.uint8, mode="r")
    except OSError as error:
        raise LifelongError(
            f"The decoded images are too large for memory, and {tempfile.gettempdir()} cannot "
            f"take them: {error.strerror}. Set TMPDIR to a folder on a disk with more room."
        ) from error
