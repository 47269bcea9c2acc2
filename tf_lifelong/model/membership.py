"""Telling whether a test set holds images that the model trained on."""

from dataclasses import dataclass

import numpy as np

from tf_lifelong.data.task import UNLABELLED, Split
from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.tables import Table

_CODES_PER_IMAGE = 32
_SIGNIFICANCE = 0.01


@dataclass(frozen=True, eq=False)
class TrainingFilter(Table):
    """A coarse hash of each training image, as in a Bloom filter.

    One in 32 other images of the class matches by chance, so a match proves nothing about a single
    image. Many matches show that a source overlaps with the training data.
    """

    modulus: np.ndarray
    code: np.ndarray

    @classmethod
    def of(cls, catalog: Catalog, train: Split) -> TrainingFilter:
        """Return the filter of the catalog's last task, whose labels are class ids."""
        digests, tables = train.digests(), []
        for pair in catalog.newest_pairs:
            own = digests[train.labels == catalog.pairs[pair].class_id]
            modulus = _CODES_PER_IMAGE * len(own)
            code = np.unique(own % np.uint64(modulus)).astype(np.uint32)
            pairs, moduli = np.full(len(code), pair, np.int32), np.full_like(code, modulus)
            tables.append(cls(pairs, moduli, code))
        return cls.joined(tables)

    def trained_on(self, catalog: Catalog, images: Split, class_ids: np.ndarray) -> np.ndarray:
        """Return a mask of the matching images, or of none if chance explains their number."""
        from scipy.stats import poisson

        digests, matches, expected = images.digests(), np.zeros(len(images), bool), 0.0
        for pair, modulus in np.unique(np.column_stack([self.pair, self.modulus]), axis=0):
            class_id = catalog.pairs[pair].class_id
            asked = (class_ids == class_id) | (class_ids == UNLABELLED) | (class_id == UNLABELLED)
            codes = self.code[(self.pair == pair) & (self.modulus == modulus)]
            matches[asked] |= np.isin(digests[asked] % np.uint64(modulus), codes)
            expected += asked.sum() / _CODES_PER_IMAGE
        return matches & (poisson.sf(matches.sum() - 1, expected) < _SIGNIFICANCE)
