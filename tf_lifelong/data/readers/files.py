"""List and read files, on a disk or inside a zip archive.

An entry has the path `photos.zip/cat/1.jpg`, as if the archive were a folder. Nothing is ever
unpacked, so no entry can be written anywhere and no copy of an image is left behind.
"""

import errno
import os
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from tf_lifelong.errors import LifelongError
from tf_lifelong.images import MAX_BYTES, RAW_SUFFIXES, ImageError, ImageFile, read_shape

MAX_EXPANDED_BYTES = 500 * 10**9
# Images hardly shrink in an archive. Small archives are exempt, since drawings in BMP do.
MAX_EXPANSION, EXEMPT_BYTES = 100, 10**9
LARGE_ENTRY_BYTES = 2**26
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800


class Entry(NamedTuple):
    """One name in a folder."""

    name: str
    is_folder: bool
    problem: str | None = None
    """Why it can be neither listed nor read."""


class Archive:
    """An open zip archive whose names and sizes have been checked."""

    def __init__(self, path: str) -> None:
        try:
            self.zip = zipfile.ZipFile(path)
        except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
            raise LifelongError(f"This is not a readable zip archive: {error}.") from error
        _require_modest_expansion(self.zip, Path(path).stat().st_size)
        self.files: dict[str, zipfile.ZipInfo] = {}
        self.folders: dict[str, set[Entry]] = {"": set()}
        for info in self.zip.infolist():
            if (name := _checked_name(info)) is not None:
                self._add(name, info)

    def _add(self, name: str, info: zipfile.ZipInfo) -> None:
        if self.files.setdefault(name, info) is not info:
            raise LifelongError(f"The archive holds {name!r} twice. Pack it again.")
        is_folder, is_new = False, True
        while is_new:
            name, _, last = name.rpartition("/")
            is_new = name not in self.folders
            self.folders.setdefault(name, set()).add(Entry(last, is_folder))
            is_folder = True


class Files:
    """Reads by path, and keeps open the archives that it has entered."""

    def __init__(self) -> None:
        self._archives: dict[str, Archive] = {}
        self._lock = threading.Lock()

    def entries(self, folder: str) -> list[Entry]:
        """Return what a folder or an archive holds, in no order."""
        if inside := self._locate(folder):
            return list(inside[0].folders.get(inside[1], ()))
        try:
            with os.scandir(folder) as found:
                return [_disk_entry(entry) for entry in found]
        except OSError as error:
            raise LifelongError(f"{folder} cannot be listed: {error.strerror}.") from error

    def is_file(self, path: str) -> bool:
        """Return whether there is a file at `path`."""
        if os.path.isfile(path):  # noqa: PTH113 (pathlib's can raise)
            return True
        inside = self._locate(path)
        return inside is not None and inside[1] in inside[0].files

    def is_archived(self, path: str) -> bool:
        """Return whether `path` is an archive, or lies in one."""
        return self._locate(path) is not None

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        """Open a file for reading. Whatever fails in the archive or on the disk is an `OSError`."""
        if not (inside := self._locate(path)):
            with Path(path).open("rb") as stream:
                yield stream
            return
        archive, name = inside
        if name not in archive.files:
            raise FileNotFoundError(errno.ENOENT, "The archive has no such entry")
        try:
            with archive.zip.open(archive.files[name]) as entry:
                yield entry
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise OSError(errno.EIO, f"The archive is damaged ({error})") from error

    def image_file(self, path: str) -> ImageFile:
        """Return what `decode_image` takes: the path on a disk, or the content of an entry."""
        if not (inside := self._locate(path)) or path.lower().endswith(RAW_SUFFIXES):
            return path
        try:
            with self.open(path) as stream:
                # Asking for the declared size bounds the memory, even where the header lies.
                size = inside[0].files[inside[1]].file_size
                if size > MAX_BYTES:
                    raise ImageError(f"The file is larger than the limit of {MAX_BYTES:,} bytes.")
                if size > LARGE_ENTRY_BYTES:
                    read_shape(stream)  # Refuses what is no image before it fills the memory.
                    stream.seek(0)
                return stream.read(size)
        except OSError as error:
            raise ImageError(f"The file cannot be opened: {error.strerror}.") from error

    def _locate(self, path: str) -> tuple[Archive, str] | None:
        if ".zip" not in path.lower():
            return None
        pieces = path.replace(os.sep, "/").split("/")
        for depth, piece in enumerate(pieces, start=1):
            if piece.lower().endswith(".zip"):
                outer = "/".join(pieces[:depth])
                if outer in self._archives or os.path.isfile(outer):  # noqa: PTH113
                    with self._lock:
                        if outer not in self._archives:
                            self._archives[outer] = Archive(outer)
                    return self._archives[outer], "/".join(pieces[depth:])
        return None


def _disk_entry(entry: os.DirEntry[str]) -> Entry:
    try:
        if entry.is_file() or entry.is_dir():
            return Entry(entry.name, entry.is_dir())
    except OSError as error:
        return Entry(entry.name, False, f"The link cannot be followed: {error.strerror}.")
    if entry.is_symlink():
        return Entry(entry.name, False, "The link is broken: its target is not a file or folder.")
    return Entry(entry.name, False, "This is a pipe or a device, not a file.")


def _require_modest_expansion(archive: zipfile.ZipFile, packed: int) -> None:
    expanded = sum(info.file_size for info in archive.infolist())
    limit = min(MAX_EXPANDED_BYTES, max(EXEMPT_BYTES, MAX_EXPANSION * packed))
    if expanded > limit:
        raise LifelongError(
            f"The archive expands to {expanded:,} bytes, past the limit of {limit:,} for one of "
            "its size. If you trust it, unpack it and give the folder."
        )


def _checked_name(info: zipfile.ZipInfo) -> str | None:
    """Return an entry's path with forward slashes, or `None` for a folder."""
    name = info.filename
    if not info.flag_bits & _UTF8_FLAG and name == info.orig_filename:
        # macOS and Linux write UTF-8 without saying so. This reads a name as it is read on a disk.
        name = name.encode("cp437").decode("utf-8", "surrogateescape")
    name = name.replace("\\", "/")
    pieces = [piece for piece in name.split("/") if piece not in ("", ".")]
    has_drive = name[1:2] == ":" and PureWindowsPath(name).is_absolute()
    if ".." in pieces or has_drive or (pieces and name.startswith("/")):
        raise LifelongError(f"The entry {name!r} points outside the archive. Pack it again.")
    if name.endswith("/") or not pieces:
        return None
    if info.flag_bits & _ENCRYPTED_FLAG:
        raise LifelongError("The archive has a password. Unpack it and give the folder.")
    # Python puts no bound on the memory that the other methods take.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise LifelongError(
            f"{name!r} is packed by a method other than deflate. Unpack the archive and give the "
            "folder."
        )
    return "/".join(pieces)
