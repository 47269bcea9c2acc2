"""The one float32 inference path, shared by Python, the SavedModel and the ONNX files.

Every function is deterministic, keeps the batch on axis 0, and checks nothing.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from tf_lifelong.backbones.backbone import Backbone
from tf_lifelong.data.task import UNLABELLED
from tf_lifelong.images import Shape
from tf_lifelong.model.extraction import shrink
from tf_lifelong.model.filter_bank import apply_filters
from tf_lifelong.model.networks import Networks
from tf_lifelong.model.parts import CLASSIFIER, ENCODER, GENERATOR
from tf_lifelong.model.prior import Prior
from tf_lifelong.model.scoring import Scorer

Tensors = dict[str, tf.Tensor]

UNSEEN = -1
"""In `Inference.pair_table`, a class that the task never had."""
SCORING = "scoring"
"""The name scope of the operations that must stay exact when an export is quantised."""

_TINY = 1e-6


def to_unit_range(images: tf.Tensor) -> tf.Tensor:
    """Turn uint8 pixels into floats in 0–1."""
    return tf.cast(images, tf.float32) * (1 / 255)


class Inference:
    """The signatures that a model's parts allow, as functions of tensors.

    Without a `scorer`, as in training, `encode` gives the networks' own outputs.
    """

    def __init__(
        self,
        networks: Networks,
        prior: Prior,
        scorer: Scorer | None = None,
        backbone: Backbone | None = None,
    ) -> None:
        self.networks, self.prior, self.scorer, self.backbone = networks, prior, scorer, backbone
        catalog = networks.catalog
        self.pair_table = np.full((len(catalog.tasks), len(catalog.classes) + 1), UNSEEN, np.int32)
        """The pair at [task_id, class_id + 1]."""
        self.pair_table[catalog.pair_tasks, catalog.pair_classes + 1] = range(len(catalog.pairs))

    def scored(self, scorer: Scorer, backbone: Backbone | None) -> Inference:
        """Return the same networks' signatures, with the finished model's scoring."""
        return Inference(self.networks, self.prior, scorer, backbone)

    @property
    def input_specs(self) -> dict[str, list[tf.TensorSpec]]:
        """The named inputs of each signature, in order."""
        image = self.backbone.network.spec if self.backbone else self._small_image
        specs = {"encode": [image]}
        if GENERATOR in self.networks:
            specs["generate"] = self._drawing_specs["generate"]
        if ENCODER in self.networks:
            specs["decode"] = self._drawing_specs["decode"]
        return specs

    @cached_property
    def traced(self) -> Mapping[str, Callable[..., Tensors]]:
        """What Python runs in TensorFlow, as `tf.function`s. It runs a backbone by itself."""
        of_images = ("run_networks", "classifier_features", "filter_responses")
        specs = {name: [self._small_image] for name in of_images} | self._drawing_specs
        return {
            name: tf.function(getattr(self, name), input_signature=inputs, autograph=False)
            for name, inputs in specs.items()
        }

    @property
    def _small_image(self) -> tf.TensorSpec:
        return tf.TensorSpec((None, *self.networks.shape), tf.uint8, "image")

    @property
    def _drawing_specs(self) -> dict[str, list[tf.TensorSpec]]:
        catalog = self.networks.catalog
        return {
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

    def encode(self, image: tf.Tensor) -> Tensors:
        """Return the class, the task, the embedding and the novelty; with an encoder, z too."""
        if not (self.backbone and self.scorer):
            return self.run_networks(image)
        features = self.backbone.network(image)
        with tf.name_scope(SCORING):
            outputs = self.scorer.of_backbone(features, keras.ops)
            if ENCODER not in self.networks:
                return outputs
            thumbnails = shrink(image, self.networks.shape, keras.ops)
        return outputs | self.run_networks(thumbnails)

    def run_networks(self, image: tf.Tensor) -> Tensors:
        """Return what the encoder and the classifier network make of images at their size."""
        pixels, outputs = to_unit_range(image), {}
        if ENCODER in self.networks:
            outputs["z"], outputs["z_stddev"] = self.networks.encoder(pixels)
        if CLASSIFIER in self.networks:
            scorer = self.scorer or Scorer(self.networks.catalog)
            classes, tasks, features = self.networks.classifier(pixels, outputs.get("z"))
            with tf.name_scope(SCORING):
                if head := scorer.filter_head:
                    votes = head.votes(self.filter_responses(image)["responses"], keras.ops)
                    classes, tasks = classes + votes[0], tasks + votes[1]
                outputs |= scorer.of_classifier(classes, tasks, features, keras.ops)
        return outputs

    def classifier_features(self, image: tf.Tensor) -> Tensors:
        """Return the features of the classifier network."""
        return {"features": self.networks.classifier(to_unit_range(image)).features}

    def filter_responses(self, image: tf.Tensor) -> Tensors:
        """Return the responses of the filter bank."""
        return {"responses": apply_filters(to_unit_range(image), self.networks.plan.filters)}

    def generate(self, noise: tf.Tensor, class_id: tf.Tensor, task_id: tf.Tensor) -> Tensors:
        """Return a draw from the learned prior of each (task, class), as an image."""
        cell = task_id * self.pair_table.shape[1] + class_id + 1
        z, slot = self.prior.sample(noise, tf.gather(self.pair_table.ravel(), cell))
        return self._render(z, *self.networks.one_hot(slot, task_id))

    def decode(self, z: tf.Tensor, class_probs: tf.Tensor, task_probs: tf.Tensor) -> Tensors:
        """Return the image for the outputs of `encode`."""
        return self._render(z, self.class_vector(z, class_probs, task_probs), task_probs)

    def class_vector(
        self, z: tf.Tensor, class_probs: tf.Tensor, task_probs: tf.Tensor
    ) -> tf.Tensor:
        """Return the generator's c for the outputs of `encode`."""
        # An unlabelled task was learned with a class vector of zero, whatever its images resemble.
        labelled = self.pair_table[:, UNLABELLED + 1, None] == UNSEEN
        if labelled.any() and not labelled.all():
            class_probs *= tf.matmul(task_probs, labelled.astype(np.float32))
        catalog = self.networks.catalog
        if catalog.slots == tuple(range(len(catalog.classes))):
            return class_probs
        # A merged class is shared among its slots, by how likely z and the task are under each.
        prior, precision = self.prior, np.linalg.inv(self.prior.scale)
        whitened = z @ np.concatenate(precision).T - (precision @ prior.mean[:, :, None]).ravel()
        squares = tf.reduce_sum(tf.reshape(tf.square(whitened), (-1, *prior.mean.shape)), axis=2)
        volume = np.linalg.slogdet(prior.scale).logabsdet
        in_task = tf.gather(task_probs, catalog.pair_tasks[prior.pair], axis=1)
        density = tf.nn.softmax(np.log(prior.weight) - volume - squares / 2) * (in_task + _TINY)
        odds = density @ np.float32(prior.slot[:, None] == range(len(catalog.slots))) + _TINY**4
        members = catalog.class_of_slot
        return (class_probs / (odds @ members)) @ members.T * odds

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
