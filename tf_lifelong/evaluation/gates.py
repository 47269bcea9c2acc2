"""The two checks that stop an update: on its labels before training, and on forgetting after."""

from collections import defaultdict
from statistics import fmean

import numpy as np

from tf_lifelong.data.task import Split, Task
from tf_lifelong.errors import LabelError, some_of
from tf_lifelong.evaluation.logits import classifier_features
from tf_lifelong.evaluation.summary import class_summaries
from tf_lifelong.model.model import Model
from tf_lifelong.model.statistics import mean_error

_FEWEST_IMAGES, _MOST_IMAGES = 5, 300
_MOSTLY = 0.6
_SAME_IMAGES = 0.04
"""Two sets are of one class if their means are closer than this share of its spread, in squares."""
_SAME_MANY_IMAGES = 0.015
"""A backbone's features of many images tell finer differences, such as boys from girls."""
_NOTICEABLE_LOSS = 0.95


def require_sound_labels(model: Model, task: Task) -> None:
    """Raise if labels seem swapped, or a new class seems to be a known one under another name.

    That the model gives a class's images to another proves little: it gives every new class to
    some old one, and a new camera confuses it too. So either the images must have that other
    class's own statistics, or known classes must have changed places.
    """
    rng, classes = np.random.default_rng(0), model.catalog.classes
    recall = {each.name: each.estimated_recall for each in class_summaries(model)}
    taken_for, problems = {}, {}
    for label, name in enumerate(task.class_names if classes else ()):
        images = task.train.subset(task.train.labels == label).sample(_MOST_IMAGES, rng)
        if len(images) < _FEWEST_IMAGES:
            continue
        votes = np.bincount(model.predict(images).class_probs.argmax(axis=1))
        if (other := classes[votes.argmax()]) != name and votes.max() >= _mostly(
            recall[other]
        ) * len(images):
            taken_for[name] = other
            if has_statistics_of(model, images, int(votes.argmax())):
                problems[name] = other
    problems |= {name: other for name, other in taken_for.items() if _in_cycle(name, taken_for)}
    if problems:
        findings = [
            f"the images of {'' if name in classes else 'the new class '}{name!r} look like the "
            f"known class {other!r}"
            for name, other in problems.items()
        ]
        raise LabelError(
            f"The labels of {task.name!r} seem wrong, so nothing was learned: {some_of(findings)}. "
            "Correct the labels, or use `rename` to give a known class its new name. If this is "
            "intended, repeat the command with --accept-labels."
        )


def has_statistics_of(model: Model, images: Split, class_id: int) -> bool:
    """Return whether the images' mean is that of one of a class's Gaussians, but for chance."""
    statistics = model.statistics
    if not statistics:
        return False
    rows = model.catalog.pair_classes[statistics.pair] == class_id
    features = images.features() if model.backbone else classifier_features(model, images)
    whitening = model.scorer.novelty.whitening
    x, means = features @ whitening, statistics.mean[rows] @ whitening
    spread = max(float(x.var(axis=0, ddof=1).sum()), 1e-12)
    shifts = np.square(x.mean(axis=0) - means).sum(axis=1) / spread
    # A Gaussian of very few images is too uncertain to show anything.
    sure = statistics.count[rows] >= _FEWEST_IMAGES
    chance = 1 / len(x) + mean_error(statistics.count[rows])
    slack = chance.clip(_SAME_MANY_IMAGES, _SAME_IMAGES) if model.backbone else _SAME_IMAGES
    return bool(np.any(sure & (shifts < chance + slack)))


def forgotten(model: Model, least: float) -> list[str]:
    """Return in words what the last update left with under `least` of its first score.

    A class that had been accepted below that counts again only if it loses noticeably more.
    """
    estimates, drawing = model.records[-1].retention, defaultdict(list)
    lost = []
    for e in estimates:
        was_above = e.kept > 0 and e.kept_overall / e.kept >= least
        if e.kept_overall < least and (was_above or e.kept < _NOTICEABLE_LOSS):
            what = f"{e.label!r} in {e.task!r}" if e.label else repr(e.task)
            lost.append(f"{e.kept_overall:.0%} of {what}")
        if e.drawing_kept is not None:
            drawing[e.task].append(e.drawing_kept)
    # The network can turn against one class's pictures over a slight change in them. So the mean of
    # all tasks counts as one more class of each, while a generator that breaks loses them all.
    overall = fmean(map(fmean, drawing.values())) if drawing else 1
    return lost + [
        f"{fmean(shares):.0%} of the generator's images of {task!r}"
        for task, shares in drawing.items()
        if max(fmean(shares), fmean([*shares, overall])) < least
    ]


def _mostly(recall: float | None) -> float:
    """Return the share of its own images that a class would surely get."""
    return _MOSTLY * max(_MOSTLY, (recall or 100) / 100)


def _in_cycle(name: str, taken_for: dict[str, str]) -> bool:
    step = taken_for[name]
    for _ in taken_for:
        if step == name:
            break
        step = taken_for.get(step, step)
    return step == name
