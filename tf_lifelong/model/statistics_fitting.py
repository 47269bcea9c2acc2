"""Fitting a task's class statistics, and calibrating them on images that they did not see."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tf_lifelong.backbones.backbone import Backbone
from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.covariance import PooledCovariance
from tf_lifelong.model.head import GaussianHead
from tf_lifelong.model.novelty import TEMPERATURES, Calibration, NoveltyHead
from tf_lifelong.model.statistics import ClassStatistics
from tf_lifelong.model.threads import one_blas_thread

_FOLDS = 3
_TAIL, _CROSS_VALIDATED_TAIL = 0.95, 0.93
"""The second is lower, since the finished statistics fit better than those of a fold."""
_MOST_PER_FOLD = 2000
_SELF_TRAINING_SHARES = (0.3, 0.6, 0.9)
_DOUBT_OF_USUAL_TEMPERATURE = 1.0
"""A temperature e times too low for the usual one costs as much as this many confident errors."""


class HeldOut(NamedTuple):
    """What the model made of real images of the newest task that it had not learned."""

    rows: np.ndarray
    """Which images they were."""
    class_ids: np.ndarray
    logits: np.ndarray
    strangeness: np.ndarray


def fit_task(
    catalog: Catalog, features: np.ndarray, class_ids: np.ndarray, typical_variance: np.ndarray
) -> ClassStatistics:
    """Return a Gaussian for each pair of the catalog's last task."""

    def fit(pair: int) -> ClassStatistics:
        own = features[class_ids == catalog.pairs[pair].class_id]
        return ClassStatistics.fit(pair, own, typical_variance)

    # One class's matrices are too small to share out, so each thread takes whole classes.
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # Of empty clusters.
        one_blas_thread(),
        ThreadPoolExecutor(os.process_cpu_count()) as pool,
    ):
        return ClassStatistics.joined(pool.map(fit, catalog.newest_pairs))


def self_train(
    catalog: Catalog, features: np.ndarray, class_ids: np.ndarray, backbone: Backbone
) -> tuple[np.ndarray, np.ndarray]:
    """Return labels for a partly labelled task: for the confident images, and for all.

    Each round refits the task's Gaussians with more of each class's most confident images.
    """
    own = np.sort(catalog.pair_classes[catalog.newest_pairs])
    missing, confident, guessed = np.flatnonzero(class_ids == UNLABELLED), class_ids, class_ids
    if not len(missing) or own[0] == UNLABELLED:
        return confident, guessed
    # The earlier tasks take no part, so that their order cannot matter.
    pairs = (p._replace(task_id=0, class_id=i) for i, p in enumerate(catalog.pairs[-len(own) :]))
    alone = Catalog(catalog.tasks[-1:], tuple(map(str, own)), tuple(pairs))
    typical_variance = backbone.typical_variance(features.shape[1])
    for share in _SELF_TRAINING_SHARES:
        labels = np.where(confident == UNLABELLED, UNLABELLED, np.searchsorted(own, confident))
        pooled = PooledCovariance(fit_task(alone, features, labels, typical_variance))
        head = GaussianHead(pooled, alone, backbone.record.embedding_size)
        logits, _ = head.logits(features[missing])
        best, margins = logits.argmax(axis=1), np.ptp(np.sort(logits)[:, -2:], axis=1)
        confident, guessed = class_ids.copy(), class_ids.copy()
        guessed[missing] = own[best]
        for label in np.unique(best):
            sure = (best == label) & (margins >= np.quantile(margins[best == label], 1 - share))
            confident[missing[sure]] = own[label]
    return confident, guessed


def cross_validate(
    earlier: PooledCovariance | None,
    catalog: Catalog,
    features: np.ndarray,
    class_ids: np.ndarray,
    folds: np.ndarray,
    backbone: Backbone,
) -> list[HeldOut]:
    """Score each fold of a task's images by statistics fitted to the others."""
    results, typical_variance = [], backbone.typical_variance(features.shape[1])
    for fold in range(_FOLDS):
        held = folds == fold
        held &= np.isin(class_ids, class_ids[~held])
        if held.any():
            fitted = fit_task(catalog, features[~held], class_ids[~held], typical_variance)
            # The head favours small classes, and must not favour these more than it finally will.
            members = class_ids == catalog.pair_classes[fitted.pair, None]
            whole, kept = members.sum(axis=1), members[:, ~held].sum(axis=1)
            fitted = replace(fitted, count=(fitted.count * whole // kept).astype(np.int32))
            joined = ClassStatistics.joined([earlier.statistics if earlier else None, fitted])
            pooled = PooledCovariance(joined, earlier)
            rows = np.flatnonzero(held)
            head = GaussianHead(pooled, catalog, backbone.record.embedding_size)
            logits, _ = head.logits(features[rows])
            strangeness = NoveltyHead(pooled).strangeness(features[rows])
            results.append(HeldOut(rows, class_ids[rows], logits, strangeness))
    return results


def deal_folds(digests: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Return each image's fold, by its content, so that duplicates stay together.

    In a large task, most images are in none: a sample is enough to calibrate on.
    """
    count = max(_FOLDS, int(eligible.sum()) // _MOST_PER_FOLD)
    return np.where(eligible, (digests % np.uint64(count)).astype(int), -1)


def calibrate(catalog: Catalog, held_out: HeldOut, cross_validated: bool) -> Calibration | None:
    """Return what the held-out images show about each pair of the last task that has any."""
    rows, levels = [], (0.5, _CROSS_VALIDATED_TAIL if cross_validated else _TAIL)
    for pair in catalog.newest_pairs:
        own = held_out.class_ids == catalog.pairs[pair].class_id
        if images := int(own.sum()):
            # With few images, the highest of them stands for the 95th percentile.
            quantiles = np.quantile(held_out.strangeness[own], levels, axis=0, method="weibull")
            gaps = overconfidence(held_out.logits[own], held_out.class_ids[own])
            values = images, quantiles, gaps, max(0, len(catalog.classes) - 1)
            rows.append(
                Calibration(
                    np.array([pair], np.int32), *(np.array([v], np.float32) for v in values)
                )
            )
    return Calibration.joined(rows) if rows else None


def overconfidence(logits: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
    """Return the summed confidence at each of `TEMPERATURES`, less the number of right answers."""
    logits, class_ids = logits[class_ids != UNLABELLED], class_ids[class_ids != UNLABELLED]
    if not len(logits):
        return np.zeros(len(TEMPERATURES))
    below = (logits - logits.max(axis=1, keepdims=True)).astype(np.float32)
    confidence = [np.sum(1 / np.exp(below / float(t)).sum(axis=1)) for t in TEMPERATURES]
    return np.array(confidence) - np.sum(logits.argmax(axis=1) == class_ids)


def choose_temperature(gaps: np.ndarray | float, usual: float) -> float:
    """Return the temperature at which confidence equals accuracy. Without errors, any low one
    would do, so it is drawn toward `usual`."""
    falling = gaps + _DOUBT_OF_USUAL_TEMPERATURE * np.log(usual / TEMPERATURES)
    return float(np.exp(np.interp(0, -falling, np.log(TEMPERATURES))))
