"""The four networks. Images enter as floats in 0–1, and every output is float32.

Convolutions run on a coarse grid of at most 8 × 8 cells, and optionally on a fine grid of twice
that. Patches of pixels are folded into the channels of a cell, and unfolded at the end. On a CPU
that is several times faster than strided convolutions, and the cost barely grows with the image.
"""

import math
from typing import NamedTuple

import keras
import tensorflow as tf
from keras import layers

from tf_lifelong.config.settings import Architecture, Widths
from tf_lifelong.images import Shape

_COARSE_SIDE = 8
_MIN_CELL = 4
_MIN_STDDEV = 1e-3
_MIN_TABLE_ROWS = 32


def _cell_size(shape: Shape) -> int:
    """Return the side, in pixels, of a cell of the coarse grid."""
    return max(_MIN_CELL, 2 * math.ceil(max(shape[:2]) / (2 * _COARSE_SIDE)))


def first_columns(logits: tf.Tensor, count: int) -> tf.Tensor:
    """`logits[:, :count]`, whose own gradient is several times slower than this one's."""
    return tf.slice(logits, [0, 0], [-1, count])


def flatten(x: tf.Tensor) -> tf.Tensor:
    """Return a vector for each row."""
    return tf.reshape(x, (-1, math.prod(x.shape[1:])))


def convolutions(widths: tuple[int, ...], name: str, dtype: str) -> list[layers.Layer]:
    """Return numbered 3 × 3 convolutions."""
    return [
        layers.Conv2D(width, 3, padding="same", name=f"{name}{index}", dtype=dtype)
        for index, width in enumerate(widths)
    ]


class Composite(keras.Model):
    """A model that has no weights of its own."""

    def build(self, input_shape: Shape) -> None:
        """Leave each layer to build on its first call. Keras would trace every level of nesting."""


class _Table(layers.Layer):
    """A row of weights for each class or task. Later tasks append rows, and there may be none."""

    def __init__(self, count: int, width: int, *, name: str, dtype: str = "float32") -> None:
        super().__init__(name=name, dtype=dtype)
        self.count, self.width = count, width
        self.spare = max(_MIN_TABLE_ROWS, 1 << (count - 1).bit_length()) - count

    def build(self, input_shape: Shape) -> None:
        self.table = self.add_weight((self.count, self.width), "zeros", name="table")

    def padded(self) -> tf.Tensor:
        """Return the table with rows of zeros up to a power of two.

        oneDNN keeps the code and the buffers of every shape of product that it has met, which
        would otherwise add to the process's memory with each task.
        """
        return tf.pad(self.table, [(0, self.spare), (0, 0)])


class Embedding(_Table):
    """Turns probabilities over the rows into a vector."""

    def call(self, probabilities: tf.Tensor) -> tf.Tensor:
        if not self.count:
            return tf.zeros((), self.compute_dtype)
        return tf.matmul(tf.pad(probabilities, [(0, 0), (0, self.spare)]), self.padded())


