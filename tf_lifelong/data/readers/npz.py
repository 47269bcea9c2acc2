"""Read an .npz file a piece at a time, and never unpickle."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from tf_lifelong.errors import LifelongError


class StoredArray:
    """An array in an .npz file. `np.asarray` reads all of it."""

    def __init__(self, path: Path, key: str) -> None:
        self._path, self._key = path, key

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape, from its header alone."""
        with self._open() as stream:
            return self._read_header(stream)[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with self._open() as stream:
            self._read_header(stream)
            stream.seek(0)
            return npy.read_array(stream, allow_pickle=False)

    def pieces(self, rows: int) -> Iterator[np.ndarray]:
        """Yield the array, `rows` at a time."""
        with self._open() as stream:
            (count, *row_shape), column_major, dtype = self._read_header(stream)
            if column_major:  # No row is complete before the file's end.
                yield from pieces_of(np.asarray(self), rows)
                return
            for start in range(0, count, rows):
                shape = (min(rows, count - start), *row_shape)
                content = stream.read(math.prod(shape) * dtype.itemsize)
                yield np.frombuffer(content, dtype).reshape(shape)

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with _open_archive(self._path) as archive, archive.open(f"{self._key}.npy") as stream:
            yield stream

    def _read_header(self, stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, column_major, dtype = read(stream)
        if dtype.hasobject:
            raise LifelongError(
                f"{self._key!r} holds pickled objects, which are never loaded because they can "
                "run code. Save it as an array of numbers or strings."
            )
        return shape, column_major, dtype


def open_npz(path: Path) -> dict[str, StoredArray]:
    """Return the file's arrays by key, without reading any."""
    with _open_archive(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    return {key: StoredArray(path, key) for key in keys}


def pieces_of(array: np.ndarray | StoredArray, rows: int) -> Iterator[np.ndarray]:
    """Yield an array in memory or in a file, `rows` at a time."""
    if isinstance(array, StoredArray):
        return array.pieces(rows)
    return (array[start : start + rows] for start in range(0, len(array), rows))


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise LifelongError(f"This is not a readable .npz file: {error}.") from error
