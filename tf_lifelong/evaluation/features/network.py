"""What every feature network has in common: fitting images to it, and batching."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import keras
import numpy as np

from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing, fit_nhwc


class Activations(NamedTuple):
    """One row per image."""

    features: np.ndarray
    logits: np.ndarray | None


@dataclass(frozen=True)
class FeatureNetwork:
    """Turns uint8 NHWC images of any size and channel count into activations."""

    name: str
    """To be shown beside every score, since scores from different networks do not compare."""
    run_batch: Callable[[np.ndarray], Activations]
    input_shape: tuple[int | None, int | None, int]
    """Height, width and channels. A side that is `None` takes any length."""
    batch_size: int

    def __call__(self, images: np.ndarray) -> Activations:
        if images.dtype != np.uint8 or images.ndim != 4 or len(images) == 0:
            raise LifelongError(
                "A feature network takes one or more uint8 images as (N,H,W,C); "
                f"got {images.dtype} with the shape {images.shape}."
            )
        height, width, channels = self.input_shape
        fit = Preprocessing((height or images.shape[1], width or images.shape[2], channels))
        batches = [
            self.run_batch(fit_nhwc(images[start : start + self.batch_size], fit))
            for start in range(0, len(images), self.batch_size)
        ]
        features, logits = zip(*batches, strict=True)
        return Activations(
            np.concatenate(features), None if logits[0] is None else np.concatenate(logits)
        )


def keras_network(name: str, model: keras.Model, batch_size: int) -> FeatureNetwork:
    """Wrap a model that maps pixels in 0–255 to features and logits."""
    return FeatureNetwork(
        name,
        lambda images: Activations(*model.predict_on_batch(images)),
        model.input_shape[1:],
        batch_size,
    )
