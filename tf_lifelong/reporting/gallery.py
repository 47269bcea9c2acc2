"""The pictures of a report: samples, reconstructions, interpolations, traversals and maps.

This is the only part of the page that runs a network.
"""

import base64
import io
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from tf_lifelong.data.task import Task
from tf_lifelong.errors import LifelongError
from tf_lifelong.evaluation.curves import probes
from tf_lifelong.model.model import Model
from tf_lifelong.model.parts import ENCODER
from tf_lifelong.model.results import Encoding
from tf_lifelong.reporting.findings import evenly
from tf_lifelong.reporting.latent_map import POINTS, LatentMap, encode_shown, latent_maps
from tf_lifelong.store.pictures import tile
from tf_lifelong.store.run import Run

logger = logging.getLogger(__name__)

_STRIP_LENGTH = 12
_SHOWN_SIDE = 56
_SAMPLES_PER_ROW = 16
_MOST_ROWS = 60
_MOST_VERSIONS = 3
_MOST_TASKS = 6
_TRAVERSED_LATENTS = 4


@dataclass(frozen=True)
class Strip:
    """A row of images, embedded in the page."""

    caption: str
    uri: str
    width: int

    @classmethod
    def of(cls, caption: str, images: np.ndarray) -> Strip:
        """Encode uint8 NHWC images side by side."""
        picture, png = tile(images, len(images)), io.BytesIO()
        picture.save(png, "PNG")
        uri = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        return cls(caption, uri, round(picture.width * _SHOWN_SIDE / max(images.shape[1:3])))


@dataclass(frozen=True)
class Gallery:
    """Every picture of one page. All but the samples need an encoder."""

    samples: dict[str, dict[int, list[Strip]]]
    """By task and then version, a strip for each class."""
    left_out: int
    """The number of drawn classes for which there was no room."""
    real: bool = False
    """Whether the other pictures start from real images."""
    reconstructions: list[Strip] = field(default_factory=list)
    interpolations: list[Strip] = field(default_factory=list)
    traversals: list[Strip] = field(default_factory=list)
    maps: list[LatentMap] = field(default_factory=list)


def draw_gallery(
    model: Model, run: Run | None, real: Sequence[Task], compared: Model | None
) -> Gallery:
    """Draw the pictures, from the `real` test images if there are any."""
    drawn = np.flatnonzero(model.catalog.pair_drawn)
    pairs = drawn[evenly(len(drawn), _MOST_ROWS)]
    samples = _samples([*_earlier_versions(model, run), model], pairs)
    if ENCODER not in model.parts:
        return Gallery(samples, len(drawn) - len(pairs))
    tasks = list(real) or _stand_ins(model)
    shown = [tasks[index] for index in evenly(len(tasks), _MOST_TASKS)]
    reconstructions, encodings = [], {}
    for task in shown:
        by_class = task.test.labels.argsort(kind="stable")
        images = task.test.subset(by_class[evenly(len(by_class), _STRIP_LENGTH)])
        encodings[task.name] = encode_shown(model, task, images)
        redrawn = model.decode(*encodings[task.name].latents)
        reconstructions += [Strip.of(task.name, images.images()), Strip.of("redrawn", redrawn)]
    return Gallery(
        samples,
        len(drawn) - len(pairs),
        bool(real),
        reconstructions,
        _interpolations(model, encodings),
        _traversals(model, encodings),
        latent_maps([model, compared] if compared else [model], tasks),
    )


def _earlier_versions(model: Model, run: Run | None) -> list[Model]:
    """Return some versions from which the model grew by learning and renaming alone.

    Their ids are the model's. A version from before a `forget` could draw what was forgotten.
    """
    if run is None:
        return []
    start = max((e.version for e in model.history if e.action in ("merge", "forget")), default=0)
    learned = [record.version for record in model.records]
    versions = [v for v in run.versions() if start <= v < learned[-1] and v in (start, *learned)]
    models = []
    for index in evenly(len(versions) + 1, _MOST_VERSIONS)[:-1]:
        try:
            earlier = Model.read(run.model(versions[index]))
        except LifelongError as error:
            logger.warning("%s", error)
            continue
        pairs, its_tasks = earlier.catalog.pairs, [record.version for record in earlier.records]
        # A rollback may have undone it.
        if pairs == model.catalog.pairs[: len(pairs)] and its_tasks == learned[: len(its_tasks)]:
            models.append(earlier)
    return models


def _samples(versions: Sequence[Model], pairs: np.ndarray) -> dict[str, dict[int, list[Strip]]]:
    """Draw some pairs in each version from the same noise, under the newest version's names."""
    catalog, each = versions[-1].catalog, _SAMPLES_PER_ROW // len(versions)
    strips: dict[str, dict[int, list[Strip]]] = {}
    for model in versions:
        if not len(known := pairs[pairs < len(model.catalog.pairs)]):
            continue
        images = model.generate_pairs(np.repeat(known, each), np.random.default_rng(0)).x
        for pair, row in zip(known.tolist(), np.split(images, len(known)), strict=True):
            task, label = catalog.pair_names(pair)
            strips.setdefault(task, {}).setdefault(model.version, []).append(Strip.of(label, row))
    return strips


def _stand_ins(model: Model) -> list[Task]:
    """Return generated images in the place of each drawn task's test images."""
    names = model.catalog.drawn_tasks
    generated = (probes(model, name, max(_STRIP_LENGTH, POINTS // len(names))) for name in names)
    return [
        Task(name, model.catalog.classes, images.subset(slice(0)), images)
        for name, images in zip(names, generated, strict=True)
    ]


def _interpolations(model: Model, encodings: Mapping[str, Encoding]) -> list[Strip]:
    """Return a path within each task, and one from each task to the next."""
    strips, along = [], np.linspace(0, 1, _STRIP_LENGTH)[:, None]
    for start, end in [*((task, task) for task in encodings), *pairwise(encodings)]:
        ends = zip(encodings[start].latents, encodings[end].latents, strict=True)
        images = model.decode(*(first[0] + along * (last[-1] - first[0]) for first, last in ends))
        strips.append(Strip.of(f"within {start}" if start == end else f"{start} to {end}", images))
    return strips


def _traversals(model: Model, encodings: Mapping[str, Encoding]) -> list[Strip]:
    """Return the most informative latents of the first and the last task, from −3 to 3."""
    strips, tasks = [], list(encodings)
    for task in dict.fromkeys([tasks[0], tasks[-1]]):
        for latent in encodings[task].informative_latents[:_TRAVERSED_LATENTS]:
            z, c, a = (np.repeat(x[:1], _STRIP_LENGTH, 0) for x in encodings[task].latents)
            z[:, latent] = np.linspace(-3, 3, _STRIP_LENGTH)
            strips.append(Strip.of(f"{task}, z{latent}", model.decode(z, c, a)))
    return strips
