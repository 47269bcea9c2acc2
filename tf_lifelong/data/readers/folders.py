"""Sources that are image files: a folder, a zip archive, a table of labels, or a single file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from pathlib import Path

from tf_lifelong.data.labels import are_numbers, match_names, natural_key, normalise, printable
from tf_lifelong.data.readers.chunks import BadFile, Chunk, typical_shape
from tf_lifelong.data.readers.decoding import decode_files, quiet_pillow, shape_of
from tf_lifelong.data.readers.files import Files
from tf_lifelong.data.readers.layout import FolderLayout, UnclearLayoutError, unwrap
from tf_lifelong.data.readers.lookup import ImageIndex, Lookup
from tf_lifelong.data.readers.roles import NO_CLASS, Listing, arrange_parts, plain_role, split_name
from tf_lifelong.data.readers.source import TRAIN, Decoded, ReadOptions, Source
from tf_lifelong.data.readers.table import (
    ROWS_SAMPLED,
    NoFileColumnError,
    Table,
    UnclearTableError,
    read_table,
)
from tf_lifelong.data.readers.tree import TABLE_SUFFIXES, Folder, Tree
from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.errors import LifelongError, some_of
from tf_lifelong.images import Preprocessing

HEADERS_SAMPLED = 200
# For a folder with no readable header: loading it then names every file and its cause.
UNKNOWN_SHAPE = (1, 1, 1)
UNLISTED = "other: unlisted"


@dataclass
class Contents:
    """The image files of a source, and how they were found."""

    parts: Mapping[str, Listing]
    description: str
    bad_files: list[BadFile] = field(default_factory=list)
    skipped_files: Sequence[str] = ()
    label_problem: str | None = None
    names_are_final: bool = False
    """Whether a class called 3 is known to be the model's class of that name."""

    def classes(self) -> dict[str, str]:
        """Return the class name of each labelled image."""
        return {path: name for path, name in chain(*self.parts.values()) if name}


