"""What is measured at the end of a task, while its real images are still there."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tf_lifelong.data.task import UNLABELLED, Split, Task
from tf_lifelong.evaluation.accuracy import accuracy, recalls, true_classes
from tf_lifelong.evaluation.drift import Drift
from tf_lifelong.evaluation.logits import (
    classifier_features,
    classifier_logits,
    filter_responses,
    filter_votes,
)
from tf_lifelong.evaluation.retention import from_confusions
from tf_lifelong.metrics.copies import near_copies
from tf_lifelong.model.filter_statistics import (
    IMAGES_FOR_FULL_VOTE,
    FilterDirections,
    FilterMeans,
    fit_responses,
)
from tf_lifelong.model.head import softmax
from tf_lifelong.model.model import Model, Suspect
from tf_lifelong.model.novelty import Calibration
from tf_lifelong.model.parts import GENERATOR
from tf_lifelong.model.records import Confusion
from tf_lifelong.model.statistics import ClassStatistics
from tf_lifelong.model.statistics_fitting import (
    HeldOut,
    calibrate,
    choose_temperature,
    fit_task,
)

_COPY_PROBES, _COPY_PROBES_PER_CLASS = 400, (20, 100)
_COPY_REFERENCE_PIXELS, _COPY_REFERENCES_PER_CLASS = 2**26, 2000
"""In a larger class, only an image that is repeated gets copied, and a sample has that too."""
_FEWEST_COPIES, _COPY_MARGIN = 3, 0.02
_HELD_OUT_FOR_COPIES = 100
_DESCRIBED_PER_CLASS = 1500
_FILTERED_IMAGES, _TYPICAL_SAMPLE = 20_000, 200
_MOST_HELD_OUT, _FEWEST_TO_MEASURE = 6000, 50
_USUAL_TEMPERATURE_PER_FEATURE, _HOTTEST = 0.01, 8
_SUSPECT_PROBABILITY = 0.95
_CONFUSIONS_PER_CLASS = 3


def review(
    previous: Model, model: Model, task: Task, watched: Sequence[Task], folds: Sequence[HeldOut]
) -> Model:
    """Return `model` calibrated, with its scores and its estimates for the old classes on record.

    `folds` are the task's training images as cross-validation scored them, if it did.
    """
    catalog = model.catalog
    train = replace(task.train, labels=catalog.class_ids(task.class_names, task.train.labels))
    test = replace(task.test, labels=true_classes(catalog, task))
    if model.backbone:
        model, held_out = _calibrate_statistics(model, train, test, folds)
        estimates = from_confusions(previous, model, held_out)
        checked = [held_out]
    else:
        model, checked, estimates = _calibrate_classifier(previous, model, train, test)
        held_out = checked[0]

    row: list[float | None] = [None] * len(catalog.tasks)
    for scored in watched:
        is_held_out = scored.test is task.test and np.array_equal(held_out.rows, test.rows)
        # With a backbone, cross-validation says far more than a handful of held-out images.
        if not is_held_out and len(scored.test) >= (_FEWEST_TO_MEASURE if model.backbone else 1):
            truth, scores = true_classes(catalog, scored), _class_scores(model, scored.test)
            row[catalog.tasks.index(scored.name)] = accuracy(truth, scores)
        elif scored.name == task.name:
            row[-1] = accuracy(held_out.class_ids, held_out.logits)
    labels = held_out.class_ids[held_out.class_ids != UNLABELLED]
    return model.rescored(suspects=_suspects(model, train, checked)).with_record(
        accuracy=tuple(row),
        class_scores=recalls(catalog, held_out.class_ids, held_out.logits),
        held_out=dict(Counter(catalog.class_names(labels).tolist())),
        confusions=_confusions(model, held_out),
        retention=estimates,
    )


def copied_classes(model: Model, task: Task) -> tuple[dict[str, float], list[str]]:
    """Return the percent of near copies in each drawn class of the last task, and the classes in
    which there are more than among real images that the model never saw."""
    catalog, rng = model.catalog, np.random.default_rng(0)
    pairs = catalog.newest_pairs[catalog.pair_drawn[catalog.newest_pairs]]
    if GENERATOR not in model.parts or not len(pairs):
        return {}, []
    each = int(np.clip(_COPY_PROBES // len(pairs), *_COPY_PROBES_PER_CLASS))
    generated = model.generate_pairs(np.repeat(pairs, each), rng).x
    affordable = _COPY_REFERENCE_PIXELS // math.prod(model.drawn_shape) // len(pairs)
    references = _by_class(task.train, min(affordable, _COPY_REFERENCES_PER_CLASS))
    copies, usual = near_copies(
        generated, task.test.sample(_HELD_OUT_FOR_COPIES, rng).images(), references
    )
    counts = dict(
        zip(
            (catalog.pair_names(pair)[1] for pair in pairs),
            copies.reshape(-1, each).sum(axis=1),
            strict=True,
        )
    )
    least = max(_FEWEST_COPIES, (usual + _COPY_MARGIN) * each + 1e-9)
    return {name: 100 * n / each for name, n in counts.items()}, [
        name for name, n in counts.items() if n >= least
    ]


def backbone_temperature(model: Model) -> float:
    """Return the temperature at which confidence equalled accuracy on all held-out images."""
    assert model.statistics
    calibration, features = model.calibration, model.statistics.mean.shape[1]
    gaps = calibration.relevance @ calibration.overconfidence if calibration else 0
    usual = _USUAL_TEMPERATURE_PER_FEATURE * features
    # Two classes that cannot be told apart must not flatten the probabilities of all the others.
    return min(choose_temperature(gaps, usual), _HOTTEST * usual)


def _calibrate_statistics(
    model: Model, train: Split, test: Split, folds: Sequence[HeldOut]
) -> tuple[Model, HeldOut]:
    test = test.sample(_MOST_HELD_OUT, np.random.default_rng(0))
    features, scorer = test.features(), model.scorer
    logits, _ = scorer.gaussians.logits(features)
    tested = HeldOut(test.rows, test.labels, logits, scorer.novelty.strangeness(features))
    folds = [fold._replace(rows=train.rows[fold.rows]) for fold in folds]
    held_out = HeldOut(*map(np.concatenate, zip(*folds, tested, strict=True)))
    model = model.rescored(calibration=_with_calibration(model, held_out))
    return model.rescored(temperature=backbone_temperature(model)), held_out


def _calibrate_classifier(
    previous: Model, model: Model, train: Split, test: Split
) -> tuple[Model, list[HeldOut], tuple]:
    """Describe the classifier's features by class statistics, which give novelty and estimates."""
    if model.config.model.filters:
        model = _with_filter_statistics(model, train)
    train = _by_class(train, _DESCRIBED_PER_CLASS)
    test = test.sample(_MOST_HELD_OUT, np.random.default_rng(0))
    features = classifier_features(model, train)
    drift = Drift.between(previous, model, train, features)
    fitted = fit_task(model.catalog, features, train.labels, _typical_variance(features))
    model = model.rescored(statistics=ClassStatistics.joined([drift.statistics, fitted]))

    def scored(images: Split, features: np.ndarray) -> HeldOut:
        logits = classifier_logits(model, features, filter_votes(model, images))
        return HeldOut(
            images.rows, images.labels, logits, model.scorer.novelty.strangeness(features)
        )

    held_out = scored(test, classifier_features(model, test))
    calibration = _with_calibration(model, held_out)
    temperature = drift.temperature(calibration)
    checked = [held_out, scored(train, features)]
    return (
        model.rescored(calibration=calibration, temperature=temperature),
        checked,
        drift.estimates(),
    )


