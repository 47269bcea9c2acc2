"""Walk a folder or an archive, and sort its files into images, tables and the rest."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tf_lifelong.data.labels import natural_key
from tf_lifelong.data.readers.chunks import BadFile
from tf_lifelong.data.readers.decoding import shape_of
from tf_lifelong.data.readers.files import Files
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import RAW_SUFFIXES

SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
# A file with one of these suffixes is meant as an image, so failing to read it is an error.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif", ".hif", ".jxl", ".dcm"),
)
TABLE_SUFFIXES = (".csv", ".tsv")
# These hold images, but only previews of other files or other pictures' containers.
_NEVER_IMAGES = (*RAW_SUFFIXES, *TABLE_SUFFIXES, ".thm", ".ovr", ".zip")
MAX_DEPTH = 64
# Links that fan out and meet again multiply the paths to a folder with every level.
MAX_VISITS = 10


@dataclass(eq=False)
class Folder:
    """A folder's files and subfolders, in natural order."""

    path: str
    name: str
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """The files that are not images, apart from hidden ones."""
    children: list[Folder] = field(default_factory=list)
    """The subfolders that hold an image at some depth."""
    imageless: list[Folder] = field(default_factory=list)

    def all_images(self) -> Iterator[str]:
        """Yield the images at every depth."""
        for folder in self.walk():
            yield from folder.images

    def all_others(self) -> Iterator[str]:
        """Yield the files that are not images, at every depth."""
        yield from self.others
        for child in self.children + self.imageless:
            yield from child.all_others()

    def walk(self) -> Iterator[Folder]:
        """Yield this folder, and then those below it that hold images."""
        yield self
        for child in self.children:
            yield from child.walk()


class Tree:
    """Everything under one folder or in one archive."""

    def __init__(self, root: str | Path, files: Files) -> None:
        self.files = files
        self.skipped: list[str] = []
        self.bad_files: list[BadFile] = []
        self._visits: Counter[Path] = Counter()
        root = Path(root)
        self.is_archive = files.is_archived(str(root))
        name = root.stem if self.is_archive else root.name.strip(".") or root.resolve().name
        self.top = self._scan(str(root), name, ())

    def _scan(self, path: str, name: str, ancestors: tuple[Path, ...]) -> Folder:
        target = Path(path) if self.is_archive else Path(path).resolve()
        self._require_progress(path, target, ancestors)
        folder, prefix = Folder(path, name), "" if path == "." else path.rstrip(os.sep) + os.sep
        for entry in sorted(self.files.entries(path), key=lambda entry: natural_key(entry.name)):
            inner = prefix + entry.name
            if entry.name.startswith((".", "~$")) or entry.name in SYSTEM_FOLDERS:
                self.skipped.append(inner)
            elif entry.problem:
                self.bad_files.append(BadFile(inner, entry.problem))
            elif entry.is_folder:
                child = self._scan(inner, entry.name, (*ancestors, target))
                has_images = child.images or child.children
                (folder.children if has_images else folder.imageless).append(child)
            elif self._is_image(inner):
                folder.images.append(inner)
            else:
                folder.others.append(inner)
                self.skipped.append(inner)
        return folder

    def _require_progress(self, path: str, target: Path, ancestors: tuple[Path, ...]) -> None:
        if any(ancestor.is_relative_to(target) for ancestor in ancestors):
            raise LifelongError(
                f"The folder links form a loop: {path} leads back to {target}. Remove that link."
            )
        if len(ancestors) > MAX_DEPTH:
            raise LifelongError(f"Folders are nested past the limit of {MAX_DEPTH} levels: {path}")
        self._visits[target] += 1
        if self._visits[target] > MAX_VISITS:
            raise LifelongError(
                f"Links lead to {target} by more than the limit of {MAX_VISITS} paths, such as "
                f"{path}. Remove the links that repeat it."
            )

    def _is_image(self, path: str) -> bool:
        lower = path.lower()
        if lower.endswith(IMAGE_SUFFIXES):
            return True
        return not lower.endswith(_NEVER_IMAGES) and shape_of(path, self.files) is not None
