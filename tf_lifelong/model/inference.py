"""The one float32 inference path, shared by Python, the SavedModel and the ONNX files.

Every function is deterministic, keeps the batch on axis 0, and checks nothing.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import numpy as np
import tensorflow as tf

from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.images import Shape
from tf_lifelong.model.networks import Networks
from tf_lifelong.model.prior import Prior

Tensors = dict[str, tf.Tensor]

UNSEEN = -1
"""In `Inference.pair_table`, a class that the task never had."""


def to_unit_range(images: tf.Tensor) -> tf.Tensor:
    """Turn uint8 pixels into floats in 0–1."""
    return tf.cast(images, tf.float32) * (1 / 255)


class Inference:
    """The signatures `encode`, `generate` and `decode`, as functions of tensors."""

    def __init__(self, networks: Networks, prior: Prior, shape: Shape) -> None:
        self.networks, self.prior, self.shape = networks, prior, shape
        catalog = networks.catalog
        self.pair_table = np.full((len(catalog.tasks), len(catalog.classes) + 1), UNSEEN, np.int32)
        """The pair at [task_id, class_id + 1]."""
        self.pair_table[catalog.pair_tasks, catalog.pair_classes + 1] = range(len(catalog.pairs))

    @property
    def input_specs(self) -> dict[str, list[tf.TensorSpec]]:
        """The named inputs of each signature, in order."""
        catalog = self.networks.catalog
        return {
            "encode": [tf.TensorSpec((None, *self.shape), tf.uint8, "image")],
            "generate": [
                tf.TensorSpec((None, self.prior.noise_size), tf.float32, "noise"),
                tf.TensorSpec((None,), tf.int32, "class_id"),
                tf.TensorSpec((None,), tf.int32, "task_id"),
            ],
            "decode": [
                tf.TensorSpec((None, self.networks.plan.latent), tf.float32, "z"),
                tf.TensorSpec((None, len(catalog.classes)), tf.float32, "class_probs"),
                tf.TensorSpec((None, len(catalog.tasks)), tf.float32, "task_probs"),
            ],
        }

    @cached_property
    def traced(self) -> Mapping[str, Callable[..., Tensors]]:
        """Each signature as a `tf.function`."""
        return {
            name: tf.function(getattr(self, name), input_signature=specs, autograph=False)
            for name, specs in self.input_specs.items()
        }

    def encode(self, image: tf.Tensor) -> Tensors:
        """Return q(z|x), q(c|x) and q(a|x)."""
        pixels = to_unit_range(image)
        z, z_stddev = self.networks.encoder(pixels)
        class_logits, task_logits, _ = self.networks.classifier(pixels, z)
        has_classes = bool(self.networks.catalog.classes)
        return {
            "z": z,
            "z_stddev": z_stddev,
            "class_probs": tf.nn.softmax(class_logits) if has_classes else class_logits,
            "task_probs": tf.nn.softmax(task_logits),
        }

    def generate(self, noise: tf.Tensor, class_id: tf.Tensor, task_id: tf.Tensor) -> Tensors:
        """Return a draw from the learned prior of each (task, class), as an image."""
        cell = task_id * self.pair_table.shape[1] + class_id + 1
        z = self.prior.transform(noise, tf.gather(self.pair_table.ravel(), cell))
        return self._render(z, *self.networks.one_hot(class_id, task_id))

    def decode(self, z: tf.Tensor, class_probs: tf.Tensor, task_probs: tf.Tensor) -> Tensors:
        """Return the image for the outputs of `encode`."""
        # An unlabelled task was learned with a class vector of zero, whatever its images resemble.
        labelled = self.pair_table[:, UNLABELLED + 1, None] == UNSEEN
        if labelled.any() and not labelled.all():
            class_probs *= tf.matmul(task_probs, labelled.astype(np.float32))
        return self._render(z, class_probs, task_probs)

    def _render(self, z: tf.Tensor, c: tf.Tensor, a: tf.Tensor) -> Tensors:
        pixels = tf.sigmoid(self.networks.generator(z, c, a))
        return {"image": tf.cast(pixels * 255 + 0.5, tf.uint8)}


_PIXELS_PER_BATCH = 2**17
_SMALL_PER_FULL_BATCH = 6
_LEAST_BATCH = 2
"""Without AVX-512, oneDNN convolves one image far more slowly than two."""


def run_in_batches(
    function: Callable[..., Mapping[str, tf.Tensor]],
    count: int,
    inputs: Callable[[slice], list[np.ndarray]],
    shape: Shape,
) -> dict[str, np.ndarray]:
    """Apply a function to `count` rows, a cache-sized batch at a time, and join its outputs."""
    outputs: dict[str, np.ndarray] = {}
    for start, size in _batches(count, _PIXELS_PER_BATCH // (shape[0] * shape[1])):
        rows, used = slice(start, start + size), min(size, count - start)
        arrays = [x if used == size else np.resize(x, (size, *x.shape[1:])) for x in inputs(rows)]
        for name, tensor in function(*arrays).items():
            if not start:
                outputs[name] = np.empty((count, *tensor.shape[1:]), tensor.dtype.as_numpy_dtype)
            outputs[name][rows] = tensor.numpy()[:used]
    return outputs


def _batches(count: int, full: int) -> Iterator[tuple[int, int]]:
    """Yield the start and the size of each batch. The last may need padding.

    There are only three sizes, because oneDNN keeps megabytes of buffers for each one it meets.
    """
    if count <= _LEAST_BATCH:
        yield 0, _LEAST_BATCH
        return
    rest, small = count - count % full, max(_LEAST_BATCH, full // _SMALL_PER_FULL_BATCH)
    yield from ((start, full) for start in range(0, rest, full))
    yield from ((start, small) for start in range(rest, count, small))
