"""What all sources share: the way from batches of images to a task."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Self

import numpy as np

from tf_lifelong.data.labels import class_counts, name_classes, printable
from tf_lifelong.data.readers.chunks import Chunk, Notes
from tf_lifelong.data.readers.value_range import (
    UNIT_RANGES,
    blank_share,
    choose_8_bit_range,
    choose_value_range,
    describe_range,
    level_spans,
)
from tf_lifelong.data.scenarios import hold_out_by_content, keep_trained_classes
from tf_lifelong.data.task import UNLABELLED, Extractor, Split, Task, build_split
from tf_lifelong.errors import LifelongError, some_of
from tf_lifelong.images import BINARY_RANGE, ImageError, Preprocessing, Shape, ValueRange

logger = logging.getLogger(__name__)

TRAIN, TEST = "train", "test"
FEWEST_TO_LEARN = 10
FEWEST_TO_TEST = 5


@dataclass(frozen=True)
class ReadOptions:
    """The choices in reading a source that are not stored with the model."""

    seed: int = 0
    """Picks the hold-out."""
    skip_bad: bool = False
    """Whether to go on without the files that cannot be read."""
    value_range: ValueRange | None = None
    """The values that become black and white, for pixels of every type."""
    holdout: float = 0.1
    """The share of each class to test on, where the source has no test part."""
    name: str | None = None
    """The task's name, in place of the source's own."""
    tfds_dir: str | Path | None = None
    """Where TensorFlow Datasets keeps its data."""


@dataclass(frozen=True)
class Decoded:
    """Some parts of a source in one store, in input order."""

    images: Split
    parts: np.ndarray
    """For each image, the name of its part."""
    class_names: tuple[str, ...]
    bare_labels: bool
    notes: Notes
    blank_share: float = 0.0
    """The share of nearly blank training images, where they were decoded to be learned."""


class Source(ABC):
    """Images that have been found but not yet decoded.

    A subclass sets `shape` and `parts`, and yields the batches of a part.
    """

    shape: Shape
    """The height, width and channels that the images have, or typically have."""
    parts: tuple[str, ...]
    """`TRAIN`, `TEST` or both, and then any that only `load_all` reads."""
    label_names: Sequence[str] | None = None
    """The names of the integer labels, where the source gives them."""
    numbered_labels: bool = False
    """Whether those names are only numbers, which say no more than bare integer labels do."""
    label_problem: str | None = None
    """Why the labels cannot be trusted. The images can still be encoded."""
    layout: str | None = None
    """How the images, their classes and their parts were found, in words."""
    value_range: ValueRange | None = None
    """The range that the last load scaled by; `None` if it used 8-bit pixels as they are."""
    range_8_bit: ValueRange | None = None
    """The range by which the last load scaled 8-bit pixels."""
    test_factors: np.ndarray | None = None
    """The true generative factors of the test images, where the source gives them."""
    skipped_files: Sequence[str] = ()
    """Files that are not images."""
    extractor: Extractor | None = None

    def __init__(self, default_name: str, options: ReadOptions) -> None:
        self.name = printable(options.name or default_name)
        self.options = options

    @abstractmethod
    def batches(self, part: str, preprocessing: Preprocessing) -> Iterator[Chunk]:
        """Yield one part's images in input order."""

    def through(self, extractor: Extractor | None) -> Self:
        """Return this source, keeping of each image only what `extractor` makes of it."""
        if extractor is None:
            return self
        twin = copy(self)
        twin.extractor = extractor
        return twin

    def load(self, preprocessing: Preprocessing) -> Task:
        """Return the task to learn."""
        if self.layout and not self.label_problem:
            logger.info("%s: %s.", self.name, self.layout)
        decoded = self.require(preprocessing, self.task_parts, to_learn=True)
        if obstacle := self.obstacle_to_learning(decoded):
            raise LifelongError(f"{self.name}: {obstacle}")
        task = self.as_task(decoded)
        if not len(task.train):
            raise LifelongError(f"{self.name} has only a test part, so there is nothing to learn.")
        # Class statistics learn from few images, and are tested on all of them in turn.
        for message in () if self.extractor else small_class_warnings(task):
            logger.warning("%s: %s", self.name, message)
        return task

    def load_test(self, preprocessing: Preprocessing) -> Task:
        """Return a task that only tests: on the test part, or on all images if there is none."""
        return self.as_test(self.require(preprocessing, [self.test_part]))

    def load_all(
        self, preprocessing: Preprocessing
    ) -> tuple[Split, tuple[str, ...], list[str] | None]:
        """Return every image in input order, the class names, and the paths of files."""
        decoded = self._decode_usable(preprocessing, self.parts, to_learn=False)
        return decoded.images, decoded.class_names, decoded.notes.paths or None

    @property
    def task_parts(self) -> list[str]:
        """The parts from which a task is made."""
        return [part for part in self.parts if part in (TRAIN, TEST)] or [self.parts[0]]

    @property
    def test_part(self) -> str:
        """The part to score a model on that has not learned from this source."""
        return TEST if TEST in self.parts else self.parts[0]

    def remember_range(self, preprocessing: Preprocessing) -> Preprocessing:
        """Return what a model stores once it has learned this source. Earlier ranges stay."""
        # Zeros and ones need no stored range, and it would turn every later photo white.
        chosen = self.range_8_bit if self.range_8_bit != BINARY_RANGE else None
        return replace(
            preprocessing,
            value_range=preprocessing.value_range or self.value_range,
            range_8_bit=preprocessing.range_8_bit or chosen,
        )

    def decode(
        self, preprocessing: Preprocessing, parts: Sequence[str], to_learn: bool = False
    ) -> Decoded:
        """Decode some parts. Bad files are noted and left out."""
        requested = self.options.value_range
        # The ranges are certain only after the last pixel; a right guess saves the second pass.
        guess = replace(
            preprocessing,
            value_range=requested or preprocessing.value_range or UNIT_RANGES[0],
            range_8_bit=requested or preprocessing.range_8_bit,
        )
        decoded, notes, count = self._first_pass(guess, parts, to_learn)
        deep = self.range_8_bit = None
        if notes.extremes:
            stored = preprocessing.value_range
            deep = choose_value_range(self.name, notes.extremes, requested, stored, count, to_learn)
        if notes.peak is not None:
            stored = preprocessing.range_8_bit
            self.range_8_bit = choose_8_bit_range(
                self.name, notes.peak, requested, stored, to_learn
            )
        self.value_range = deep or self.range_8_bit
        chosen = replace(
            guess,
            value_range=deep or guess.value_range,
            range_8_bit=self.range_8_bit or guess.range_8_bit,
        )
        if decoded is None or chosen != guess:
            del decoded
            decoded = self._store(self._chunks(chosen, parts), chosen, parts, to_learn)
        if notes.has_colour and preprocessing.shape[2] == 1:
            logger.warning("%s loses its colour, because the model is grey.", self.name)
        return decoded

    def obstacle_to_learning(self, decoded: Decoded) -> str | None:
        """Return the reason, if there is one, why the decoded images must not be learned."""
        if self.label_problem:
            return self.label_problem
        # A guessed range is the likeliest cause. One that was asked for is given the most trust.
        limit = 1.0 if self.options.value_range else 0.5 if decoded.notes.extremes else 0.9
        if decoded.blank_share < limit:
            return None
        scaling = f", where {describe_range(self.value_range)}" if self.value_range else ""
        return (
            f"{decoded.blank_share:.0%} of the images are nearly blank as the model sees them"
            f"{scaling}. Set value_range to the values of black and white, or choose another "
            "background for drawings on a transparent ground."
        )

    def as_task(self, decoded: Decoded) -> Task:
        """Divide decoded images into those to learn and those to test on."""
        train, test = (decoded.images.subset(decoded.parts == part) for part in (TRAIN, TEST))
        whole = Task(self.name, decoded.class_names, train, test, decoded.bare_labels)
        task = keep_trained_classes(whole)
        if untrained := [name for name in whole.class_names if name not in task.class_names]:
            logger.warning(
                "%s: left out, with no training images: %s.", self.name, some_of(untrained)
            )
        # Some published test parts keep their labels secret.
        can_test = np.any(task.test.labels != UNLABELLED) if task.class_names else len(task.test)
        if can_test:
            return task
        if len(task.test):
            logger.info("%s: the test part has no labels, so a hold-out replaces it.", self.name)
        return hold_out_by_content(task, self.options.holdout, self.options.seed)

    def as_test(self, decoded: Decoded) -> Task:
        """Return decoded images as a task that only tests."""
        test = decoded.images.subset(decoded.parts == self.test_part)
        return Task(
            self.name, decoded.class_names, test.subset(slice(0)), test, decoded.bare_labels
        )

    def require(
        self, preprocessing: Preprocessing, parts: Sequence[str], to_learn: bool = False
    ) -> Decoded:
        """Decode some parts. Raise on doubtful labels, and on bad files that are not skipped."""
        if self.label_problem:
            raise LifelongError(f"{self.name}: {self.label_problem}")
        return self._decode_usable(preprocessing, parts, to_learn)

    def _decode_usable(
        self, preprocessing: Preprocessing, parts: Sequence[str], to_learn: bool
    ) -> Decoded:
        if self.skipped_files:
            logger.info("%s: files skipped as not images: %d.", self.name, len(self.skipped_files))
        decoded = self.decode(preprocessing, parts, to_learn)
        if bad_files := decoded.notes.bad_files:
            listing = "".join(f"\n  {file}" for file in bad_files)
            if not self.options.skip_bad or not len(decoded.images):
                advice = ", or skip bad files (skip_bad)" if len(decoded.images) else ""
                raise LifelongError(
                    f"{self.name} has files that cannot be used. Mend or remove them{advice}:"
                    + listing
                )
            logger.warning("%s: bad files skipped: %d.%s", self.name, len(bad_files), listing)
        return decoded

    def _chunks(
        self, preprocessing: Preprocessing, parts: Sequence[str]
    ) -> Iterator[tuple[str, Chunk]]:
        for part in parts:
            for chunk in self.batches(part, preprocessing):
                yield part, chunk

    def _first_pass(
        self, guess: Preprocessing, parts: Sequence[str], to_learn: bool
    ) -> tuple[Decoded | None, Notes, int]:
        """Decode by the guessed ranges. If they are doubtful, spare the backbone and only look."""
        chunks = self._chunks(guess, parts)
        if self.extractor and not self.options.value_range:
            with errors_naming(self.name):
                start = list(islice(chunks, 1))
                chunks = chain(start, chunks)
                if any(chunk.notes.extremes or chunk.notes.peak == 1 for _, chunk in start):
                    notes, count = Notes(), 0
                    for _, chunk in chunks:
                        notes.add(chunk.notes)
                        count += len(chunk.images)
                    return None, notes, count
        decoded = self._store(chunks, guess, parts, to_learn)
        return decoded, decoded.notes, len(decoded.images)

    def _store(
        self,
        chunks: Iterator[tuple[str, Chunk]],
        preprocessing: Preprocessing,
        parts: Sequence[str],
        to_learn: bool,
    ) -> Decoded:
        notes, labels, spans, sizes = Notes(), [], [], dict.fromkeys(parts, 0)
        # One hot pixel stretches such a range, and is then all that shows.
        may_be_stretched = not self.options.value_range and (
            preprocessing.value_range not in UNIT_RANGES
        )

        def images() -> Iterator[np.ndarray]:
            for part, chunk in chunks:
                notes.add(chunk.notes)
                labels.append(chunk.labels)
                sizes[part] += len(chunk.images)
                if not len(chunk.images):
                    continue
                if to_learn and part == TRAIN:
                    is_deep = chunk.notes.extremes is not None
                    spans.append(level_spans(chunk.images, may_be_stretched and is_deep))
                yield chunk.images

        with errors_naming(self.name):
            split = build_split(images(), preprocessing.shape, self.extractor)
            if not labels:
                raise LifelongError("There are no images.")
            classes = name_classes(np.concatenate(labels), self.label_names)
        return Decoded(
            replace(split, labels=classes.labels, path_store=notes.paths),
            np.repeat(list(sizes), list(sizes.values())),
            classes.names,
            classes.bare or (self.numbered_labels and bool(classes.names)),
            notes,
            blank_share(spans) if spans else 0.0,
        )


@contextmanager
def errors_naming(subject: object) -> Iterator[None]:
    """Say which source or file a problem is about."""
    try:
        yield
    except (ImageError, LifelongError) as error:
        raise LifelongError(printable(f"{subject}: {error}")) from error


def small_class_warnings(task: Task) -> list[str]:
    """Return a sentence on the classes too small to learn, and one on those too small to test."""
    messages = []
    for verb, split, fewest in (
        ("learn", task.train, FEWEST_TO_LEARN),
        ("test", task.test, FEWEST_TO_TEST),
    ):
        counts = zip(task.class_names, class_counts(split, len(task.class_names)), strict=True)
        if small := [f"{name} ({count})" for name, count in counts if count < fewest]:
            messages.append(f"too few images to {verb} well (under {fewest}): {some_of(small)}.")
    return messages
