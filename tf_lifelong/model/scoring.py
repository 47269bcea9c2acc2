"""The outputs of `encode` that follow from features: class, task, embedding and novelty."""

from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType

import numpy as np

from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.covariance import PooledCovariance
from tf_lifelong.model.filter_statistics import FilterDirections, FilterHead, FilterMeans
from tf_lifelong.model.head import GaussianHead, softmax
from tf_lifelong.model.novelty import Calibration, NoveltyHead
from tf_lifelong.model.results import UNKNOWN_ABOVE
from tf_lifelong.model.statistics import ClassStatistics
from tf_lifelong.model.tables import Array, squared_lengths

_CLOSE_MARGIN = 1.5
"""In logits. int8 moves the margin between two classes by less than this."""
_CLOSE_NOVELTY = (0.9, 0.975)


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores the features of a backbone or of the classifier network. `ops` is as in head.py."""

    catalog: Catalog
    statistics: ClassStatistics | None = None
    calibration: Calibration | None = None
    temperature: float = 1.0
    embedding_size: int | None = None
    """How many of a backbone's first features are the embedding; by default all."""
    filter_means: FilterMeans | None = None
    filter_directions: FilterDirections | None = None

    @cached_property
    def pooled(self) -> PooledCovariance:
        assert self.statistics
        return PooledCovariance(self.statistics)

    @cached_property
    def gaussians(self) -> GaussianHead:
        return GaussianHead(self.pooled, self.catalog, self.embedding_size)

    @cached_property
    def novelty(self) -> NoveltyHead:
        return NoveltyHead(self.pooled)

    @cached_property
    def filter_head(self) -> FilterHead | None:
        means = self.filter_means
        return FilterHead(means, self.filter_directions, self.catalog) if means else None

    def recalibrated(self, calibration: Calibration | None, temperature: float) -> Scorer:
        """Return a scorer that reuses this one's heads, which take seconds to build."""
        scorer = replace(self, calibration=calibration, temperature=temperature)
        vars(scorer).update(vars(self) | vars(scorer))
        return scorer

    def of_backbone(self, features: Array, ops: ModuleType = np) -> dict[str, Array]:
        """Return the outputs of a model whose class statistics classify."""
        class_logits, row_logits = self.gaussians.logits(features, ops)
        return {
            "class_probs": softmax(class_logits / self.temperature, ops),
            "task_probs": softmax(row_logits / self.temperature, ops) @ self.gaussians.task_of_row,
            "embedding": _unit(features[:, : self.embedding_size], ops),
            "novelty": self.novelty.novelty(features, self.calibration, ops),
        }

    def of_classifier(
        self, slot_logits: Array, task_logits: Array, features: Array, ops: ModuleType = np
    ) -> dict[str, Array]:
        """Return the outputs of a model whose classifier network classifies."""
        class_probs = softmax(slot_logits / self.temperature, ops)
        if self.catalog.slots != tuple(range(len(self.catalog.classes))):
            class_probs = class_probs @ self.catalog.class_of_slot
        task_probs = softmax(task_logits, ops)
        return {
            "class_probs": class_probs,
            "task_probs": task_probs,
            "embedding": _unit(features, ops),
            "novelty": self._novelty(features, class_probs, task_probs, ops),
        }

    def doubtful(self, features: np.ndarray) -> np.ndarray:
        """Return a mask of the images whose label or `unknown` a small error could change."""
        class_logits, _ = self.gaussians.logits(features)
        novelty = self.novelty.novelty(features, self.calibration, np)
        close = (_CLOSE_NOVELTY[0] < novelty) & (novelty < _CLOSE_NOVELTY[1])
        if class_logits.shape[1] > 1:
            close |= (
                np.ptp(np.sort(class_logits)[:, -2:], axis=1) < _CLOSE_MARGIN * self.temperature
            )
        return close

    @cached_property
    def tasks_without_statistics(self) -> np.ndarray:
        """A mask of the tasks that were learned in format 1, which kept none."""
        covered = self.catalog.pair_tasks[self.statistics.pair] if self.statistics else []
        return ~np.isin(range(len(self.catalog.tasks)), covered)

    def _novelty(
        self, features: Array, class_probs: Array, task_probs: Array, ops: ModuleType
    ) -> Array:
        blind = self.tasks_without_statistics
        if not blind.any():
            return self.novelty.novelty(features, self.calibration, ops)
        # Doubt is all that is known about those tasks' images, and it is no proof of novelty.
        confidence = ops.max(class_probs if self.catalog.classes else task_probs, axis=1)
        doubt = UNKNOWN_ABOVE * (1 - confidence)
        if blind.all():
            return doubt
        share = ops.sum(task_probs * blind.astype(np.float32), axis=1)
        return share * doubt + (1 - share) * self.novelty.novelty(features, self.calibration, ops)


def _unit(rows: Array, ops: ModuleType) -> Array:
    rows = rows + 1e-8  # Features that are all zero still get a direction.
    return rows / ops.sqrt(squared_lengths(rows, ops))
