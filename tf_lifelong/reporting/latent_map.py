"""2-D maps of the common latent space, where z, the class and the task meet in the generator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from tf_lifelong.data.task import Task
from tf_lifelong.evaluation.testing import common_codes
from tf_lifelong.metrics.latent import class_overlap
from tf_lifelong.model.model import Model
from tf_lifelong.reporting.charts import Group, colour, scatter
from tf_lifelong.reporting.gallery import evenly

MOST_CLASSES = 20

_POINTS = 400
_FEWEST_POINTS = 10


@dataclass(frozen=True)
class LatentMap:
    """One model's view of some images."""

    method: str
    by_task: list[Group]
    by_class: list[Group]
    overlap: float | None


def latent_maps(models: Sequence[Model], tasks: Sequence[Task]) -> list[LatentMap]:
    """Return each model's map of the same test images, which are of `MOST_CLASSES` at most."""
    known = list(dict.fromkeys(name for task in tasks for name in task.class_names))
    classes = [known[index] for index in evenly(len(known), MOST_CLASSES)]
    rng, images, labels, owners = np.random.default_rng(0), [], [], []
    for task in tasks:
        names = np.array([*task.class_names, ""])
        shown = task.test.subset(np.isin(names[task.test.labels], [*classes, ""]))
        shown = shown.sample(_POINTS // len(tasks) + 1, rng)
        images.append(shown.images())
        labels += names[shown.labels].tolist()
        owners += [task.name] * len(shown)
    if len(owners) < _FEWEST_POINTS:
        return []

    class_ids = np.array([classes.index(label) if label else -1 for label in labels])
    comparable = 1 < len(set(labels) - {""}) < np.count_nonzero(class_ids >= 0)
    order = list(dict.fromkeys([*models[0].catalog.tasks, *owners]))
    task_colours = {name: colour(index) for index, name in enumerate(order)}
    class_colours = {name: colour(index) for index, name in enumerate(classes)}
    maps = []
    for model in models:
        codes = common_codes(model, model.encode(np.concatenate(images)))
        points = _flatten(codes)
        maps.append(
            LatentMap(
                model.config.method,
                scatter(points, np.array(owners), task_colours),
                scatter(points, np.array(labels), class_colours),
                class_overlap(codes, class_ids) if comparable else None,
            )
        )
    return maps


def _flatten(codes: np.ndarray) -> np.ndarray:
    tsne = TSNE(perplexity=min(20, len(codes) / 3), max_iter=400, init="random", random_state=0)
    with threadpool_limits(1):
        return tsne.fit_transform(codes)
