"""Sources that are image files: a folder of them, or a single one."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from tf_lifelong.data.labels import match_names, natural_key
from tf_lifelong.data.readers.chunks import BadFile, Chunk, typical_shape
from tf_lifelong.data.readers.decoding import decode_files, read_shape
from tf_lifelong.data.readers.layout import NO_CLASS, FolderLayout, Listing
from tf_lifelong.data.readers.source import TRAIN, Decoded, ReadOptions, Source
from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.images import Preprocessing, Shape

logger = logging.getLogger(__name__)

HEADERS_SAMPLED = 200
# For a folder with no readable header: loading it then names every file and its cause.
UNKNOWN_SHAPE = (1, 1, 1)


class FolderSource(Source):
    """Image files, labelled by the folders that hold them."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._misplaced: Sequence[BadFile] = ()
        self._listings: Mapping[str, Listing]
        if path.is_dir():
            super().__init__(path.name.strip(".") or path.resolve().name, options)
            layout = FolderLayout(path)
            self._listings, self._misplaced = layout.parts, layout.misplaced
            self.skipped_files = layout.skipped
        else:
            super().__init__(path.stem, options)
            self._listings = {TRAIN: [(str(path), NO_CLASS)]}
        self.parts = tuple(self._listings)
        paths, class_names = zip(*chain.from_iterable(self._listings.values()), strict=True)
        self.label_names = sorted(set(class_names) - {NO_CLASS}, key=natural_key)
        match_names((), self.label_names)
        self.shape = _sample_shape(paths)
        for part in self.parts[len(self.task_parts) :]:
            logger.info("%s: %s is used neither to learn nor to test.", self.name, part)

    def batches(self, part: str, preprocessing: Preprocessing) -> Iterator[Chunk]:
        label_of = {name: label for label, name in enumerate(self.label_names or ())}
        files = [(path, label_of.get(name, UNLABELLED)) for path, name in self._listings[part]]
        return decode_files(files, self.shape, preprocessing)

    def decode(self, preprocessing: Preprocessing, parts: Sequence[str]) -> Decoded:
        decoded = super().decode(preprocessing, parts)
        decoded.notes.bad_files.extend(self._misplaced)
        return decoded


def _sample_shape(paths: Sequence[str]) -> Shape:
    sample = paths[:: max(1, len(paths) // HEADERS_SAMPLED)]
    return typical_shape(list(filter(None, map(read_shape, sample))) or [UNKNOWN_SHAPE])
