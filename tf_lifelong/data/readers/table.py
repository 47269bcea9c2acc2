"""Read a CSV file of labels, as spreadsheets and dataset sites save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, islice
from typing import IO, NamedTuple

from tf_lifelong.data.readers.files import Files
from tf_lifelong.data.readers.roles import NO_CLASS, plain_role
from tf_lifelong.data.readers.source import TEST, TRAIN
from tf_lifelong.data.readers.tree import IMAGE_SUFFIXES
from tf_lifelong.errors import LifelongError, some_of

MAX_ROWS = 10_000_000
MAX_CELLS = 200_000_000
MAX_LINE = 1_000_000
ROWS_SAMPLED = 100
LIST_SHARE = 0.15
DELIMITERS = ",;\t"

# Headings are compared in lower case, without spaces or punctuation. Earlier patterns win.
_PICTURE = "(file|image|img|photo|picture|pic)"
_FILE_HEADINGS = (
    re.compile(rf"({_PICTURE}|relative|rel|full)?(file)?paths?"),
    re.compile(rf"{_PICTURE}(file)?(name)?s?|fname"),
    re.compile(rf"{_PICTURE}ids?"),
    re.compile(r"ids?|idcode|name"),
)
_WEAKEST_EVIDENCE = True, len(_FILE_HEADINGS) - 1  # no suffix, under a heading such as id
_LABEL_HEADINGS = (
    re.compile(
        r"(true|correct|corrected|new|predicted|image)?(label|class|target)(s|es)?"
        r"(name|id|index|idx)?"
    ),
    re.compile(r"y|(category|categories|species|breed|diagnosis|dx|tags?)(name|id)?"),
)
_SPLIT_HEADING = re.compile(r"(data|dataset|traintest)?(split|subset|partition)")
_IS_PART_HEADING = re.compile(r"is(train|training|val|valid|validation|test)(img|image)?")
_BOX_HEADING = re.compile(r"[xy]min|bbox(es)?|boxes|[xy]center|encodedpixels")
# What else tables say about an image. The first four are written by `classify`.
_DETAIL_HEADING = re.compile(
    r"probability|unknown|version|embeddingid|(unnamed\d*)?|index|width|height|size|bytes|k?fold"
    r"|date|time|timestamp|notes?|comments?|url|source|licen[cs]e|author|caption|description"
)
# How R, pandas, databases and spreadsheets write a missing value.
_MISSING = frozenset(("", "-1", "-1.0", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"))
_YES = frozenset(("1", "1.0", "1,0", "1.00", "true", "yes", "x"))
_YES_OR_NO = _YES | {"0", "0.0", "0,0", "0.00", "false", "no", ""}
_WHOLE = re.compile(r"([0-9]+)([.,]0+)?")
_FRACTION = re.compile(r"-?[0-9]*[.,][0-9]+(e[-+]?[0-9]+)?", re.IGNORECASE)
_LIST_MARK = re.compile(r" *[|;,] *")
_FORMULA_GUARD = re.compile(r"'(?= *[=+\-@\t\r])")


class NoFileColumnError(LifelongError):
    """A table that is not about image files."""


class UnclearTableError(LifelongError):
    """A table that may be meant as labels, but cannot be read as such."""


@dataclass(frozen=True)
class Table:
    """What each row says about an image."""

    lines: Sequence[int]
    files: Sequence[str]
    labels: Sequence[str]
    roles: Sequence[str] | None
    """The part of each row, where a column gives it."""
    description: str
    is_prediction: bool
    """Whether `classify` wrote it, so that the labels are a model's own class names."""
    is_guess: bool
    """Whether the labels were taken from a column only because there is no other."""


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Column(NamedTuple):
    heading: str
    key: str
    cells: list[str]


def read_table(path: str, files: Files, count_found: Callable[[Sequence[str]], int]) -> Table:
    """Read a table. `count_found` says how many of some cells name an image that exists."""
    delimiter, sample = _choose_delimiter(path, files)
    header = _find_header(sample)
    body = [row for row in sample if row.line > header.line]
    headings = [cell.strip() for cell in header.cells]
    position = _find_file_column(headings, body or [header], count_found)
    cell = headings[position]
    has_header = not _names_an_image(header) and (
        _known_headings(_Row(0, [cell])) > 0 or not cell or not count_found([cell])
    )
    if not has_header:
        headings = [f"column {number}" for number in range(1, len(headings) + 1)]
    with _rows(path, files, delimiter) as rows:
        lines, columns = _read_columns(rows, header, has_header, headings)
    named = columns.pop(position)
    is_prediction = any(column.key == "embeddingid" for column in columns)
    if not any(_rank(column.key, _LABEL_HEADINGS) == 0 for column in columns):
        _refuse_boxes(columns)
    split, roles = _find_split(columns, lines)
    others = [column for column in columns if column is not split]
    own = [column for column in others if column.key == "label"] if is_prediction else []
    if own and sum(_rank(column.key, _LABEL_HEADINGS) == 0 for column in others) == 1:
        # These are a model's class names, whatever they look like.
        labels, origin, is_guess = own[0].cells, f"labels in {own[0].heading!r}", False
    else:
        labels, origin, is_guess = _find_labels(others, lines)
    if len(set(named.cells)) < len(lines):
        _refuse_boxes(columns)
    description = f"files in {named.heading!r}, {origin}"
    description += f", parts in {split.heading!r}" if split else ""
    return Table(lines, named.cells, labels, roles, description, is_prediction, is_guess)