class FileSource(Source):
    """Image files, each with a class name or none."""

    def __init__(self, name: str, contents: Contents, files: Files, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._contents, self._files = contents, files
        self.parts, self.layout = tuple(contents.parts), printable(contents.description)
        self.skipped_files = [printable(path) for path in contents.skipped_files]
        self.label_problem = contents.label_problem and printable(contents.label_problem)
        listing = list(chain(*contents.parts.values()))
        self.label_names = sorted({name for _, name in listing} - {NO_CLASS}, key=natural_key)
        _require_utf_8(self.label_names)
        match_names((), self.label_names)
        self.numbered_labels = are_numbers(self.label_names) and not contents.names_are_final
        sample = listing[:: max(1, len(listing) // HEADERS_SAMPLED)]
        shapes = [shape for path, _ in sample if (shape := shape_of(path, files))]
        self.shape = typical_shape(shapes or [UNKNOWN_SHAPE])

    def batches(self, part: str, preprocessing: Preprocessing) -> Iterator[Chunk]:
        label_of = {name: label for label, name in enumerate(self.label_names or ())}
        listing = [(path, label_of.get(n, UNLABELLED)) for path, n in self._contents.parts[part]]
        return decode_files(listing, self._files, self.shape, preprocessing)

    def decode(
        self, preprocessing: Preprocessing, parts: Sequence[str], to_learn: bool = False
    ) -> Decoded:
        with quiet_pillow():
            decoded = super().decode(preprocessing, parts, to_learn)
        decoded.notes.bad_files.extend(self._contents.bad_files)
        return decoded


def open_image_file(path: Path, options: ReadOptions) -> Source:
    """Open one image."""
    contents = Contents({TRAIN: [(str(path), NO_CLASS)]}, "one image")
    return FileSource(path.stem, contents, Files(), options)


def open_table(path: Path, options: ReadOptions) -> Source:
    """Open the images that a table lists."""
    files = Files()
    index = ImageIndex(str(path.parent), files)
    lookup = Lookup(str(path), index, stay_inside=False)
    table = read_table(str(path), files, lookup.count_found)
    listed = _Listed(str(path), split_name(path.stem)[0], table, lookup)
    return FileSource(path.stem, _from_tables([listed], index, is_source=True), files, options)


def open_folder(path: Path, options: ReadOptions) -> Source:
    """Open a folder or a zip archive, labelled by its subfolders or by the tables in it."""
    tree = Tree(path, Files())
    contents = _read_tree(tree)
    contents.bad_files += tree.bad_files
    return FileSource(tree.top.name, contents, tree.files, options)


@dataclass(frozen=True)
class _Listed:
    path: str
    role: str | None
    """The part that the table's name or folder stands for."""
    table: Table
    lookup: Lookup


def _read_tree(tree: Tree) -> Contents:
    """Choose between what the subfolders say and what the tables say."""
    by_folders, refusal = None, _no_images(tree)
    try:
        if not refusal:
            layout = FolderLayout(tree)
            by_folders = Contents(layout.parts, layout.description, layout.misplaced, tree.skipped)
    except LifelongError as error:
        refusal = error
    index = ImageIndex(tree.top.path, tree.files, tree)
    try:
        tables = _find_tables(tree, index, has_classes=bool(by_folders and by_folders.classes()))
        by_tables = _from_tables(tables, index, is_source=False) if tables else None
        if by_tables and by_folders and _folders_prevail(by_folders, by_tables, tables):
            by_tables = None
    except LifelongError as error:
        if not by_folders:
            raise
        # The images can still be encoded or classified, which needs no labels.
        advice = "If the table is not meant as labels, move it out of the folder."
        return replace(by_folders, label_problem=f"{error} {advice}")
    if by_tables:
        used = {listed.path for listed in tables}
        return replace(by_tables, skipped_files=[p for p in tree.skipped if p not in used])
    if by_folders:
        return by_folders
    if isinstance(refusal, UnclearLayoutError):
        listing = [(path, NO_CLASS) for path in tree.top.all_images()]
        return Contents({TRAIN: listing}, "unclear", [], tree.skipped, label_problem=str(refusal))
    assert refusal
    raise refusal


def _no_images(tree: Tree) -> LifelongError | None:
    if tree.top.images or tree.top.children:
        return None
    others = [Path(path).name for path in tree.top.all_others()]
    found = f" It holds {some_of(others, 5)}." if others else ""
    bad = "".join(f"\n  {file}" for file in tree.bad_files)
    return LifelongError(f"The folder holds no images.{found}{bad}")


def _table_paths(tree: Tree) -> dict[str, str | None]:
    """Return the tables that may label a dataset, with the part that each one is for."""
    start, folder = unwrap(tree), tree.top
    places: list[Folder] = [folder]
    while folder is not start:
        places.append(folder := folder.children[0])
    for place in list(places):
        places += place.imageless
    inner = [c for c in start.children if split_name(c.name)[0] or len(start.children) == 1]
    return {
        path: split_name(Path(path).stem)[0] or (plain_role(place.name) if place in inner else None)
        for place in places + inner
        for path in place.others
        # A competition's sample answers list the test images under made-up labels.
        if path.lower().endswith(TABLE_SUFFIXES) and "submission" not in Path(path).name.lower()
    }


def _find_tables(tree: Tree, index: ImageIndex, has_classes: bool) -> list[_Listed]:
    has_images = bool(tree.top.images or tree.top.children)
    tables = []
    for path, role in _table_paths(tree).items():
        lookup = Lookup(path, index, stay_inside=has_images or tree.is_archive)
        try:
            tables.append(
                _Listed(path, role, read_table(path, tree.files, lookup.count_found), lookup)
            )
        except LifelongError as error:
            # Datasets come with other tables too: of classes, of sizes, of authors.
            is_meant = role == TRAIN or "label" in Path(path).name.lower()
            is_unclear = isinstance(error, UnclearTableError) and has_classes and not is_meant
            if not is_unclear and not isinstance(error, NoFileColumnError):
                raise LifelongError(f"{path}: {error}") from error
    labelled = [listed for listed in tables if any(listed.table.labels)]
    roles = [listed.role or TRAIN for listed in labelled]
    if rivals := [t.path for t, role in zip(labelled, roles, strict=True) if roles.count(role) > 1]:
        raise LifelongError(
            f"Several tables hold labels: {some_of(rivals)}. Give the right one as the source."
        )
    return (
        [t for t in tables if any(t.table.labels) or t.role not in (None, *roles)]
        if labelled
        else []
    )


def _folders_prevail(by_folders: Contents, by_tables: Contents, tables: Sequence[_Listed]) -> bool:
    """Return whether tables only repeat the class folders. Raise if they contradict them."""
    by_folder = by_folders.classes()
    pairs = {
        (normalise(by_folder[path]), normalise(name)): path
        for path, name in by_tables.classes().items()
        if path in by_folder
    }
    if not pairs:
        return False
    folders, labels = ({pair[side] for pair in pairs} for side in (0, 1))
    differing = [pair for pair in pairs if pair[0].casefold() != pair[1].casefold()]
    is_one_to_one = len(pairs) == len(folders) == len(labels)
    is_guess = any(each.table.is_guess for each in tables)
    shares_names = not {n.casefold() for n in by_folder.values()}.isdisjoint(
        map(str.casefold, labels)
    )
    if not differing or (is_one_to_one and not shares_names and (is_guess or are_numbers(labels))):
        # The folders name the classes as well or better, but a table may add a split.
        return len(by_folders.parts) > 1 or not by_tables.parts.keys() - {TRAIN, UNLISTED}
    # Folders such as batch1/ and batch2/ give way to a table, but only to one that lists them all.
    listed = {
        path for part in by_tables.parts.keys() - {UNLISTED} for path, _ in by_tables.parts[part]
    }
    if shares_names or is_guess or not listed.issuperset(by_folder):
        folder, label = differing[0]
        raise LifelongError(
            f"The folders and {tables[0].path} disagree: {pairs[folder, label]} lies in "
            f"{folder!r} but is labelled {label!r}. To use its labels, give the table as the "
            "source."
        )
    return False


def _from_tables(tables: Sequence[_Listed], index: ImageIndex, is_source: bool) -> Contents:
    groups: dict[tuple[str, str], Listing] = {}
    bad_files: list[BadFile] = []
    seen: set[str] = set()
    for listed in tables:
        name = Path(listed.path).name
        try:
            rows = _resolve(listed, is_source, bad_files)
        except LifelongError as error:
            if is_source:
                raise
            raise LifelongError(f"{listed.path}: {error}") from error
        for role, listing in rows.items():
            title = name if len(rows) == 1 else f"the {role} part"
            groups.setdefault((role, title), []).extend(listing)
            seen.update(path for path, _ in listing)
    parts, uses = arrange_parts(groups)
    description = "; ".join(f"{Path(t.path).name} with {t.table.description}" for t in tables)
    description += f"; {uses}" if len(groups) > 1 else ""
    if not is_source and (rest := [p for p in index.tree.top.all_images() if p not in seen]):
        parts[UNLISTED] = [(path, NO_CLASS) for path in rest]
        description += f"; {len(rest):,} images that no table lists are not learned"
    is_final = all(listed.table.is_prediction for listed in tables)
    return Contents(parts, description, bad_files, names_are_final=is_final)


def _resolve(listed: _Listed, is_source: bool, bad_files: list[BadFile]) -> dict[str, Listing]:
    """Return a table's images by part, and note the rows whose file is missing."""
    table, lookup = listed.table, listed.lookup
    sample = table.files[:: max(1, len(table.files) // ROWS_SAMPLED)]
    lookup.settle([cell for cell in sample if cell], table.is_prediction)
    rows: dict[str, int] = {}
    roles = table.roles or repeat(listed.role)
    for row, (cell, label, role) in enumerate(zip(table.files, table.labels, roles, strict=False)):
        paths = lookup.find(cell, role, label) if cell else []
        line = table.lines[row]
        if len(paths) > 1:
            raise LifelongError(
                f"Line {line} is ambiguous: {cell!r} may be {some_of(paths, 3)}. Give its folder "
                "and its suffix."
            )
        if not paths or (
            listed.role == TRAIN and lookup.strays(paths[0], cell) and not table.roles
        ):
            cause = f"Line {line} of {listed.path} names an image that is not found."
            bad_files += [BadFile(cell or "(empty cell)", cause)] if cell or label else []
        elif (first := rows.setdefault(paths[0], row)) != row:
            _require_agreement(table, first, row)

    # A table that is given as the source is learned, whatever it is called.
    default = TRAIN if is_source else listed.role or TRAIN
    by_folder = not (table.roles or table.is_prediction or listed.role) and any(
        lookup.role_of(path) == TRAIN for path in rows
    )
    parts: dict[str, Listing] = {}
    for path, row in rows.items():
        given = table.roles[row] if table.roles else by_folder and lookup.role_of(path)
        parts.setdefault(given or default, []).append((path, table.labels[row]))
    return parts


def _require_agreement(table: Table, first: int, second: int) -> None:
    for kind, values in (("labels", table.labels), ("parts", table.roles)):
        if values and values[first] != values[second]:
            raise LifelongError(
                f"Lines {table.lines[first]} and {table.lines[second]} give {table.files[first]!r} "
                f"two {kind}: {values[first]!r} and {values[second]!r}. List each image once."
            )


def _require_utf_8(class_names: Sequence[str]) -> None:
    # Escaped, the name would never match the same word written properly in a later task.
    if odd := [printable(name) for name in class_names if printable(name) != name]:
        raise LifelongError(
            f"These class folders have names that are not UTF-8: {some_of(odd)}. Rename them, "
            "after unpacking them if they are in an archive."
        )
