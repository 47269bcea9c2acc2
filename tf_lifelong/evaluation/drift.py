"""Estimating what an update cost a model without a backbone, whose features drift."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tf_lifelong.data.task import UNLABELLED, Split
from tf_lifelong.evaluation.logits import classifier_features, classifier_logits
from tf_lifelong.evaluation.retention import as_records, current_estimates
from tf_lifelong.model.model import Model
from tf_lifelong.model.novelty import TEMPERATURES, Calibration
from tf_lifelong.model.parts import ENCODER
from tf_lifelong.model.records import Retention
from tf_lifelong.model.statistics import ClassStatistics
from tf_lifelong.model.statistics_fitting import choose_temperature, overconfidence

_PROBES, _PROBES_PER_PAIR = 2000, (8, 200)
_DRAWS, _DRAWS_PER_PAIR = 20_000, (50, 1000)
_PLAIN_WEIGHT, _DETAILED_WEIGHT, _REAL_WEIGHT = 0.38, 0.5, 0.12
"""In the fit of the features' drift: the old classes' probes, the same with real images' detail,
and the new task's real images. The first alone show too little loss, and the last too much."""
_DETAIL_WINDOW = 5
_DRIFT_RIDGE = 0.003
_MOST_REAL_IMAGES = 3000
_HARDNESS = np.linspace(-0.3, 0.9, 25, dtype=np.float32)
_SMOOTHING = 0.01
"""Added to both sides of a ratio of recalls, so that a class that was never learned is not lost."""


@dataclass(frozen=True)
class Drift:
    """How an update moved the features of the classifier network, as a linear map.

    The old classes' statistics describe their real images. Draws from those, sent through the map,
    stand in for the real images far better than generated probes, which are too easy.
    """

    previous: Model
    model: Model
    statistics: ClassStatistics | None = None
    """Those of the old classes, in the new features."""
    logits: Mapping[int, tuple[np.ndarray, np.ndarray]] | None = None
    """Of each old pair's draws, before and after."""
    probes: Split | None = None
    """Drawn by the previous generator, and labelled by pair."""
    probe_features: tuple[np.ndarray, np.ndarray] | None = None
    """Before and after."""

    @classmethod
    def between(
        cls,
        previous: Model,
        model: Model,
        real: Split | None = None,
        features: np.ndarray | None = None,
    ) -> Drift:
        """Fit the map on probes, and on any `real` images, whose new `features` are given."""
        probes, old = _probes(previous), previous.statistics

        def before_and_after(images: Split) -> tuple[np.ndarray, np.ndarray]:
            return classifier_features(previous, images), classifier_features(model, images)

        plain = before_and_after(probes) if probes else None
        if not old:
            return cls(previous, model, probes=probes, probe_features=plain)
        samples = [(*plain, _PLAIN_WEIGHT)] if plain else []
        if real and features is not None:
            rows = np.random.default_rng(0).permutation(len(real))[:_MOST_REAL_IMAGES]
            before = classifier_features(previous, real.subset(rows))
            samples.append((before, features[rows], _REAL_WEIGHT))
            if probes:
                donors = real.images(np.resize(rows, len(probes)))
                samples.append((*before_and_after(_with_detail(probes, donors)), _DETAILED_WEIGHT))
        matrix, offset = _fit_map(samples, old.mean.shape[1])
        logits = {
            pair: (
                _logits_of_draws(previous, draws, responses),
                _logits_of_draws(model, draws @ matrix + offset, responses),
            )
            for pair, draws, responses in _draws(previous)
        }
        return cls(previous, model, old.transformed(matrix, offset), logits, probes, plain)

    def estimates(self) -> tuple[Retention, ...]:
        """Return an estimate for each pair of the previous model."""
        catalog = self.previous.catalog
        kept, drawing = self._probe_shares()
        for pair, logits in (self.logits or {}).items():
            before, after = (
                np.mean(x.argmax(axis=1) == catalog.pairs[pair].class_id) for x in logits
            )
            kept[pair] = (after + _SMOOTHING) / (before + _SMOOTHING)
        return as_records(self.previous, kept, drawing)

    def temperature(self, calibration: Calibration | None) -> float:
        """Return the temperature at which confidence equals accuracy, each pair counting alike:
        on the new pairs' real held-out images, and on the old pairs' draws."""
        classes, gaps, images = self.previous.catalog.pair_classes, [], 0.0
        for pair, (_, logits) in (self.logits or {}).items():
            gaps.append(overconfidence(logits, np.full(len(logits), classes[pair])) / len(logits))
            images += len(logits)
        if calibration and (fresh := calibration.select(calibration.pair >= len(classes))):
            gaps += list(fresh.overconfidence / fresh.images[:, None])
            images += fresh.images.sum()
        return choose_temperature(images * np.mean(gaps or [0 * TEMPERATURES], axis=0), usual=1)

    def _probe_shares(self) -> tuple[dict[int, float], dict[int, float]]:
        """Return by pair what the classifier kept, and what the generator kept (eq. 10 and 11).

        Each can fail alone. So the new classifier judges the old generator's images, and the old
        classifier judges the new generator's.
        """
        previous, model, old = self.previous, self.model, self.probes
        if not (old and self.probe_features):
            return {}, {}
        new = Split.of(model.generate_pairs(old.labels, np.random.default_rng(0)).x, old.labels)
        before = _probe_scores(previous, old, self.probe_features[0])
        one_more = len(set(old.labels)) / len(old)
        classifier, generator = (
            {pair: (after[pair] + one_more) / (score + one_more) for pair, score in before.items()}
            for after in (
                _probe_scores(model, old, self.probe_features[1]),
                _probe_scores(previous, new, classifier_features(previous, new)),
            )
        )
        return classifier, generator