def _with_filter_statistics(model: Model, train: Split) -> Model:
    """Add the last task's Gaussians. The network labels the images that lack a label."""
    catalog, labels = model.catalog, train.labels.copy()
    own = catalog.classes_of(len(catalog.tasks) - 1)
    if own.any() and (missing := labels == UNLABELLED).any():
        logits = classifier_logits(model, classifier_features(model, train.subset(missing)))
        labels[missing] = np.where(own, logits, -np.inf).argmax(axis=1)
    limit = max(IMAGES_FOR_FULL_VOTE, _FILTERED_IMAGES // len(catalog.newest_pairs))
    train = _by_class(replace(train, labels=labels), limit)
    sample = train.sample(_TYPICAL_SAMPLE, np.random.default_rng(0))
    means, directions = fit_responses(
        catalog,
        lambda class_id: filter_responses(model, train.subset(train.labels == class_id)),
        _typical_variance(filter_responses(model, sample)),
    )
    return model.rescored(
        filter_means=FilterMeans.joined([model.filter_means, means]),
        filter_directions=FilterDirections.joined([model.filter_directions, directions]),
    )


def _typical_variance(features: np.ndarray) -> np.ndarray:
    """Return roughly how much each feature varies within a class, even for a task of one image."""
    variance = np.mean(features.var(axis=0) + np.square(features).mean(axis=0) / 4) / 2
    return np.full(features.shape[1], variance, np.float32)


def _class_scores(model: Model, images: Split) -> np.ndarray:
    """Return scores that rank the classes as `predict` does, without running the encoder."""
    if model.backbone:
        return model.predict(images).class_probs
    return classifier_logits(model, classifier_features(model, images), filter_votes(model, images))


def _with_calibration(model: Model, held_out: HeldOut) -> Calibration | None:
    tables = [model.calibration, calibrate(model.catalog, held_out, model.backbone is not None)]
    return Calibration.joined(tables) if any(tables) else None


def _by_class(split: Split, limit: int) -> Split:
    """Return at most `limit` images of each class."""
    rng = np.random.default_rng(0)
    members = (np.flatnonzero(split.labels == label) for label in np.unique(split.labels))
    return split.subset(np.sort(np.concatenate([rng.permutation(m)[:limit] for m in members])))


def _confusions(model: Model, held_out: HeldOut) -> tuple[Confusion, ...]:
    names, confusions = model.catalog.classes, []
    for class_id in np.unique(held_out.class_ids[held_out.class_ids != UNLABELLED]):
        answers = held_out.logits[held_out.class_ids == class_id].argmax(axis=1)
        wrong = Counter(answers[answers != class_id].tolist()).most_common(_CONFUSIONS_PER_CLASS)
        confusions += [
            Confusion(
                label=names[class_id], mistaken_for=names[other], percent=100 * n / len(answers)
            )
            for other, n in wrong
        ]
    return tuple(confusions)


def _suspects(model: Model, train: Split, checked: Sequence[HeldOut]) -> tuple[Suspect, ...]:
    """Return the files that the model confidently gives to another class, the surest first."""
    suspects, names = [], model.catalog.classes
    for rows, class_ids, logits, _ in checked if train.path_store and names else ():
        probs = softmax(logits / model.temperature)
        answers, sureness = probs.argmax(axis=1), probs.max(axis=1)
        doubted = (
            (class_ids != UNLABELLED) & (answers != class_ids) & (sureness > _SUSPECT_PROBABILITY)
        )
        suspects += [
            Suspect(
                train.path_store[rows[i]],
                names[class_ids[i]],
                names[answers[i]],
                float(sureness[i]),
            )
            for i in np.flatnonzero(doubted)
        ]
    return tuple(sorted(suspects, key=lambda suspect: -suspect.probability))
