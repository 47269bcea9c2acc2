"""What a model with a backbone keeps of each image: its features, and a thumbnail."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from tf_lifelong.backbones.backbone import Backbone
from tf_lifelong.images import Preprocessing, Shape, fit_nhwc
from tf_lifelong.model.tables import Array
from tf_lifelong.model.threads import one_blas_thread

_IMAGES_AT_ONCE = 128
_SECONDS_BETWEEN_LOGGED_BARS = 30
_ROUNDING = 0.5002
"""Off the half, so that a mean that ends in one rounds up however it was computed."""


@dataclass(frozen=True)
class FeatureExtractor:
    """Runs a backbone over images as they are read, so that they are never all in memory."""

    backbone: Backbone
    thumbnail_shape: Shape
    fast: bool
    doubtful: Callable[[np.ndarray], np.ndarray] | None = None
    """Picks, by their fast features, the images that get exact ones after all."""
    progress: bool = False

    def __call__(self, chunks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        from tqdm import tqdm

        seconds = 0.2 if sys.stderr.isatty() else _SECONDS_BETWEEN_LOGGED_BARS
        options = {"unit": " images", "delay": 3, "mininterval": seconds}
        with tqdm(desc=self.backbone.record.name, disable=not self.progress, **options) as bar:
            for chunk in chunks:
                for start in range(0, len(chunk), _IMAGES_AT_ONCE):
                    thumbnails, features = self._extract(chunk[start : start + _IMAGES_AT_ONCE])
                    bar.update(len(features))
                    yield thumbnails, features

    def _extract(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        images = fit_nhwc(images, Preprocessing(self.backbone.shape))
        features = self.backbone.features(images, fast=self.fast)
        # BLAS threads spin after their work, on the cores that the backbone is about to need.
        with one_blas_thread():
            if self.doubtful and (again := self.doubtful(features)).any():
                features[again] = self.backbone.features(images[again])
            return shrink(images, self.thumbnail_shape), features


def shrink(images: Array, shape: Shape, ops: ModuleType = np) -> Array:
    """Return uint8 images at the generator's shape, each pixel the mean of the area that it covers.

    Every sum is a whole number that float32 holds exactly, so NumPy and the exports agree.
    """
    (_, height, width, _), (new_height, new_width, channels) = images.shape, shape
    planes = ops.transpose(images if channels == 3 else images[..., 1:2], (0, 3, 1, 2))
    planes = planes.astype(np.float32) if ops is np else ops.cast(planes, "float32")
    across = ops.reshape(planes, (-1, width)) @ _overlaps(width, new_width)
    turned = ops.transpose(ops.reshape(across, (-1, height, new_width)), (0, 2, 1))
    sums = ops.reshape(turned, (-1, height)) @ _overlaps(height, new_height)
    sums = ops.transpose(ops.reshape(sums, (-1, channels, new_width, new_height)), (0, 3, 2, 1))
    means = sums * (1 / (height * width)) + _ROUNDING
    return means.astype(np.uint8) if ops is np else ops.cast(means, "uint8")


def _overlaps(old: int, new: int) -> np.ndarray:
    """Return how much of each new pixel each old one covers, in units of 1 / (old × new)."""
    old_edges, new_edges = np.arange(old + 1)[:, None] * new, np.arange(new + 1) * old
    covered = np.minimum(old_edges[1:], new_edges[1:]) - np.maximum(old_edges[:-1], new_edges[:-1])
    return covered.clip(min=0).astype(np.float32)
