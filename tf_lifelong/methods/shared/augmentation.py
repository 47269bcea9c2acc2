"""Augmentation by keras-cv, with transformations drawn from the step's own noise.

The layers' generators are stateful, so they would neither repeat after a restart nor differ
between replicas.
"""

import math
from collections.abc import Callable

import tensorflow as tf
from keras_cv import layers

from tf_lifelong.methods.shared.noise import Noise

_DISTORTED_SHIFT = 0.1
_ANGLE = math.radians(12)
_ZOOM = 0.12
_CUTOUT = 0.3


class Augmenter:
    """Changes to an image that keep its class, whatever the subject. Mirroring is not one."""

    def __init__(self, shift: float) -> None:
        self._shift = shift
        # Whole pixels only: interpolation would blur every image that the classifier trains on.
        self._translation = layers.RandomTranslation(0, 0, "nearest", interpolation="nearest")
        self._rotation = layers.RandomRotation(0, "nearest", "nearest")
        self._zoom = layers.RandomZoom(0, None, "nearest", "nearest")
        self._cutout = layers.RandomCutout(0, 0, fill_value=0.5)

    def shift(self, images: tf.Tensor, noise: Noise) -> tf.Tensor:
        """Translate each image a little."""
        return self._translate(images, noise, self._shift) if self._shift else images

    def distort(self, images: tf.Tensor, noise: Noise) -> tf.Tensor:
        """Rotate, zoom and translate each image, and grey out a patch of it."""
        rows, height, width, _ = images.shape
        angles = noise.uniform(rows, low=-_ANGLE, high=_ANGLE)
        images = self._rotation.augment_images(images, {"angles": angles})
        down, across = tf.unstack(noise.uniform(rows, 2, 1, low=1 - _ZOOM, high=1 + _ZOOM), axis=1)
        images = self._zoom.augment_images(images, {"height_zooms": down, "width_zooms": across})
        images = self._translate(images, noise, _DISTORTED_SHIFT)
        extent = [width, height, _CUTOUT * width, _CUTOUT * height]
        box = tf.unstack(tf.cast(noise.uniform(rows, 4) * extent, tf.int32), axis=1)
        keys = ("centers_x", "centers_y", "rectangles_width", "rectangles_height")
        cut = self._cutout.augment_images(images, dict(zip(keys, box, strict=True)))
        return tf.ensure_shape(cut, images.shape)

    def _translate(self, images: tf.Tensor, noise: Noise, most: float) -> tf.Tensor:
        offsets = noise.uniform(images.shape[0], 2, 1, low=-most, high=most)
        moves = {"height_translations": offsets[:, 0], "width_translations": offsets[:, 1]}
        return self._translation.augment_images(images, moves)


def random_glimpse(rows: int, zoom: float, noise: Noise) -> Callable[[tf.Tensor], tf.Tensor]:
    """Return a function that enlarges a random part of each image, and mirrors half of them.

    It is for the critic. A generator that is always seen on one grid learns patterns that please
    the critic's ResNet and no other eye. keras-cv's layers have only approximate gradients.
    """
    side = zoom ** -noise.uniform(rows)
    # A part may start beyond an edge and is then moved inside, so that the edges are often seen.
    corner = tf.clip_by_value(noise.uniform(rows, 2, low=-0.5, high=1.5), 0, 1)
    top, left = tf.unstack(corner * (1 - side[:, None]), axis=1)
    turn = side * tf.round(noise.uniform(rows))
    boxes = tf.stack([top, left + turn, top + side, left + side - turn], axis=1)
    # Rounding must not put an edge outside the image, where it would be black.
    boxes = tf.clip_by_value(boxes, 1e-4, 1 - 1e-4)
    return lambda images: tf.image.crop_and_resize(images, boxes, tf.range(rows), images.shape[1:3])
