"""Fixed features of small patches, for a model without a backbone (after Coates and Ng, 2011).

The filters are random and owe nothing to any image. So class statistics of their responses stay
true for ever, while those of a trained network drift.
"""

import math

import numpy as np
import tensorflow as tf
from scipy.fft import dct

from tf_lifelong.images import Shape

_PATCH, _MOST_POSITIONS = 5, 32
_HIGHEST_FREQUENCY, _HIGHEST_COLOUR_FREQUENCY = 4, 2
_MEAN_GAIN, _COLOUR_GAIN = 0.3, 2.0
_FAINT_CONTRAST = 0.2
"""Patches of less contrast than this are not scaled up in full, since they are mostly noise."""
_THRESHOLD = 1.0
_GREY_REGIONS, _COLOUR_REGIONS = 4, 3
"""Responses are averaged over this many overlapping regions along each side. Without colour, more
depends on where things are."""
_TINY = 1e-4
"""The square root is infinitely steep at zero, where it would magnify each runtime's rounding."""


def apply_filters(pixels: tf.Tensor, filters: int) -> tf.Tensor:
    """Return how strongly each filter responds in each region, for images in 0–1.

    Colour images get a third more filters, since their patches vary in more ways.
    """
    shape, across = tuple(pixels.shape[1:]), _GREY_REGIONS
    if shape[2] > 1:
        filters, across = filters + filters // 3, _COLOUR_REGIONS
    strides = [math.ceil(side / _MOST_POSITIONS) for side in shape[:2]]
    patches = tf.nn.conv2d(2 * pixels - 1, _whitening_kernel(shape), strides, "VALID")
    _, height, width, size = patches.shape
    patches = tf.reshape(patches, (-1, size))
    energy = tf.reduce_mean(tf.square(patches), axis=1, keepdims=True)
    patches *= tf.math.rsqrt(energy + _FAINT_CONTRAST**2)
    responses = tf.nn.relu(
        tf.nn.bias_add(patches @ _random_filters(size, filters), [-_THRESHOLD] * filters)
    )
    regions = np.kron(_region_weights(height, across), _region_weights(width, across))
    means = tf.matmul(regions, tf.reshape(responses, (-1, height * width, filters)))
    return tf.reshape(tf.sqrt(means + _TINY), (-1, len(regions) * filters))


def _whitening_kernel(shape: Shape) -> np.ndarray:
    """Return the cosine basis of a patch, scaled so that its terms vary alike in natural images.

    Their amplitude falls as one over the frequency, and is far lower for colour than for light.
    """
    waves, colours = (dct(np.eye(n), norm="ortho", axis=0) for n in (_PATCH, shape[2]))
    kernels = [
        np.einsum("y,x,c->yxc", waves[row], waves[column], colours[colour])
        * (frequency or _MEAN_GAIN)
        * (_COLOUR_GAIN if colour else 1)
        for colour, row, column in np.ndindex(shape[2], _PATCH, _PATCH)
        if (frequency := math.hypot(row, column))
        <= (_HIGHEST_COLOUR_FREQUENCY if colour else _HIGHEST_FREQUENCY)
    ]
    return np.stack(kernels, axis=3).astype(np.float32)


def _random_filters(size: int, count: int) -> np.ndarray:
    """Return unit columns with heavy tails, so that each filter picks a few frequencies."""
    # Stored statistics rely on these numbers, and only RandomState keeps them in every NumPy.
    rng = np.random.RandomState(0)
    filters = rng.standard_normal((size, count)) * rng.lognormal(size=(size, count))
    return (filters / np.linalg.norm(filters, axis=0)).astype(np.float32)


def _region_weights(positions: int, regions: int) -> np.ndarray:
    """Return a triangular window for each region along one side."""
    along = ((np.arange(positions) + 0.5) / positions * regions - 0.5).clip(0, regions - 1)
    weights = (1 - np.abs(along - np.arange(regions)[:, None])).clip(min=0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
