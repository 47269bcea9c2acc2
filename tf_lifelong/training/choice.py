"""`backbone: auto`: whether a new model gets a pretrained backbone, and why."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tf_lifelong.backbones.backbone import Backbone
from tf_lifelong.config import Config
from tf_lifelong.data.readers import Source
from tf_lifelong.data.scenarios import hold_out, limit_per_class, merge
from tf_lifelong.data.task import UNLABELLED, Task, build_split
from tf_lifelong.images import Preprocessing, Shape
from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.covariance import PooledCovariance
from tf_lifelong.model.extraction import FeatureExtractor
from tf_lifelong.model.head import GaussianHead
from tf_lifelong.model.parts import FROZEN_WEIGHTS
from tf_lifelong.model.statistics_fitting import fit_task

logger = logging.getLogger(__name__)

DEFAULT_BACKBONE = "dinov2-small"

_LONGEST_SMALL_SIDE = 64
_SHORTEST_PHOTO_SIDE = 96
_VALIDATION_SHARE, _VALIDATION_IMAGES, _FEWEST_VALIDATION_IMAGES = 0.2, 400, 20
_BACKBONE_IMAGES, _BACKBONE_IMAGES_PER_CLASS = 800, 10
_NETWORK_IMAGES = 20_000
_NEEDED_LEAD = 8
"""In points. A network forgets and class statistics do not, and this trial gives the backbone
fewer images."""
_GOOD_ENOUGH = 100 - _NEEDED_LEAD


def choose_backbone(config: Config, sources: Sequence[Source]) -> Backbone | None:
    """Return the backbone that the settings ask for, deciding by the images if they say `auto`."""
    if config.backbone != "auto":
        return (
            None
            if config.backbone == "none"
            else Backbone.fetch(config.backbone, config.backbone_size)
        )
    wanted, reason = _decide(config, sources)
    logger.info(
        "Backbone: %s, because %s. --backbone overrides this.",
        DEFAULT_BACKBONE if wanted else "none",
        reason,
    )
    return Backbone.fetch(DEFAULT_BACKBONE, config.backbone_size) if wanted else None


def frozen_weights(config: Config) -> dict[str, np.ndarray]:
    """Return the pretrained weights that a new model's networks start with."""
    if not (config.generator and config.model.modulated):
        return {}
    from tf_lifelong.backbones import resnet

    return {FROZEN_WEIGHTS + name: array for name, array in resnet.pretrained_stages().items()}


def _decide(config: Config, sources: Sequence[Source]) -> tuple[bool, str]:
    shapes = np.array([source.shape for source in sources])
    sides, colour = shapes[:, :2], shapes[:, 2] == 3
    if not config.generator:
        return True, "without a generator nothing else keeps old classes"
    if not colour.any() and sides.max() <= _LONGEST_SMALL_SIDE:
        return False, "the images are small and grey"
    if (colour & (sides.min(axis=1) >= _SHORTEST_PHOTO_SIDE)).any():
        return True, "the images are photos"
    height, width = np.minimum(sides.max(axis=0), config.backbone_size).tolist()
    task = _validation_task(config, sources, (height, width, int(shapes[:, 2].max())))
    if task is None:
        large = sides.max() > _LONGEST_SMALL_SIDE
        return bool(
            large
        ), f"the images are {'large' if large else 'small'}, with too few labels to compare"
    frozen = _backbone_accuracy(Backbone.fetch(DEFAULT_BACKBONE, config.backbone_size), task)
    scored = f"on {len(task.test)} validation images it scores {frozen:.0f}%"
    if frozen >= _GOOD_ENOUGH:
        return True, scored
    trained = _network_accuracy(task, config.seed)
    if trained < frozen + _NEEDED_LEAD:
        return True, f"{scored}, and a small network trained on the data {trained:.0f}%"
    return False, (
        f"on {len(task.test)} validation images a small network trained on the data scores "
        f"{trained:.0f}%, and {DEFAULT_BACKBONE} {frozen:.0f}%"
    )


def _validation_task(config: Config, sources: Sequence[Source], shape: Shape) -> Task | None:
    """Return the labelled training images, cut anew. The sources' test parts play no part."""
    if set(config.labels or ()) == {0}:
        return None
    preprocessing, rng = (
        Preprocessing(shape, config.data.background),
        np.random.default_rng(config.seed),
    )
    tasks = []
    for index, source in enumerate(sources):
        task = source.as_task(source.require(preprocessing, source.task_parts))
        labelled = task.train.subset(task.train.labels != UNLABELLED).sample(
            _NETWORK_IMAGES // len(sources), rng
        )
        # Bare labels of two sources may mean different things.
        names = tuple(
            f"{index}/{name}" if task.bare_labels and config.classes != "shared" else name
            for name in task.class_names
        )
        tasks.append(
            replace(task, class_names=names, train=labelled, test=labelled.subset(slice(0)))
        )
    task = hold_out(merge(tasks), _VALIDATION_SHARE, config.seed)
    if len(task.class_names) < 2 or len(task.test) < _FEWEST_VALIDATION_IMAGES:
        return None
    return replace(task, test=task.test.sample(_VALIDATION_IMAGES, rng))


def _backbone_accuracy(backbone: Backbone, task: Task) -> float:
    task = limit_per_class(
        task, max(_BACKBONE_IMAGES_PER_CLASS, _BACKBONE_IMAGES // len(task.class_names)), 0
    )
    extractor, catalog = FeatureExtractor(backbone, (1, 1, 1), fast=True), Catalog().extended(task)
    train, test = (
        build_split([s.images()], backbone.shape, extractor).features()
        for s in (task.train, task.test)
    )
    class_ids = [catalog.class_ids(task.class_names, s.labels) for s in (task.train, task.test)]
    statistics = fit_task(catalog, train, class_ids[0], backbone.typical_variance(train.shape[1]))
    head = GaussianHead(PooledCovariance(statistics), catalog, backbone.record.embedding_size)
    logits, _ = head.logits(test)
    return 100 * float(np.mean(logits.argmax(axis=1) == class_ids[1]))


def _network_accuracy(task: Task, seed: int) -> float:
    from tf_lifelong.evaluation.features import train_classifier

    network = train_classifier(task.train.images(), task.train.labels, len(task.class_names), seed)
    return 100 * float(
        np.mean(
            np.argmax(np.asarray(network(task.test.images()).logits), axis=1) == task.test.labels
        )
    )