@contextmanager
def _rows(path: str, files: Files, delimiter: str, strict: bool = True) -> Iterator[Iterator[_Row]]:
    """Give the rows that are not empty."""
    try:
        with files.open(path) as stream:
            lines = _lines(io.TextIOWrapper(stream, "utf-8-sig", newline=""))
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
            yield (_Row(reader.line_num, cells) for cells in reader if "".join(cells).strip())
    except OSError as error:
        raise LifelongError(f"The table cannot be read: {error.strerror}.") from error
    except UnicodeError as error:
        raise UnclearTableError("The table is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise LifelongError(
            f"Line {reader.line_num} is not valid CSV: {error}. Look for a stray quotation mark "
            "on or above it."
        ) from error


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise LifelongError(f"A line reaches the limit of {MAX_LINE:,} characters.")
        if "\0" in line:
            raise UnicodeError
        yield line


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def _rank(key: str, patterns: Sequence[re.Pattern[str]]) -> int:
    """Return the position of the first pattern that matches, or one past the last."""
    return next((i for i, pattern in enumerate(patterns) if pattern.fullmatch(key)), len(patterns))


def _known_headings(row: _Row) -> int:
    """Return how many of a file heading and a label heading a row has."""
    keys = [_key(cell) for cell in row.cells]
    kinds = (_FILE_HEADINGS, _LABEL_HEADINGS)
    return sum(any(_rank(key, kind) < len(kind) for key in keys) for kind in kinds)


