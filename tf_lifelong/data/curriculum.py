"""From sources and settings to the named tasks that a model will learn, in order."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from tf_lifelong.config import Config
from tf_lifelong.data import scenarios
from tf_lifelong.data.labels import match_names, normalise
from tf_lifelong.data.readers import ReadOptions, Source
from tf_lifelong.data.task import Extractor, Task
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing

_IMAGES_PER_HASH_UPDATE = 1024


@dataclass(frozen=True)
class PlannedTask:
    """A task, and where it came from."""

    task: Task
    preprocessing: Preprocessing
    """The model's, with the value range of the first source that needed one."""
    source: str
    source_fingerprint: str
    fingerprint: str


def read_options(config: Config, name: str | None = None) -> ReadOptions:
    """Return the options with which a run reads its sources."""
    data = config.data
    # The hold-out ignores the run's seed, so that `evaluate` finds it again after any update.
    return ReadOptions(
        name=name, **data.model_dump(include={"skip_bad", "value_range", "holdout", "tfds_dir"})
    )


def fingerprint(task: Task) -> str:
    """Return a hash of the training images and their labels."""
    digest = hashlib.sha256(task.train.labels.astype(np.int32).tobytes())
    digest.update(repr(task.class_names).encode())
    for start in range(0, len(task.train), _IMAGES_PER_HASH_UPDATE):
        digest.update(task.train.images(slice(start, start + _IMAGES_PER_HASH_UPDATE)).tobytes())
    return digest.hexdigest()[:32]


def own_class_name(source: str, label: str) -> str:
    """Return the name that a bare label gets under `classes: new`."""
    return f"{source}/{label}"


def plan(
    sources: Sequence[Source],
    config: Config,
    preprocessing: Preprocessing,
    known_tasks: Collection[str] = (),
    known_classes: Sequence[str] = (),
    done: str | None = None,
    extractor: Extractor | None = None,
) -> list[PlannedTask]:
    """Decode every source and cut the tasks, so that any fault shows before training starts.

    A source whose fingerprint is `done` is left out.
    """
    if config.split and len(sources) > 1:
        raise LifelongError(f"split cuts one source into tasks; got {len(sources)} sources.")
    label_counts = iter(_label_counts(config, config.split or len(sources)))
    names, classes, planned_tasks = set(known_tasks), list(known_classes), []
    for source in sources:
        source = source.through(extractor)
        whole = source.load(preprocessing)
        preprocessing = source.remember_range(preprocessing)
        name, origin = _unused(normalise(whole.name), names), fingerprint(whole)
        if origin == done:
            continue
        for task in _cut(replace(whole, name=name), config):
            if (labels := next(label_counts)) is not None:
                task = scenarios.keep_labels(task, labels, config.seed)
            task = replace(task, name=_unused(task.name, names))
            # The pieces of one source share its classes, so only earlier sources can clash.
            task = _name_classes(task, name, known_classes, config)
            planned_tasks.append(PlannedTask(task, preprocessing, name, origin, fingerprint(task)))
            names.add(task.name)
            classes += task.class_names
        known_classes = list(classes)
    if config.joint:
        merged = scenarios.merge([planned.task for planned in planned_tasks])
        return [PlannedTask(merged, preprocessing, merged.name, "", fingerprint(merged))]
    return planned_tasks


def _label_counts(config: Config, tasks: int) -> Sequence[int | None]:
    counts = config.labels or (None,)
    if len(counts) not in (1, tasks):
        raise LifelongError(f"labels takes one count, or {tasks}; got {len(counts)}.")
    return counts * (tasks // len(counts))


def _cut(task: Task, config: Config) -> list[Task]:
    if config.data.validation:
        task = scenarios.hold_out(task, config.data.validation, config.seed)
    if config.data.per_class:
        task = scenarios.limit_per_class(task, config.data.per_class, config.seed)
    if not config.split:
        return [task]
    if config.dirichlet:
        return scenarios.split_dirichlet(task, config.split, config.dirichlet, config.seed)
    return scenarios.split_by_class(task, config.split, config.data.class_order)


def _name_classes(task: Task, source: str, known: Sequence[str], config: Config) -> Task:
    clashes = [name for name in task.class_names if name in known]
    if task.bare_labels and clashes and config.classes is None:
        raise LifelongError(
            f"{source} has bare integer labels, and the model already has classes named "
            f"{', '.join(clashes[:5])}. Pass --classes shared if they mean the same, or "
            "--classes new if they do not."
        )
    if task.bare_labels and clashes and config.classes == "new":
        task = replace(task, class_names=tuple(own_class_name(source, n) for n in task.class_names))
    match_names(known, task.class_names)
    return task


def _unused(name: str, taken: Collection[str]) -> str:
    """Number a name that is taken, as when each month's images arrive in the same folder."""
    candidates = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(candidate for candidate in candidates if candidate not in taken)
