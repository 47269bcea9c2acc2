"""The pictures of a report: samples, reconstructions, interpolations and traversals."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tf_lifelong.data.task import Split
from tf_lifelong.model.model import Model
from tf_lifelong.store.pictures import tile

_STRIP_LENGTH = 12
_SHOWN_SIDE = 56
_SAMPLES_PER_ROW = 16
_MANY_PAIRS = 200
_MOST_TASKS = 6
_TRAVERSED_LATENTS = 4


@dataclass(frozen=True)
class Strip:
    """A row of images, embedded in the page."""

    caption: str
    uri: str
    width: int

    @classmethod
    def of(cls, caption: str, images: np.ndarray) -> "Strip":
        """Encode uint8 NHWC images side by side."""
        picture, png = tile(images, len(images)), io.BytesIO()
        picture.save(png, "PNG")
        uri = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        return cls(caption, uri, round(picture.width * _SHOWN_SIDE / max(images.shape[1:3])))


def samples_across_versions(versions: Sequence[Model]) -> dict[str, dict[int, list[Strip]]]:
    """Return, by task and then version, a strip for each class, all from the same noise."""
    catalog = versions[-1].catalog
    each = max(2, _SAMPLES_PER_ROW // len(versions) // (1 + (len(catalog.pairs) > _MANY_PAIRS)))
    strips: dict[str, dict[int, list[Strip]]] = {task: {} for task in catalog.tasks}
    for model in versions:
        pairs = np.repeat(np.arange(len(model.catalog.pairs)), each)
        samples = model.generate_pairs(pairs, np.random.default_rng(0))
        for row in range(0, len(pairs), each):
            strip = Strip.of(str(samples.label[row]), samples.x[row : row + each])
            strips[samples.task[row]].setdefault(model.version, []).append(strip)
    return strips


def reconstructions(model: Model, examples: Mapping[str, Split]) -> list[Strip]:
    """Return some images of each task, each strip followed by its reconstruction."""
    strips = []
    for task, split in _some(examples).items():
        shown = _spread(split, _STRIP_LENGTH)
        strips += [Strip.of(task, shown.images()), Strip.of("redrawn", model.reconstruct(shown))]
    return strips


def interpolations(model: Model, examples: Mapping[str, Split]) -> list[Strip]:
    """Return a path within each task, and one from each task to the next."""
    ends = {task: _spread(split, 2) for task, split in _some(examples).items()}
    routes = [*((task, task) for task in ends), *pairwise(ends)]
    return [
        Strip.of(
            f"within {start}" if start == end else f"{start} to {end}",
            model.interpolate(
                ends[start].subset(slice(1)), ends[end].subset(slice(-1, None)), _STRIP_LENGTH
            ),
        )
        for start, end in routes
    ]


def traversals(model: Model, examples: Mapping[str, Split]) -> list[Strip]:
    """Return the most informative latents of the first and the last task, from −3 to 3."""
    strips = []
    for task in dict.fromkeys([next(iter(examples)), next(reversed(list(examples)))]):
        image = examples[task].subset(slice(1))
        for latent in model.encode(examples[task]).informative_latents[:_TRAVERSED_LATENTS]:
            images = model.traverse(image, latent, _STRIP_LENGTH)
            strips.append(Strip.of(f"{task}, z{latent}", images))
    return strips


def evenly(count: int, most: int) -> np.ndarray:
    """Return up to `most` indices below `count`, with the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _spread(split: Split, most: int) -> Split:
    """Return images of as many different classes as possible."""
    return split.subset(split.labels.argsort(kind="stable")[evenly(len(split), most)])


def _some(examples: Mapping[str, Split]) -> dict[str, Split]:
    names = list(examples)
    return {names[i]: examples[names[i]] for i in evenly(len(names), _MOST_TASKS)}