def _filled(row: _Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _names_an_image(row: _Row) -> bool:
    return any(cell.strip().lower().endswith(IMAGE_SUFFIXES) for cell in row.cells)


def _choose_delimiter(path: str, files: Files) -> tuple[str, list[_Row]]:
    """Return the delimiter that gives known headings, or else the most regular rows."""
    samples = {}
    for delimiter in DELIMITERS:
        with _rows(path, files, delimiter, strict=False) as rows:
            samples[delimiter] = list(islice(rows, ROWS_SAMPLED))
    if not all(samples.values()):
        raise NoFileColumnError("The table is empty.")

    def merit(delimiter: str) -> tuple[int, int, int]:
        rows = samples[delimiter]
        width, count = Counter(len(row.cells) for row in rows).most_common(1)[0]
        return _known_headings(_find_header(rows)), count if width > 1 else 0, width

    best = max(DELIMITERS, key=merit)
    return best, samples[best]


def _find_header(sample: Sequence[_Row]) -> _Row:
    """Return the row of headings, below any title. Without headings, it is the first row."""
    first_image = next((i for i, row in enumerate(sample) if _names_an_image(row)), len(sample))
    above = sample[:first_image]
    body = sample[first_image:] or sample[len(sample) // 2 :]
    usual = Counter(map(_filled, body)).most_common(1)[0][0]
    # A title or a line such as "Name:, Ann" is narrower than the table, or has fewer known words.
    wide = [row for row in above if _filled(row) >= min(usual, 2)]
    if not wide:
        return body[0]
    if first_image < len(sample):
        return max(reversed(wide), key=lambda row: (_filled(row) >= usual, _known_headings(row)))
    # Among ids without a suffix, a row is data unless it is the first or has both headings.
    complete = [row for row in wide if _known_headings(row) == 2]
    return next(iter(complete or [row for row in wide if _filled(row) >= usual] or wide))


def _find_file_column(
    headings: Sequence[str], rows: Sequence[_Row], count_found: Callable[[Sequence[str]], int]
) -> int:
    columns = [
        [_text(row.cells[i]) for row in rows if i < len(row.cells) and row.cells[i].strip()]
        for i in range(len(headings))
    ]

    def rank(position: int) -> tuple[bool, int]:
        has_suffix = any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in columns[position])
        return not has_suffix, _rank(_key(headings[position]), _FILE_HEADINGS)

    # Row numbers and numeric labels can name files such as 1.png by chance.
    likely = [i for i in range(len(headings)) if rank(i) < (True, len(_FILE_HEADINGS))]
    likely = [i for i in likely if rank(i) < _WEAKEST_EVIDENCE] or likely
    unique = [
        i
        for i, cells in enumerate(columns)
        if 2 * len(set(cells)) > len(cells) and _rank(_key(headings[i]), _LABEL_HEADINGS) > 0
    ]
    for _, equals in groupby(sorted(likely or unique, key=rank), key=rank):
        found = [i for i in equals if count_found(columns[i])]
        if rivals := [i for i in found if columns[i] != columns[found[0]]]:
            raise LifelongError(
                f"The columns {headings[found[0]]!r} and {headings[rivals[0]]!r} both name "
                "images. Head the right one 'file', or delete the other."
            )
        if found:
            return found[0]
    best = min(likely, key=rank, default=None)
    # A list of classes has an id or a name too.
    if best is not None and rank(best) < _WEAKEST_EVIDENCE and columns[best]:
        example = columns[best][0]
        if example == headings[best] and not example.lower().endswith(IMAGE_SUFFIXES):
            raise NoFileColumnError("The table has no rows below its header.")
        raise UnclearTableError(
            f"The images that the table names, such as {example!r}, are not found. They are "
            "looked for in and below the table's folder, and by path from the working directory."
        )
    raise NoFileColumnError(
        f"No row names an image file. The columns are {some_of(headings)}. List the files under "
        "the heading 'file'."
    )


def _text(cell: str) -> str:
    """Undo the apostrophe that keeps a spreadsheet from taking text for a formula."""
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and _FORMULA_GUARD.match(cell) else cell


def _read_columns(
    rows: Iterator[_Row], header: _Row, has_header: bool, headings: Sequence[str]
) -> tuple[list[int], list[_Column]]:
    width = len(headings)
    lines: list[int] = []
    cells: list[str] = []
    for line, row in rows:
        # Joined files repeat the header.
        if line < header.line or (has_header and row == header.cells):
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise LifelongError(
                    f"Line {line} has {len(row)} cells, but the table has {width} columns. "
                    "Put quotation marks around a cell that holds the delimiter."
                )
            row = (row + [""] * width)[:width]
        lines.append(line)
        cells += row
        if len(lines) > MAX_ROWS or len(cells) > MAX_CELLS:
            raise LifelongError(
                f"The table passes the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells."
            )
    return lines, [
        _Column(heading, _key(heading), list(map(_text, cells[position::width])))
        for position, heading in enumerate(headings)
    ]


def _refuse_boxes(columns: Sequence[_Column]) -> None:
    if boxes := [column.heading for column in columns if _BOX_HEADING.fullmatch(column.key)]:
        raise LifelongError(
            f"The table holds boxes or outlines ({some_of(boxes)}), as a detector takes them. "
            "This model gives one class to a whole image: list each image once, with its class."
        )


def _find_split(
    columns: Sequence[_Column], lines: Sequence[int]
) -> tuple[_Column | None, list[str] | None]:
    found = []
    for column in columns:
        if _rank(column.key, _LABEL_HEADINGS) == 0:
            continue
        if flag := _IS_PART_HEADING.fullmatch(column.key):
            role = plain_role(flag[1]) or TEST
            if _is_yes_or_no(column):
                yes, no = role, TEST if role == TRAIN else TRAIN
                found.append((column, [yes if c.lower() in _YES else no for c in column.cells]))
            continue
        is_named = _SPLIT_HEADING.fullmatch(column.key)
        if not is_named and not all(plain_role(c) or not c for c in column.cells[:ROWS_SAMPLED]):
            continue
        roles = {cell: plain_role(cell) if cell else TRAIN for cell in set(column.cells)}
        if is_named and None in roles.values():
            row = next(i for i, cell in enumerate(column.cells) if not roles[cell])
            raise LifelongError(
                f"Line {lines[row]} has {column.cells[row]!r} under {column.heading!r}. A part is "
                "train, test or val; an empty cell is train."
            )
        if is_named or (None not in roles.values() and any(column.cells)):
            found.append((column, [roles[cell] or TRAIN for cell in column.cells]))
    if len(found) > 1:
        names = " and ".join(repr(column.heading) for column, _ in found)
        raise LifelongError(f"The columns {names} each give a split. Keep one of them.")
    return found[0] if found else (None, None)


def _is_yes_or_no(column: _Column) -> bool:
    return any(column.cells) and _YES_OR_NO.issuperset(map(str.lower, set(column.cells)))


def _find_labels(columns: Sequence[_Column], lines: Sequence[int]) -> tuple[list[str], str, bool]:
    """Return the labels, where they came from, and whether that is a guess."""
    rest = [
        column
        for column in columns
        if any(column.cells)
        and not _DETAIL_HEADING.fullmatch(column.key)
        and _rank(column.key, _FILE_HEADINGS) == len(_FILE_HEADINGS)
    ]
    ranks = [_rank(column.key, _LABEL_HEADINGS) for column in columns]
    named = [c for c, rank in zip(columns, ranks, strict=True) if rank == min(ranks) < 2]
    flags = [c for c in columns if c.key and _is_yes_or_no(c) and (c in rest or len(rest) > 1)]
    # One class among one-hot columns may itself be called "target" or "y".
    is_one_hot = len(flags) > 1 and len(flags) >= len(rest) and _hot_counts(flags) <= {0, 1}
    if named and not (is_one_hot and len(flags) > 2 and all(c in flags for c in named)):
        column = _only_one(named)
        return _class_names(column, lines), f"labels in {column.heading!r}", False
    if len(flags) > 1 and (all(c in flags for c in rest) or _hot_counts(flags) == {1}):
        return _from_one_hot(flags, lines), f"labels in {len(flags)} one-hot columns", False
    if not rest:
        return [NO_CLASS] * len(lines), "no labels", False
    if len(rest) == 1 and 2 * len(set(rest[0].cells)) <= max(len(lines), ROWS_SAMPLED // 5):
        return _class_names(rest[0], lines), f"labels in {rest[0].heading!r}", True
    raise UnclearTableError(
        f"It is unclear which column holds the labels: {some_of([c.heading for c in rest])}. "
        "Head it 'label'."
    )


def _only_one(columns: Sequence[_Column]) -> _Column:
    """Return the label column. Of a class's number and its name, the name is the better one."""
    filled = [column for column in columns if any(column.cells)] or columns[:1]
    groups = len(set(zip(*(column.cells for column in filled), strict=True)))
    texts = [
        c for c in filled if not all(_WHOLE.fullmatch(cell) for cell in set(c.cells) - _MISSING)
    ]
    rivals = texts or filled
    if any(len(set(c.cells)) != groups for c in filled) or any(
        column.cells != rivals[0].cells for column in rivals
    ):
        names = " and ".join(repr(column.heading) for column in filled)
        raise LifelongError(
            f"The columns {names} may each hold the labels, and they differ. Keep one of them."
        )
    return rivals[0]


def _class_names(column: _Column, lines: Sequence[int]) -> list[str]:
    values = set(column.cells) - _MISSING
    names = {value: value for value in values}
    wholes = [_WHOLE.fullmatch(value) for value in values]
    if all(wholes):  # pandas writes 3.0 in a column that has gaps.
        names = {whole[0]: whole[1] for whole in wholes if whole}
    elif all(_WHOLE.fullmatch(value) or _FRACTION.fullmatch(value) for value in values):
        row = next(i for i, c in enumerate(column.cells) if c in values and not _WHOLE.fullmatch(c))
        raise UnclearTableError(
            f"Line {lines[row]} has {column.cells[row]!r} under {column.heading!r}, which is a "
            "measurement. A label is a name or a whole number."
        )
    if several := _lists_among(values):
        row = next(i for i, cell in enumerate(column.cells) if cell in several)
        raise _multi_label(lines[row], column.cells[row])
    return [names.get(cell, NO_CLASS) for cell in column.cells]


def _lists_among(values: set[str]) -> set[str]:
    """Return the labels that are lists of other labels, if the table makes a habit of them."""

    def is_list(value: str) -> bool:
        marked, spaced = _LIST_MARK.split(value), value.split(" ")
        if len(marked) > 1:
            return value.startswith("[") or not values.isdisjoint(marked)
        return len(spaced) > 1 and values.issuperset(spaced)

    # Among many classes, "baseball bat" may well stand beside "baseball" and "bat".
    lists = set(filter(is_list, values))
    return lists if len(lists) >= LIST_SHARE * len(values) else set()


def _hot_counts(columns: Sequence[_Column]) -> set[int]:
    rows = set(zip(*(column.cells for column in columns), strict=True))
    return {sum(cell.lower() in _YES for cell in row) for row in rows}


def _from_one_hot(columns: Sequence[_Column], lines: Sequence[int]) -> list[str]:
    labels = [NO_CLASS] * len(lines)
    for column in columns:
        yes = {cell for cell in set(column.cells) if cell.lower() in _YES}
        for row in (row for row, cell in enumerate(column.cells) if cell in yes):
            if labels[row]:
                raise _multi_label(lines[row], f"{labels[row]}, {column.heading}")
            labels[row] = _text(column.heading)
    return labels


def _multi_label(line: int, classes: str) -> LifelongError:
    return LifelongError(
        f"Line {line} has several classes ({classes}). Multi-label data is not supported: give "
        "each image one class."
    )
