"""Find the image file that a cell of a table names."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from tf_lifelong.data.labels import normalise, printable, unescaped
from tf_lifelong.data.readers.files import Files
from tf_lifelong.data.readers.roles import plain_role, split_name
from tf_lifelong.data.readers.source import TEST, TRAIN
from tf_lifelong.data.readers.tree import IMAGE_SUFFIXES, Tree
from tf_lifelong.errors import LifelongError, some_of

_ABSOLUTE = re.compile(r"/|[a-z]:/|[a-z]+://")


class ImageIndex:
    """The images under a folder, by the many ways in which a table may spell them."""

    def __init__(self, root: str, files: Files, tree: Tree | None = None) -> None:
        self.root, self.files, self._tree = root, files, tree
        # Files whose paths differ only in letter case, under the first of them.
        self._twins: dict[str, list[str]] = {}

    def find(self, cell: str, role: str | None = None, label: str = "") -> list[str]:
        """Return the images that a cell may mean. Its part and label decide between namesakes."""
        wanted = _fold(cell).removeprefix("./")
        if exact := self._by_path.get(wanted):
            return [exact] if exact not in self._twins else self._same_case(exact, cell)
        *folders, name = pieces = [piece for piece in wanted.split("/") if piece not in ("", ".")]
        # A path from another computer, or from another working directory, ends as the file's does.
        for start in range(len(folders)):
            if exact := self._by_path.get("/".join(pieces[start:])):
                return [exact]
        stem = _stem(name)
        found = self._named(self._by_parent.get((folders[-1], stem), ()), name) if folders else []
        if found:
            return self._narrow(self._agreeing(found, folders), role)
        namesakes = self._by_stem.get(stem, [])
        if not folders:
            if len(namesakes) > 1 and (own := self._by_parent.get((_fold(label), stem))):
                namesakes = own
            return self._narrow(self._named(namesakes, name), role)
        # A missing cat/1.jpg must not be answered by dog/1.jpg.
        is_moved = folders[-1] not in self._folder_names and len(namesakes) == 1
        if is_moved and (_ABSOLUTE.match(wanted) or "/" not in namesakes[0]):
            return self._narrow(self._named(namesakes, name), role)
        return []

    def role_of(self, path: str) -> str | None:
        """Return the part that a folder between the root and an image stands for."""
        if self.root != "." and not path.startswith(self.root):
            return None
        return next(filter(None, map(plain_role, self._relative(path).split("/")[:-1])), None)

    @cached_property
    def has_training_folder(self) -> bool:
        """Whether some folder stands for the training part."""
        return TRAIN in map(plain_role, self._folder_names)

    @cached_property
    def tree(self) -> Tree:
        """The folder's content, which is listed only if it is needed."""
        return self._tree or Tree(self.root, self.files)

    @cached_property
    def _by_path(self) -> dict[str, str]:
        paths: dict[str, str] = {}
        for path in self.tree.top.all_images():
            first = paths.setdefault(_fold(self._relative(path)), path)
            if first is not path:
                self._twins.setdefault(first, [first]).append(path)
        return paths

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        keys = defaultdict(list)
        for key in self._by_path:
            keys[_stem(key.rpartition("/")[2])].append(key)
        return keys

    @cached_property
    def _by_parent(self) -> dict[tuple[str, str], list[str]]:
        keys = defaultdict(list)
        for key in self._by_path:
            *_, parent, name = f"/{key}".rsplit("/", 2)
            keys[parent, _stem(name)].append(key)
        return keys

    @cached_property
    def _folder_names(self) -> set[str]:
        return {
            _fold(folder.name) for folder in self.tree.top.walk() if folder is not self.tree.top
        }

    def _relative(self, path: str) -> str:
        inner = path if self.root == "." else path[len(self.root) :]
        return inner.replace(os.sep, "/").lstrip("/")

    def _same_case(self, first: str, cell: str) -> list[str]:
        twins, name = self._twins[first], cell.replace("\\", "/").rpartition("/")[2]
        return [path for path in twins if name in (Path(path).name, Path(path).stem)] or twins

    def _named(self, keys: Sequence[str], name: str) -> list[str]:
        """Keep the files of that very name, or those of which it is the id."""
        names = [key.rpartition("/")[2] for key in keys]
        same = [k for k, n in zip(keys, names, strict=True) if name in (n, n.rpartition(".")[0])]
        return same if same or name.endswith(IMAGE_SUFFIXES) else list(keys)

    def _agreeing(self, keys: Sequence[str], folders: Sequence[str]) -> list[str]:
        """Keep the files whose folders agree with the cell's for as long as both go on."""

        def agrees(key: str) -> bool:
            pairs = zip(key.split("/")[-2::-1], folders[::-1], strict=False)
            return all(own == other or other not in self._folder_names for own, other in pairs)

        return list(filter(agrees, keys))

    def _narrow(self, keys: Sequence[str], role: str | None) -> list[str]:
        paths = [self._by_path[key] for key in keys]
        if len(paths) > 1:
            wanted = role or TRAIN
            paths = [
                path
                for path in paths
                if any(
                    split_name(name)[0] == wanted for name in self._relative(path).split("/")[:-1]
                )
            ] or paths
        return [twin for path in paths for twin in self._twins.get(path, [path])]


