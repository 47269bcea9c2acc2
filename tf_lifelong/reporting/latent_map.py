"""2-D maps of the common latent space, where z, the class and the task meet in the generator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from tf_lifelong.data.task import Split, Task
from tf_lifelong.evaluation.testing import common_codes
from tf_lifelong.images import Preprocessing, fit_nhwc
from tf_lifelong.metrics.latent import class_overlap
from tf_lifelong.model.model import Model
from tf_lifelong.model.results import Encoding
from tf_lifelong.reporting.charts import Group, colour, scatter
from tf_lifelong.reporting.findings import evenly

POINTS = 400

_MOST_CLASSES = 20
_FEWEST_POINTS = 10


@dataclass(frozen=True)
class LatentMap:
    """One model's view of some images."""

    method: str
    by_task: list[Group]
    by_class: list[Group]
    overlap: float | None
    """None where the model was told the classes, which sets them apart by itself."""


def encode_shown(model: Model, task: Task, images: Split) -> Encoding:
    """Encode some of a task's images, without running a backbone.

    A backbone would take longer than the rest of the page. So where the images come without its
    features, their known class and task stand in for its answers.
    """
    if _infers_classes(model, images):
        return model.encode(images if model.backbone else images.images())
    catalog = model.catalog
    pixels = Split.of(fit_nhwc(images.images(), Preprocessing(model.drawn_shape)))
    class_ids = catalog.class_ids(task.class_names, images.labels)
    is_task = np.array(catalog.tasks) == task.name
    codes = model.run_networks(pixels)
    return Encoding(
        z=codes["z"],
        z_stddev=codes["z_stddev"],
        class_probs=(class_ids[:, None] == np.arange(len(catalog.classes))).astype(np.float32),
        task_probs=np.tile(is_task, (len(images), 1)).astype(np.float32),
        class_names=np.array(catalog.classes, str),
        task_names=np.array(catalog.tasks),
        version=model.version,
    )


def latent_maps(models: Sequence[Model], tasks: Sequence[Task]) -> list[LatentMap]:
    """Return each model's map of the same test images, which the first model has read."""
    names = [np.array([*task.class_names, ""])[task.test.labels] for task in tasks]
    known = [name for name in dict.fromkeys(np.concatenate(names).tolist()) if name]
    classes = sorted(known[index] for index in evenly(len(known), _MOST_CLASSES))
    rng, shown, labels, owners = np.random.default_rng(0), [], [], []
    for task, its_names in zip(tasks, names, strict=True):
        images = task.test.subset(np.isin(its_names, [*classes, ""]))
        if images := images.sample(POINTS // len(tasks) + 1, rng):
            shown.append((task, images))
            labels += np.array([*task.class_names, ""])[images.labels].tolist()
            owners += [task.name] * len(images)
    if len(owners) < _FEWEST_POINTS:
        return []

    class_ids = np.array([classes.index(label) if label else -1 for label in labels])
    comparable = 1 < len(set(labels) - {""}) < np.count_nonzero(class_ids >= 0)
    order = list(dict.fromkeys([*models[0].catalog.tasks, *owners]))
    task_colours = {name: colour(index) for index, name in enumerate(order)}
    class_colours = {name: colour(index) for index, name in enumerate(classes)}
    maps = []
    for model in models:
        if (model.embedding_id, model.drawn_shape) != (
            models[0].embedding_id,
            models[0].drawn_shape,
        ):
            shown = [(task, replace(images, feature_store=None)) for task, images in shown]
        codes = np.concatenate([common_codes(model, encode_shown(model, *each)) for each in shown])
        points, inferred = _flatten(codes), _infers_classes(model, shown[0][1])
        maps.append(
            LatentMap(
                model.config.method,
                scatter(points, np.array(owners), task_colours),
                scatter(points, np.array(labels), class_colours),
                class_overlap(codes, class_ids) if comparable and inferred else None,
            )
        )
    return maps


def _infers_classes(model: Model, images: Split) -> bool:
    return not model.backbone or images.feature_store is not None


def _flatten(codes: np.ndarray) -> np.ndarray:
    tsne = TSNE(perplexity=min(20, len(codes) / 3), max_iter=400, init="random", random_state=0)
    with threadpool_limits(1):
        return tsne.fit_transform(codes)