def _fit_map(
    samples: list[tuple[np.ndarray, np.ndarray, float]], size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted ridge regression from old features to new, drawn toward no change."""
    identity = np.eye(size, dtype=np.float32)
    if not samples:
        return identity, np.zeros(size, np.float32)
    before, after = (np.vstack([sample[i] for sample in samples]) for i in (0, 1))
    weights = np.concatenate(
        [np.full(len(x), weight / len(x), np.float32) for x, _, weight in samples]
    )
    weights /= weights.sum()
    centred = before - weights @ before
    covariance = (centred.T * weights) @ centred
    ridge = _DRIFT_RIDGE * np.trace(covariance) / size + 1e-12
    matrix = identity + np.linalg.solve(
        covariance + ridge * identity, (centred.T * weights) @ (after - before)
    )
    return matrix, weights @ after - weights @ before @ matrix


def _draws(model: Model) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each labelled pair, with features and responses as hard to classify as its real images.

    The network has learned the images behind its statistics, and finds them easier than others. So
    its features move toward the centre of all classes until the pair has its estimated recall.
    """
    statistics, head, rng = model.statistics, model.scorer.filter_head, np.random.default_rng(0)
    assert statistics
    estimates, centre = current_estimates(model), statistics.mean.mean(axis=0)
    each = int(np.clip(_DRAWS // len(statistics), *_DRAWS_PER_PAIR))
    for pair in np.unique(statistics.pair).tolist():
        if (class_id := model.catalog.pairs[pair].class_id) == UNLABELLED:
            continue
        rows = np.flatnonzero(statistics.pair == pair)
        features = np.vstack([statistics.draw(row, each, rng) for row in rows.tolist()]).astype(
            np.float32
        )
        inward = np.repeat(centre - statistics.mean[rows], each, axis=0)
        responses = head.draw(pair, each, rng) if head else np.zeros(0)
        hardness = 0.0
        if (recall := estimates[pair][1]) is not None:
            start = _logits_of_draws(model, features, responses)
            end = _logits_of_draws(model, features + inward, responses)
            recalls = [
                np.mean((start + h * (end - start)).argmax(axis=1) == class_id) for h in _HARDNESS
            ]
            # Among shares that fit alike, as when every draw is right, the smallest move wins.
            hardness = _HARDNESS[
                np.argmin(np.abs(np.array(recalls) - recall / 100) + 0.01 * np.abs(_HARDNESS))
            ]
        yield pair, features + hardness * inward, responses


def _logits_of_draws(model: Model, features: np.ndarray, responses: np.ndarray) -> np.ndarray:
    head = model.scorer.filter_head
    return classifier_logits(model, features, head.votes(responses)[0] if head else 0.0)


def _probes(model: Model) -> Split | None:
    drawn = np.flatnonzero(model.catalog.pair_drawn)
    if not len(drawn):
        return None
    pairs = np.repeat(drawn, int(np.clip(_PROBES // len(drawn), *_PROBES_PER_PAIR)))
    return Split.of(model.generate_pairs(pairs, np.random.default_rng(0)).x, pairs)


def _with_detail(probes: Split, donors: np.ndarray) -> Split:
    """Add the fine detail of real images to probes, which are smoother than what they stand for."""
    from scipy.ndimage import uniform_filter  # Reading and editing a model do without it.

    detail = donors - uniform_filter(donors, _DETAIL_WINDOW, np.float32, axes=(1, 2))
    return Split.of((probes.images() + detail).clip(0, 255).astype(np.uint8), probes.labels)


def _probe_scores(judge: Model, probes: Split, features: np.ndarray) -> dict[int, float]:
    """Return each pair's accuracy or, without labels, the variance that reconstruction explains."""
    scores = {}
    for pair in np.unique(probes.labels).tolist():
        rows, class_id = probes.labels == pair, judge.catalog.pairs[pair].class_id
        if class_id != UNLABELLED:
            answers = classifier_logits(judge, features[rows]).argmax(axis=1)
            scores[pair] = float(np.mean(answers == class_id))
        elif ENCODER in judge.parts:
            pixels = probes.images(rows).astype(np.float32)
            error = np.square(judge.reconstruct(probes.subset(rows)) - pixels).mean()
            scores[pair] = max(0, 1 - error / (pixels.var(axis=0).mean() + 1))
    return scores
