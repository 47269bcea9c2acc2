"""Estimating what an update cost the old classes, whose images are gone.

Every estimate starts from a class's recall on real held-out images, taken when it was learned, and
estimates only the share of that which later updates have kept. A model without a backbone
does that in drift.py.
"""

from collections.abc import Mapping

import numpy as np

from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.model.model import Model
from tf_lifelong.model.records import Retention
from tf_lifelong.model.statistics_fitting import HeldOut

_BACKBONE_DRAWS, _BACKBONE_DRAWS_PER_PAIR = 2000, (10, 200)
_DOUBT_IMAGES = 5
"""Added to each count of held-out images, so that one error of a tiny class weighs little."""


def current_estimates(model: Model) -> dict[int, tuple[float, float | None]]:
    """Return, by pair, the share of its recall that it has kept, and its estimated recall now."""
    kept = (
        {(r.task, r.label): r.kept_overall for r in model.records[-1].retention}
        if model.records
        else {}
    )
    estimates = {}
    for index, pair in enumerate(model.catalog.pairs):
        names = model.catalog.pair_names(index)
        share, first = kept.get(names, 1.0), model.records[pair.task_id].class_scores.get(names[1])
        estimates[index] = share, None if first is None else first * share
    return estimates


def from_confusions(previous: Model, model: Model, held_out: HeldOut) -> tuple[Retention, ...]:
    """Estimate for a model with a backbone, whose old classes lose only what new ones take.

    The new classes' real images show that in two ways, and the larger counts. Confusion is about
    as common one way as the other. And where a new class wins, the odds of an old class at the new
    class's images say how many of the old class's own lie there (importance sampling).
    """
    catalog, before = model.catalog, previous.catalog
    lost, estimates = np.zeros(len(catalog.classes) + 1), current_estimates(previous)
    for class_id in np.unique(held_out.class_ids[held_out.class_ids != UNLABELLED]):
        logits = held_out.logits[held_out.class_ids == class_id]
        answers = logits.argmax(axis=1)
        won = logits[answers == class_id]
        odds = np.exp((won - won[:, class_id, None]) / model.temperature).sum(axis=0)
        taken = np.maximum(np.bincount(answers, minlength=len(odds)), odds)
        taken = np.append(taken, 0) / (len(answers) + _DOUBT_IMAGES)
        taken[class_id] = 0
        if class_id < len(before.classes) and taken.any():
            # A known class had its usual share already, and its new images move it only in part.
            own = np.flatnonzero(before.pair_classes == class_id)
            usual = 1 - np.mean([estimates[pair][1] or 0 for pair in own.tolist()]) / 100
            part = (
                1
                - before.pair_images[own].sum()
                / catalog.pair_images[catalog.pair_classes == class_id].sum()
            )
            taken *= part * max(0, 1 - usual / taken.sum())
        lost += taken
    kept = np.minimum((1 - lost[before.pair_classes]).clip(min=0), _kept_of_draws(previous, model))
    return as_records(previous, dict(enumerate(kept)), {})


def _kept_of_draws(previous: Model, model: Model) -> np.ndarray:
    """Return, by pair, the share of draws from its Gaussian that stay in its class.

    Draws are far easier than real images. They show only a new class on top of an old one, so
    only the two old classes that are nearest to each new prototype are drawn.
    """
    statistics, rng = previous.statistics, np.random.default_rng(0)
    if not (statistics and model.statistics and previous.catalog.classes):
        return np.ones(len(previous.catalog.pairs))
    each = int(np.clip(_BACKBONE_DRAWS // len(statistics), *_BACKBONE_DRAWS_PER_PAIR))
    new = model.statistics.select(model.statistics.pair >= len(previous.catalog.pairs))
    logits, _ = previous.scorer.gaussians.logits(np.vstack(new.mean[:, None] + new.prototypes))
    near = np.isin(previous.catalog.pair_classes[statistics.pair], np.argsort(logits)[:, -2:])
    draws = np.vstack([statistics.draw(row, each, rng) for row in np.flatnonzero(near).tolist()])
    pairs, draws = statistics.pair[near].repeat(each), draws.astype(np.float32)
    truth = previous.catalog.pair_classes[pairs]
    was, now = (m.scorer.gaussians.logits(draws)[0].argmax(axis=1) for m in (previous, model))
    # Old classes that coincide trade draws at any change, which is no doing of the new task.
    updated = model.catalog.pair_classes[model.catalog.newest_pairs]
    traded = (was == truth) & ~np.isin(now, updated) & ~np.isin(truth, updated)
    before, after = (
        np.bincount(pairs, right, len(previous.catalog.pairs))
        for right in (was == truth, (now == truth) | traded)
    )
    return (after + _DOUBT_IMAGES) / (before + _DOUBT_IMAGES)


def as_records(
    previous: Model, kept: Mapping[int, float], drawing: Mapping[int, float]
) -> tuple[Retention, ...]:
    """Return a record for each old pair, from what the classifier and the generator kept of it."""
    records = []
    for pair, (so_far, _) in current_estimates(previous).items():
        (task, label), share = previous.catalog.pair_names(pair), float(kept.get(pair, 1))
        overall = min(1.0, so_far * share)
        first = previous.records[previous.catalog.pairs[pair].task_id].class_scores.get(label)
        records.append(
            Retention(
                task=task,
                label=label,
                kept=min(1.0, share),
                kept_overall=overall,
                estimated_score=None if first is None else first * overall,
                drawing_kept=min(1.0, drawing[pair]) if pair in drawing else None,
            )
        )
    return tuple(records)