class Lookup:
    """Resolves the cells of one table."""

    def __init__(self, table: str, index: ImageIndex, stay_inside: bool) -> None:
        self._index, self._files, self._stay_inside = index, index.files, stay_inside
        self._folder = Path(table).parent
        self._inner = "/".join(self._folder.relative_to(index.root).parts)
        self._base: str | None = None
        self._may_search = True

    def count_found(self, cells: Sequence[str]) -> int:
        """Return how many cells name an image, from the first folder where any does."""
        direct = (sum(bool(self._at(base, cell)) for cell in cells) for base in self._bases())
        return next(filter(None, direct), 0) or sum(bool(self._search(cell)) for cell in cells)

    def settle(self, cells: Sequence[str], is_prediction: bool) -> None:
        """Choose the one folder from which the table's relative paths start, given a sample."""
        bases = self._bases()
        is_bare = bases and not is_prediction and all(map(_is_bare, cells))
        if is_bare and any(self._at(bases[0], cell) or self._search(cell) for cell in cells):
            bases = bases[:1]  # A file of that name elsewhere is only a namesake.
        found = {base: [self._at(base, cell) for cell in cells] for base in bases}
        counts = {base: sum(map(bool, paths)) for base, paths in found.items()}
        best = [base for base in bases if counts[base] == max(counts.values()) > 0]
        self._base = best[0] if best else None
        # Where the paths start elsewhere, what lies around the table has no bearing on them.
        self._may_search = not best or (best[0] == bases[0] and not is_prediction)
        # `classify` wrote its paths from a working directory that the table does not record.
        targets = {next(Path(path).resolve() for path in found[base] if path) for base in best}
        if is_prediction and len(targets) > 1:
            raise LifelongError(
                f"The paths are ambiguous: they fit {some_of(sorted(map(str, targets)))}. Put the "
                "table in the folder where classify ran, and work from there."
            )

    def find(self, cell: str, role: str | None, label: str) -> list[str]:
        """Return the images that a cell may mean: one, if all is well."""
        if self._base is not None and (path := self._at(self._base, cell)):
            return [path]
        return self._search(cell, role, label) if self._may_search else []

    def role_of(self, path: str) -> str | None:
        """Return the part that an image's folders stand for."""
        return self._index.role_of(path)

    def strays(self, path: str, cell: str) -> bool:
        """Return whether a bare name, missing from the training folder, found a test image."""
        return _is_bare(cell) and self.role_of(path) == TEST and self._index.has_training_folder

    def _search(self, cell: str, role: str | None = None, label: str = "") -> list[str]:
        if not cell.strip("./\\"):
            return []
        if self._inner and (beside := self._index.find(f"{self._inner}/{cell}", role, label)):
            return beside
        return self._index.find(cell, role, label)

    def _bases(self) -> list[str]:
        if self._stay_inside:
            return []
        folders = [self._folder, Path(), *self._folder.resolve().parents]
        return list(dict.fromkeys(map(_as_start, folders)))

    def _at(self, base: str, cell: str) -> str | None:
        for spelling in dict.fromkeys((cell, cell.replace("\\", "/"), unescaped(cell))):
            path = os.path.join(base, spelling)  # noqa: PTH118 (many times faster than pathlib)
            if self._files.is_file(path):
                return path.replace("/./", "/")
        return None


def _is_bare(cell: str) -> bool:
    return "/" not in cell and "\\" not in cell


def _as_start(folder: Path) -> str:
    return str(folder) if folder.parts else ""


def _fold(text: str) -> str:
    """Return a path as Windows and macOS compare it."""
    text = text.replace("\\", "/")
    return (text if text.isascii() else normalise(printable(text))).casefold()


def _stem(name: str) -> str:
    stem = name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name
    # A spreadsheet takes the id 007 for a number, and saves it as 7.
    return stem.lstrip("0") if stem.isdigit() else stem
