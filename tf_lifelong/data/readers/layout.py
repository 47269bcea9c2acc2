"""Work out which files of a folder are images, and the class and part of each."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tf_lifelong.data.labels import natural_key
from tf_lifelong.data.readers.chunks import BadFile
from tf_lifelong.data.readers.decoding import read_shape
from tf_lifelong.data.readers.source import TEST, TRAIN
from tf_lifelong.errors import LifelongError

TRAIN_FOLDERS = ("train", "training")
TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")  # in order of preference
UNLABELLED_FOLDERS = ("unlabelled", "unlabeled")
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")
# A file with one of these suffixes is meant as an image, so failing to read it is an error.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif", ".jxl", ".dcm"),
)
NO_CLASS = ""

Listing = list[tuple[str, str]]
"""The path and the class name of each image."""


@dataclass
class Folder:
    """A folder's images, and those of its subfolders that hold any, in natural order."""

    path: Path
    images: list[str] = field(default_factory=list)
    children: list["Folder"] = field(default_factory=list)

    @property
    def role(self) -> str:
        """The name to compare with those that have a meaning."""
        return self.path.name.lower()

    def all_images(self) -> Iterator[str]:
        """Yield the images at every depth."""
        yield from self.images
        for child in self.children:
            yield from child.all_images()


class FolderLayout:
    """The images under a folder, by part."""

    def __init__(self, root: Path) -> None:
        self.skipped: list[str] = []
        self.misplaced: list[BadFile] = []
        self.parts: dict[str, Listing] = {}
        top = self._scan(root, ancestors=())
        if not top.images and not top.children:
            raise LifelongError("The folder holds no images.")
        if _has_parts(top):
            self._read_parts(top)
        else:
            _refuse_wrapper(top)
            self.parts[TRAIN] = self._read_classes(top)

    def _scan(self, path: Path, ancestors: tuple[Path, ...]) -> Folder:
        folder = Folder(path)
        if (target := path.resolve()) in ancestors:  # A link back up the tree.
            return folder
        try:
            with os.scandir(path) as entries:
                ordered = sorted(entries, key=lambda entry: natural_key(entry.name))
        except OSError as error:
            raise LifelongError(f"{path} cannot be listed: {error.strerror}.") from error
        for entry in ordered:
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                self.skipped.append(entry.path)
            elif not entry.is_dir():
                (folder.images if _is_image(entry) else self.skipped).append(entry.path)
            else:
                child = self._scan(Path(entry.path), (*ancestors, target))
                if child.images or child.children:
                    folder.children.append(child)
        return folder

    def _read_parts(self, top: Folder) -> None:
        self._note_misplaced(top)
        for folder in _children_named(top, TRAIN_FOLDERS):
            self.parts.setdefault(TRAIN, []).extend(self._read_classes(folder))
        for folder in _children_named(top, UNLABELLED_FOLDERS):
            self.parts.setdefault(TRAIN, []).extend(_listed(folder, NO_CLASS))
        # A competition's flat test folder has no labels, so a labelled validation folder wins.
        for folder in sorted(_children_named(top, TEST_FOLDERS), key=lambda f: not f.children):
            part = f"{folder.path.name}/" if TEST in self.parts else TEST
            self.parts[part] = self._read_classes(folder)

    def _read_classes(self, folder: Folder) -> Listing:
        if not folder.children:
            return _listed(folder, NO_CLASS)
        self._note_misplaced(folder)
        listing: Listing = []
        for child in folder.children:
            listing += _listed(
                child, NO_CLASS if child.role in UNLABELLED_FOLDERS else child.path.name
            )
        return listing

    def _note_misplaced(self, folder: Folder) -> None:
        cause = "The image lies outside the class folders. Move it into one, or into unlabelled/."
        self.misplaced += [BadFile(path, cause) for path in folder.images]


def _is_image(entry: os.DirEntry[str]) -> bool:
    if entry.name.lower().endswith(IMAGE_SUFFIXES):
        return True
    return entry.is_file() and read_shape(entry.path) is not None


def _listed(folder: Folder, class_name: str) -> Listing:
    return [(path, class_name) for path in folder.all_images()]


def _children_named(folder: Folder, roles: tuple[str, ...]) -> list[Folder]:
    return [child for role in roles for child in folder.children if child.role == role]


def _has_parts(top: Folder) -> bool:
    """Return whether the subfolders are parts, since `train` and `valid` can be classes too."""
    train, test = _children_named(top, TRAIN_FOLDERS), _children_named(top, TEST_FOLDERS)
    known = TRAIN_FOLDERS + TEST_FOLDERS + UNLABELLED_FOLDERS
    others = [child.path.name for child in top.children if child.role not in known]
    if others and ((train and test) or any(part.children for part in train + test)):
        raise LifelongError(
            f"It is unclear whether the subfolders are parts or classes: {', '.join(others)} "
            f"beside {', '.join(part.path.name for part in train + test)}. "
            "Move the others away, or put all the classes under train/."
        )
    return bool(train or test) and not others


def _refuse_wrapper(top: Folder) -> None:
    """Keep the extra level that unpacking an archive adds from becoming the only class."""
    if len(top.children) == 1 and not (only := top.children[0]).images:
        raise LifelongError(
            f"The only subfolder holds further folders. If those are the classes or parts, give "
            f"{only.path} as the source. If it is one class, put it under train/."
        )
