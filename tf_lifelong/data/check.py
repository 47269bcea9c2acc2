"""Report what training would see in a source, and everything that is wrong with it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tf_lifelong.data.readers import (
    DEFAULT_OPTIONS,
    ReadOptions,
    SourceLike,
    choose_shape,
    open_source,
)
from tf_lifelong.data.readers.chunks import BadFile
from tf_lifelong.data.readers.source import Decoded, small_class_warnings
from tf_lifelong.data.readers.value_range import describe_range
from tf_lifelong.data.task import UNLABELLED, Task
from tf_lifelong.images import Preprocessing, Shape, ValueRange, fit_nhwc

UNLABELLED_ROW = "(unlabelled)"
EXAMPLES_SHOWN = 10
_BARE_LABELS_NOTE = (
    "Note: the labels are bare numbers. A model that has the same ones needs --classes shared or "
    "--classes new."
)


@dataclass(frozen=True)
class SourceCheck:
    """The findings on one source. `str()` gives them as text."""

    task: Task
    """What training would get, without the bad files."""
    natural_shape: Shape
    input_shape: Shape
    """The shape at which the model takes the images. `task` may hold them smaller."""
    value_range: ValueRange | None
    skipped_files: Sequence[str]
    bad_files: Sequence[BadFile]
    duplicates: Sequence[tuple[str, str]]
    """Each test image whose fitted pixels equal a training image's, with that image."""
    ok: bool
    """Whether training would start."""
    layout: str | None = None
    """How the images, their classes and their parts were found."""
    problem: str | None = None
    """What keeps the source from being learned, apart from bad files."""
    shape_without_backbone: Shape | None = None
    """Given where training has yet to choose whether there is a backbone."""

    def sheet_rows(self, per_class: int) -> dict[str, np.ndarray]:
        """Return training images as the model gets them, spread evenly over each class."""
        rows = {}
        for name, label in self._groups():
            members = np.flatnonzero(self.task.train.labels == label)
            if count := min(per_class, len(members)):
                spread = np.arange(count) * len(members) // count
                rows[name] = self.task.train.images(members[spread])
        return rows

    def __str__(self) -> str:
        duplicates = [f"{test} = {train}" for test, train in self.duplicates]
        return "\n".join(
            [
                *self._summary(),
                "",
                *self._count_table(),
                "",
                *(f"Note: {message}" for message in small_class_warnings(self.task)),
                *([_BARE_LABELS_NOTE] if self.task.bare_labels else []),
                *_listing("Test images that are also training images", duplicates, EXAMPLES_SHOWN),
                *_listing("Skipped, as not images", self.skipped_files, EXAMPLES_SHOWN),
                *_listing("Bad files", self.bad_files, len(self.bad_files)),
                "",
                "Ready to train." if self.ok else f"Not ready to train: {self._obstacle()}",
            ]
        )

    def _groups(self) -> list[tuple[str, int]]:
        named = [(name, label) for label, name in enumerate(self.task.class_names)]
        return [*named, (UNLABELLED_ROW, UNLABELLED)]

    def _summary(self) -> Iterator[str]:
        natural, fitted, other = (
            "x".join(map(str, shape or ()))
            for shape in (self.natural_shape, self.input_shape, self.shape_without_backbone)
        )
        sees = f"{fitted} with a backbone, and {other} without" if other else fitted
        yield f"Task: {self.task.name}"
        if self.layout:
            yield f"Layout: {self.layout}"
        yield f"Shape: typically {natural}; the model sees {sees}"
        yield f"Values: {describe_range(self.value_range) if self.value_range else '8-bit'}"

    def _count_table(self) -> Iterator[str]:
        splits = (self.task.train, self.task.test)
        counts = [
            (name, [int(np.sum(split.labels == label)) for split in splits])
            for name, label in self._groups()
        ]
        rows = [(name, pair) for name, pair in counts if any(pair)]
        rows.append(("Total", [len(split) for split in splits]))
        width = max(len(name) for name, _ in rows)
        yield f"{'Class':<{width}} {'Train':>9} {'Test':>9}"
        for name, (train, test) in rows:
            yield f"{name:<{width}} {train:>9,} {test:>9,}"

    def _obstacle(self) -> str:
        if self.problem:
            return self.problem
        if not len(self.task.train):
            return "there are no training images."
        return "mend, remove or skip the bad files."


def check_source(
    source: SourceLike,
    preprocessing: Preprocessing | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    thumbnail_shape: Shape | None = None,
) -> SourceCheck:
    """Decode a source as training would, by default for a new model without a backbone.

    Given `thumbnail_shape`, only a thumbnail and a hash of each image stay in memory.
    """
    opened = open_source(source, options)
    if thumbnail_shape:
        opened = opened.through(_Thumbnails(thumbnail_shape))
    preprocessing = preprocessing or Preprocessing(choose_shape([opened]))
    decoded = opened.decode(preprocessing, opened.task_parts, to_learn=True)
    problem = opened.obstacle_to_learning(decoded)
    task, bad_files = opened.as_task(decoded), decoded.notes.bad_files
    return SourceCheck(
        task,
        opened.shape,
        preprocessing.shape,
        opened.value_range,
        opened.skipped_files,
        bad_files,
        duplicates=[
            (_describe(decoded, test), _describe(decoded, train))
            for test, train in _duplicate_rows(task)
        ],
        ok=len(task.train) > 0 and not problem and (opened.options.skip_bad or not bad_files),
        layout=opened.layout,
        problem=problem,
    )


@dataclass(frozen=True)
class _Thumbnails:
    """An extractor without a backbone, so each image's one feature is zero."""

    thumbnail_shape: Shape

    def __call__(self, chunks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        small = Preprocessing(self.thumbnail_shape)
        return ((fit_nhwc(chunk, small), np.zeros((len(chunk), 1), np.float32)) for chunk in chunks)


def _duplicate_rows(task: Task) -> list[tuple[int, int]]:
    train, test = (
        zip(split.digests().tolist(), split.rows.tolist(), strict=True)
        for split in (task.train, task.test)
    )
    train_row = dict(train)
    return [(row, train_row[digest]) for digest, row in test if digest in train_row]


def _describe(decoded: Decoded, row: int) -> str:
    if decoded.notes.paths:
        return decoded.notes.paths[row]
    part = decoded.parts[row]
    return f"{part}[{row - np.argmax(decoded.parts == part)}]"


def _listing(title: str, items: Sequence[object], most: int) -> Iterator[str]:
    yield f"{title}: {len(items):,}"
    yield from (f"  {item}" for item in items[:most])
    if len(items) > most:
        yield f"  and {len(items) - most:,} more"
