"""Measure a model with the default backbone on photos: its accuracy, and its own figures.

python -m pipelines.benchmarks.photos SOURCE:TASKS... [--validation] [--conditions]

The backbone runs once over each source, and every scenario learns from those features.
"""

import argparse
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from sklearn.metrics import roc_auc_score

from pipelines.benchmarks.features import OUT, untrained_classifier, with_features
from pipelines.benchmarks.trust import print_columns, trust_figures
from tf_lifelong.data import scenarios
from tf_lifelong.data.curriculum import PlannedTask
from tf_lifelong.data.readers import open_source
from tf_lifelong.data.task import Split, Task, build_split
from tf_lifelong.errors import LabelError
from tf_lifelong.evaluation.gates import require_sound_labels
from tf_lifelong.model.model import Model
from tf_lifelong.model.statistics import ClassStatistics
from tf_lifelong.model.statistics_fitting import fit_task
from tf_lifelong.training.session import Session

LATE_IMAGES = 30
MOST_LATE_CLASSES = 10
CONDITION_IMAGES = 200
CONDITIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "grey": ImageOps.grayscale,
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(4)),
    "drawn": lambda image: image.convert("L").filter(ImageFilter.CONTOUR),
}


def learn(model: Model, tasks: Sequence[Task]) -> tuple[Model, int]:
    """Return the model after some tasks, and how many of them the check on labels would stop."""
    session, stopped = Session(model.config, None, progress=False), 0
    for task in tasks:
        try:
            require_sound_labels(model, task)
        except LabelError:
            stopped += 1
        model = session.learn_task(
            model, PlannedTask(task, model.preprocessing, "", "", ""), [task]
        )
    return model, stopped


def answers(model: Model, task: Task) -> np.ndarray:
    """Return whether each test image is classified rightly."""
    return model.predict(task.test).label == np.array(task.class_names)[task.test.labels]


def of_classes(task: Task, labels: Sequence[int], name: str) -> Task:
    """Return the part of a task that has some of its classes."""
    train, test = (split.subset(np.isin(split.labels, labels)) for split in (task.train, task.test))
    return scenarios.keep_trained_classes(replace(task, name=name, train=train, test=test))


def late_recall(start: Model, whole: Task) -> list[float]:
    """Return the recall of each of some classes, when a few of its photos come after the others."""
    labels, recalls = range(len(whole.class_names)), []
    for label in labels[:: max(1, len(labels) // MOST_LATE_CLASSES)]:
        late = scenarios.limit_per_class(of_classes(whole, [label], "late"), LATE_IMAGES, 0)
        others = of_classes(whole, [other for other in labels if other != label], "others")
        unseen = [replace(task, test=task.test.subset(slice(0))) for task in (others, late)]
        recalls.append(100 * answers(learn(start, unseen)[0], late).mean())
    return recalls


def novelty_auroc(start: Model, whole: Task) -> float:
    """Return how well novelty separates the second half of the classes from the learned half."""
    known = range((len(whole.class_names) + 1) // 2)
    task = scenarios.hold_out_by_content(of_classes(whole, known, "known"), 0.1, 0)
    novelty = learn(start, [task])[0].predict(whole.test).novelty
    return 100 * roc_auc_score(~np.isin(whole.test.labels, known), novelty)


def nearest_embedding(model: Model, whole: Task) -> float:
    """Return how often a test image's nearest training embedding has its class."""
    train, test = (model.predict(split).embedding for split in (whole.train, whole.test))
    nearest = [np.argmax(part @ train.T, axis=1) for part in np.array_split(test, 20)]
    return 100 * np.mean(whole.train.labels[np.concatenate(nearest)] == whole.test.labels)


def in_new_conditions(model: Model, whole: Task, source: Path) -> dict[str, str]:
    """Return the change in the old photos' accuracy when the first class comes again, changed."""
    images = open_source(source).load(model.preprocessing).train
    images = images.subset(images.labels == 0).images(slice(CONDITION_IMAGES))
    before, figures = answers(model, whole).mean(), {}
    for name, change in CONDITIONS.items():
        changed = np.array([change(Image.fromarray(image)).convert("RGB") for image in images])
        split: Split = build_split([changed], model.preprocessing.shape, model.learning_extractor())
        split = replace(split, labels=np.zeros(len(split), np.int32))
        task = Task(name, whole.class_names[:1], split, split.subset(slice(0)))
        updated, stopped = learn(model, [task])
        loss = 100 * (answers(updated, whole).mean() - before)
        figures[f"Old photos after one class comes {name}"] = (
            f"{loss:+.1f}" + " (refused)" * stopped
        )
    return figures


def cost_of_adding(previous: Model, task: Task) -> dict[str, str]:
    """Return the seconds from a task's features to a head that answers, and the stored size."""
    assert previous.backbone
    start, features = time.perf_counter(), task.train.features()
    catalog = previous.catalog.extended(task)
    class_ids = catalog.class_ids(task.class_names, task.train.labels)
    typical = previous.backbone.typical_variance(features.shape[1])
    statistics = ClassStatistics.joined(
        [previous.statistics, fit_task(catalog, features, class_ids, typical)]
    )
    replace(previous, catalog=catalog, statistics=statistics).predict(task.train.subset(slice(1)))
    middle = time.perf_counter()
    learn(replace(previous), [task])  # A copy has no heads yet, like a model that was just read.
    seconds = f"{middle - start:.1f} / {time.perf_counter() - middle:.1f}"
    size = sum(array.nbytes for array in statistics.arrays().values())
    return {
        "Seconds to add the last task: statistics alone / with every check": seconds,
        "Statistics (MB)": f"{size / 1e6:.0f}",
    }


def measure(source: Path, count: int, options: argparse.Namespace) -> dict[str, str]:
    """Return the figures of one source."""
    start = untrained_classifier()
    whole = with_features(source, start, options.out)
    if options.validation:
        whole = scenarios.hold_out(whole, 0.2, 0)
    tasks = scenarios.split_by_class(whole, count)
    previous, late = learn(start, tasks[:-1])[0], late_recall(start, whole)
    model = learn(previous, tasks[-1:])[0]
    figures = {
        "Accuracy": f"{100 * answers(model, whole).mean():.2f}",
        "Given all classes at once": f"{100 * answers(learn(start, [whole])[0], whole).mean():.2f}",
        f"Late class of {LATE_IMAGES}: mean (lowest)": f"{np.mean(late):.1f} ({min(late):.1f})",
        "The nearest embedding has the same class": f"{nearest_embedding(model, whole):.1f}",
        "Novelty AUROC, half of the classes known": f"{novelty_auroc(start, whole):.1f}",
    }
    figures |= cost_of_adding(previous, tasks[-1])
    if options.conditions:
        figures |= in_new_conditions(model, whole, source)
    # Here the model never sees the test part, on which its own figures are then checked.
    blind, stopped = learn(start, [scenarios.hold_out_by_content(task, 0.1, 0) for task in tasks])
    return figures | trust_figures(blind, whole, stopped)


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="SOURCE:TASKS")
    parser.add_argument("--validation", action="store_true", help="leave the test part untouched")
    parser.add_argument("--conditions", action="store_true", help="also learn changed photos")
    parser.add_argument("--out", type=Path, default=OUT, help="where features are kept")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    cuts = (each.rpartition(":") for each in options.sources)
    print_columns(
        {f"{Path(s).stem}, {n} tasks": measure(Path(s), int(n), options) for s, _, n in cuts}
    )


if __name__ == "__main__":
    main()
