"""Cut a task into a stream of tasks, or thin it out. Only `merge` ever copies pixels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from tf_lifelong.data.labels import class_counts, match_names, relabel
from tf_lifelong.data.task import UNLABELLED, Split, Task, build_store
from tf_lifelong.errors import LifelongError

_IMAGES_PER_COPY = 256


def split_by_class(task: Task, count: int, order_seed: int | None = None) -> list[Task]:
    """Deal the classes out to `count` tasks, in label order or in a seeded order.

    Where the classes do not divide evenly, the first tasks get one more.
    """
    _require_all_labels(task)
    class_count = len(task.class_names)
    if not 1 <= count <= class_count:
        raise LifelongError(
            f"{task.name} has {class_count} classes, so it splits into 1 to {class_count} tasks, "
            f"not {count}."
        )
    order = np.arange(class_count)
    if order_seed is not None:
        np.random.default_rng(order_seed).shuffle(order)
    return [
        _piece(task, number, np.isin(task.train.labels, ids), np.isin(task.test.labels, ids))
        for number, ids in enumerate(np.array_split(order, count), start=1)
    ]


def split_dirichlet(task: Task, count: int, alpha: float, seed: int) -> list[Task]:
    """Share each class among `count` tasks, by the protocol of Multiband VAE (Deja et al.).

    A class's shares are drawn with concentration `alpha / count`. Each task's shares are rescaled
    to `1 / (count + 2)` of the data, and the tasks draw in turn until a class runs out.
    """
    _require_all_labels(task)
    if count < 1 or not 0 < alpha < np.inf:
        raise LifelongError(
            f"A Dirichlet split needs a positive task count and alpha, not {count} and {alpha}."
        )
    rng = np.random.default_rng(seed)
    class_count = len(task.class_names)
    # At a small alpha, every share of a task can underflow to zero.
    shares = rng.dirichlet(np.full(count, alpha / count), class_count).clip(min=1e-300)
    shares = shares / shares.sum(axis=0) * class_count / (count + 2)
    train_owner, test_owner = (_deal(split, shares, rng) for split in (task.train, task.test))
    tasks = [_piece(task, i + 1, train_owner == i, test_owner == i) for i in range(count)]
    if empty := [piece.name for piece in tasks if not len(piece.train)]:
        raise LifelongError(
            f"The Dirichlet split leaves no images for {', '.join(empty)}. "
            "Use fewer tasks, a larger alpha or another seed."
        )
    return tasks


def keep_labels(task: Task, count: int, seed: int) -> Task:
    """Leave `count` training images labelled, spread evenly over the classes.

    The test part keeps its labels, unless `count` is 0: then the task has no classes at all.
    """
    if count == 0:
        return _with_classes(task, ())
    if count < len(task.class_names):
        raise LifelongError(
            f"{task.name} has {len(task.class_names)} classes, so keep at least that many labels, "
            f"or none, not {count}."
        )
    labels = task.train.labels
    labelled = np.flatnonzero(labels != UNLABELLED)
    turn = _turn_in_class(labels, np.random.default_rng(seed))
    kept = labelled[np.argsort(turn[labelled], kind="stable")[:count]]
    thinned = np.full_like(labels, UNLABELLED)
    thinned[kept] = labels[kept]
    return replace(task, train=replace(task.train, labels=thinned))


def hold_out(task: Task, share: float, seed: int) -> Task:
    """Replace the test part with a share of each class, taken from the training part.

    Every class keeps an image to learn from. Unlabelled images are held out only where the task
    has no classes.
    """
    if not 0 <= share < 1:
        raise LifelongError(f"The share to hold out is at least 0 and below 1, not {share}.")
    held = _pick(task.train, seed, lambda size: min(round(share * size), size - 1))
    if task.class_names:
        held &= task.train.labels != UNLABELLED
    return replace(task, train=task.train.subset(~held), test=task.train.subset(held))


def hold_out_by_content(task: Task, share: float, seed: int) -> Task:
    """Like `hold_out`, but an image's side follows from its pixels and the seed alone.

    So it stays on its side when other images come and go, and its duplicates stay with it. The
    one exception is a class that would be left with nothing to learn from.
    """
    labels = task.train.labels
    held = task.train.digests(seed) < share * 2.0**64
    held &= np.isin(labels, labels[~held])
    if task.class_names:
        held &= labels != UNLABELLED
    return replace(task, train=task.train.subset(~held), test=task.train.subset(held))


def limit_per_class(task: Task, count: int, seed: int) -> Task:
    """Keep at most `count` training images of each class, and as many unlabelled ones."""
    if count < 1:
        raise LifelongError(f"The limit per class is at least 1, not {count}.")
    return replace(task, train=task.train.subset(_pick(task.train, seed, lambda _: count)))


def merge(tasks: Sequence[Task]) -> Task:
    """Join tasks of one image shape into one, matching their classes by name."""
    names = tuple(dict.fromkeys(chain.from_iterable(task.class_names for task in tasks)))
    match_names((), names)
    aligned = [_with_classes(task, names) for task in tasks]
    return Task(
        "+".join(task.name for task in tasks),
        names,
        _concatenate([task.train for task in aligned]),
        _concatenate([task.test for task in aligned]),
        bool(names) and all(task.bare_labels for task in tasks if task.class_names),
    )


def keep_trained_classes(task: Task) -> Task:
    """Drop the classes with no training image, since a model would replay them as noise.

    Their test images go too, unless no class is left: then they stay, unlabelled.
    """
    trained = np.flatnonzero(class_counts(task.train, len(task.class_names)))
    if len(trained):
        testable = np.isin(task.test.labels, [*trained, UNLABELLED])
        task = replace(task, test=task.test.subset(testable))
    return _with_classes(task, tuple(task.class_names[label] for label in trained))


def _require_all_labels(task: Task) -> None:
    if unlabelled := np.count_nonzero(task.train.labels == UNLABELLED):
        raise LifelongError(
            f"Splitting needs a label on every image, and {task.name} has {unlabelled:,} without."
        )


def _piece(task: Task, number: int, in_train: np.ndarray, in_test: np.ndarray) -> Task:
    train, test = task.train.subset(in_train), task.test.subset(in_test)
    return keep_trained_classes(replace(task, name=f"{task.name}-{number}", train=train, test=test))


def _with_classes(task: Task, names: tuple[str, ...]) -> Task:
    train, test = (relabel(split, task.class_names, names) for split in (task.train, task.test))
    return Task(task.name, names, train, test, task.bare_labels and bool(names))


def _shuffled_classes(
    labels: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[int, np.ndarray]]:
    for label in np.unique(labels):
        yield label, rng.permutation(np.flatnonzero(labels == label))


def _turn_in_class(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    turn = np.empty(len(labels), int)
    for _, members in _shuffled_classes(labels, rng):
        turn[members] = np.arange(len(members))
    return turn


def _pick(split: Split, seed: int, count_for_size: Callable[[int], int]) -> np.ndarray:
    picked = np.zeros(len(split), bool)
    for _, members in _shuffled_classes(split.labels, np.random.default_rng(seed)):
        picked[members[: count_for_size(len(members))]] = True
    return picked


def _deal(split: Split, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the index of the task that gets each image; the task count where none does."""
    owner = np.full(len(split), shares.shape[1])
    for label, members in _shuffled_classes(split.labels, rng):
        if label != UNLABELLED:
            ends = np.cumsum((shares[label] * len(members)).astype(int))
            owner[members] = np.searchsorted(ends, np.arange(len(members)), side="right")
    return owner


def _concatenate(splits: Sequence[Split]) -> Split:
    labels = np.concatenate([split.labels for split in splits])
    store = splits[0].store
    if all(split.store is store for split in splits):
        rows = np.concatenate([split.rows for split in splits])
        return replace(splits[0], rows=rows, labels=labels)
    batches = (
        split.images(slice(start, start + _IMAGES_PER_COPY))
        for split in splits
        for start in range(0, len(split), _IMAGES_PER_COPY)
    )
    merged = Split.of(build_store(batches, store.shape[1:]), labels)
    if splits[0].feature_store is None:
        return merged
    features = np.concatenate([split.features() for split in splits])
    hashes = np.concatenate([np.asarray(split.hash_store)[split.rows] for split in splits])
    return replace(merged, feature_store=features, hash_store=hashes)