class Head(_Table):
    """Turns features into a logit for each row."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.bias = self.add_weight((self.count,), "zeros", name="bias")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        if not self.count:
            return features[:, :0]
        logits = tf.matmul(features, self.padded(), transpose_b=True)
        return first_columns(logits, self.count) + self.bias


class Trunk(Composite):
    """Turns images into features."""

    def __init__(
        self, shape: Shape, widths: Widths, hidden: int, dtype: str, *, leaky: bool = False
    ) -> None:
        super().__init__(name="trunk", dtype=dtype)
        cell = _cell_size(shape)
        self.patch = cell // 2 if widths.fine else cell
        self.margins = tuple(-side % cell for side in shape[:2])
        self.activation = tf.nn.leaky_relu if leaky else tf.nn.relu
        self.fine = convolutions(widths.fine, "fine", dtype)
        self.coarse = convolutions(widths.coarse, "coarse", dtype)
        self.dense = layers.Dense(hidden, name="dense", dtype=dtype)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        x = 2 * images - 1
        if self.fine or self.coarse:
            x = self._fold(x)
        for convolution in self.fine:
            x = convolution(x)
            if convolution is self.fine[-1]:
                # Pooling first gives the same result, and leaves a quarter as much to activate.
                x = tf.nn.max_pool2d(x, 2, 2, "VALID")
            x = self.activation(x)
        for convolution in self.coarse:
            x = self.activation(convolution(x))
        return self.activation(self.dense(flatten(x)))

    def _fold(self, x: tf.Tensor) -> tf.Tensor:
        if any(self.margins):
            x = tf.pad(x, [(0, 0), (0, self.margins[0]), (0, self.margins[1]), (0, 0)])
        return tf.nn.space_to_depth(x, self.patch)


class Encoder(Composite):
    """The mean and the standard deviation of q(z|x)."""

    def __init__(self, plan: Architecture, shape: Shape, dtype: str) -> None:
        super().__init__(name="encoder", dtype=dtype)
        self.trunk = Trunk(shape, plan.encoder, plan.hidden, dtype)
        self.mean = layers.Dense(plan.latent, name="mean", dtype="float32")
        self.spread = layers.Dense(plan.latent, name="spread", dtype="float32")

    def call(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        features = self.trunk(images)
        # The offset starts the posterior narrow, so that z carries information from the first step.
        return self.mean(features), tf.nn.softplus(self.spread(features) - 2) + _MIN_STDDEV


class ClassifierOutput(NamedTuple):
    """What the classifier makes of some images."""

    class_logits: tf.Tensor
    task_logits: tf.Tensor
    features: tf.Tensor


class Classifier(Composite):
    """The logits of q(c|x), and of q(a|x) or q(a|z)."""

    def __init__(
        self, plan: Architecture, shape: Shape, classes: int, tasks: int, dtype: str
    ) -> None:
        super().__init__(name="classifier", dtype="float32")
        self.trunk = Trunk(shape, plan.classifier, plan.hidden, dtype)
        self.class_head = Head(classes, plan.hidden, name="classes")
        self.task_head = Head(tasks, plan.hidden, name="tasks")
        self.from_latent = None
        if plan.task_from == "latent":
            self.from_latent = layers.Dense(plan.hidden, "relu", name="latent", dtype=dtype)

    def call(self, images: tf.Tensor, z: tf.Tensor | None = None) -> ClassifierOutput:
        features = tf.cast(self.trunk(images), tf.float32)
        task_features = self.from_latent(z) if self.from_latent and z is not None else features
        return ClassifierOutput(self.class_head(features), self.task_head(task_features), features)


class Conditioning(Composite):
    """The sum of an embedding of the class and one of the task."""

    def __init__(self, classes: int, tasks: int, width: int, dtype: str) -> None:
        super().__init__(name="conditioning", dtype=dtype)
        self.classes = Embedding(classes, width, name="classes", dtype=dtype)
        self.tasks = Embedding(tasks, width, name="tasks", dtype=dtype)

    def call(self, c: tf.Tensor, a: tf.Tensor) -> tf.Tensor:
        return self.classes(c) + self.tasks(a)


class Generator(Composite):
    """G(z, c, a), as the logits of the pixels. A subclass lays out the `stack` and runs it."""

    stack: list[layers.Layer]
    patch: int
    """The side of the patch of pixels that the last layer gives for each cell."""

    def __init__(
        self, plan: Architecture, shape: Shape, classes: int, tasks: int, dtype: str
    ) -> None:
        super().__init__(name="generator", dtype=dtype)
        self.height, self.width, _ = shape
        self.conditioning = Conditioning(classes * plan.class_input, tasks, plan.hidden, dtype)

    def call(self, z: tf.Tensor, c: tf.Tensor, a: tf.Tensor) -> tf.Tensor:
        logits = tf.nn.depth_to_space(self.stack[-1](self.run(z, c, a, -1)), self.patch)
        if logits.shape[1:3] != (self.height, self.width):
            logits = logits[:, : self.height, : self.width]
        return tf.cast(logits, tf.float32)

    def common(self, z: tf.Tensor, c: tf.Tensor, a: tf.Tensor, depth: int) -> tf.Tensor:
        """Return the common latent space: the flattened output of the first `depth` layers."""
        return tf.cast(flatten(self.run(z, c, a, depth)), tf.float32)

    def cut(self, depth: int) -> tuple[list[layers.Layer], list[layers.Layer]]:
        """Return the layers in front of the common latent space, and those behind it."""
        return [self.conditioning, *self.stack[:depth]], list(self.stack[depth:])

    def run(self, z: tf.Tensor, c: tf.Tensor, a: tf.Tensor, depth: int) -> tf.Tensor:
        """Return the output of the first `depth` layers."""
        raise NotImplementedError


class GridGenerator(Generator):
    """Dense layers fill the coarse grid, and a few convolutions finish the image."""

    def __init__(
        self, plan: Architecture, shape: Shape, classes: int, tasks: int, dtype: str
    ) -> None:
        super().__init__(plan, shape, classes, tasks, dtype)
        cell, (first, *coarse), fine = _cell_size(shape), plan.generator.coarse, plan.generator.fine
        self.patch = cell // 2 if fine else cell
        self.grid = (*(math.ceil(side / cell) for side in shape[:2]), first)
        # The first fine layer is computed on the coarse grid, four cells at a time.
        widths = (*coarse, *(4 * width for width in fine[:1]), *fine[1:], self.patch**2 * shape[2])
        self.unfold_after = 2 + len(coarse) if fine else None
        self.stack = [
            layers.Dense(plan.hidden, name="entry", dtype=dtype),
            layers.Dense(math.prod(self.grid), name="spread", dtype=dtype),
            *convolutions(widths, "convolution", dtype),
        ]

    def run(self, z: tf.Tensor, c: tf.Tensor, a: tf.Tensor, depth: int) -> tf.Tensor:
        entry, *rest = self.stack[:depth]
        x = tf.nn.relu(entry(z) + self.conditioning(c, a))
        for index, layer in enumerate(rest, start=1):
            x = tf.nn.relu(layer(x))
            if index == 1:
                x = tf.reshape(x, (-1, *self.grid))
            if index == self.unfold_after:
                x = tf.nn.depth_to_space(x, 2)
        return x


class Critic(Composite):
    """D(x, c, a), conditioned by projection. It has no normalisation, which would make the
    gradient penalty of one image depend on the others."""

    def __init__(
        self, plan: Architecture, shape: Shape, classes: int, tasks: int, dtype: str
    ) -> None:
        super().__init__(name="critic", dtype="float32")
        hidden = math.ceil(plan.hidden / 2)
        self.trunk = Trunk(shape, plan.critic, hidden, dtype, leaky=True)
        self.score = layers.Dense(1, use_bias=False, name="score", dtype="float32")
        given = plan.conditional_critic
        self.conditioning = Conditioning(classes * given, tasks * given, hidden, "float32")

    def call(self, images: tf.Tensor, c: tf.Tensor, a: tf.Tensor) -> tf.Tensor:
        features = tf.cast(self.trunk(images), tf.float32)
        return self.score(features)[:, 0] + tf.reduce_sum(features * self.conditioning(c, a), 1)
