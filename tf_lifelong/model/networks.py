"""The four networks. Images enter as floats in 0–1, and every output is float32."""

import math
from typing import NamedTuple

import keras
import tensorflow as tf
from keras import layers

from tf_lifelong.config.settings import Architecture

Shape = tuple[int, int, int]

_COARSEST_SIDE = 8
_CLASSIFIER_SIDE = 32
_MIN_STDDEV = 1e-3


def halvings(shape: Shape, side: int) -> int:
    """Return how often an image must be halved for its longer side to be at most `side`."""
    return max(0, math.ceil(math.log2(max(shape[:2]) / side)))


def _pyramid(shape: Shape, width: int) -> list[int]:
    """Return the channels at each resolution, from half the image's down to the coarsest."""
    levels = max(2, halvings(shape, _COARSEST_SIDE))
    return [width * min(2**level, 4) for level in range(levels)]


class _Table(layers.Layer):
    """A row of weights for each class or task. Later tasks append rows, and there may be none."""

    def __init__(self, count: int, width: int, *, name: str, dtype: str = "float32") -> None:
        super().__init__(name=name, dtype=dtype)
        self.count, self.width = count, width

    def build(self, input_shape: Shape) -> None:
        self.table = self.add_weight((self.count, self.width), "zeros", name="table")


class Embedding(_Table):
    """Turns probabilities over the rows into a vector."""

    def call(self, probabilities: tf.Tensor) -> tf.Tensor:
        if not self.count:
            return tf.zeros((), self.compute_dtype)
        return tf.matmul(probabilities, self.table)


class Head(_Table):
    """Turns features into a logit for each row."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.bias = self.add_weight((self.count,), "zeros", name="bias")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        if not self.count:
            return features[:, :0]
        return tf.matmul(features, self.table, transpose_b=True) + self.bias


class Trunk(layers.Layer):
    """Convolutions that each halve the image, then a dense layer."""

    def __init__(
        self, strided: list[int], pooled: list[int], hidden: int, *, leaky: bool = False, dtype: str
    ) -> None:
        super().__init__(name="trunk", dtype=dtype)
        self.activation = tf.nn.leaky_relu if leaky else tf.nn.relu
        self.strided = [
            layers.Conv2D(width, 3 if i else 4, 2, "same", name=f"strided{i}", dtype=dtype)
            for i, width in enumerate(strided)
        ]
        self.pooled = [
            layers.Conv2D(width, 3, 1, "same", name=f"pooled{i}", dtype=dtype)
            for i, width in enumerate(pooled)
        ]
        self.dense = layers.Dense(hidden, name="dense", dtype=dtype)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        x = 2 * images - 1
        for convolution in self.strided:
            x = self.activation(convolution(x))
        for convolution in self.pooled:
            # Pooling first gives the same result, and leaves a quarter as much to activate.
            x = self.activation(tf.nn.max_pool2d(convolution(x), 2, 2, "SAME"))
        return self.activation(self.dense(tf.reshape(x, (-1, math.prod(x.shape[1:])))))


class Encoder(keras.Model):
    """The mean and the standard deviation of q(z|x)."""

    def __init__(self, plan: Architecture, shape: Shape, dtype: str) -> None:
        super().__init__(name="encoder", dtype=dtype)
        self.trunk = Trunk(_pyramid(shape, plan.encoder_width), [], plan.hidden, dtype=dtype)
        self.mean = layers.Dense(plan.latent, name="mean", dtype="float32")
        self.spread = layers.Dense(plan.latent, name="spread", dtype="float32")

    def call(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        features = self.trunk(images)
        # The offset starts the posterior narrow, so that z carries information from the first step.
        return self.mean(features), tf.nn.softplus(self.spread(features) - 2) + _MIN_STDDEV


class Verdict(NamedTuple):
    """What the classifier makes of some images."""

    class_logits: tf.Tensor
    task_logits: tf.Tensor
    features: tf.Tensor


class Classifier(keras.Model):
    """The logits of q(c|x), and of q(a|x) or q(a|z)."""

    def __init__(
        self, plan: Architecture, shape: Shape, classes: int, tasks: int, dtype: str
    ) -> None:
        super().__init__(name="classifier", dtype="float32")
        widths = list(plan.classifier_widths)
        stem = widths[:1] * halvings(shape, _CLASSIFIER_SIDE)
        strided, pooled = (stem, widths) if plan.classifier_pooling else (stem + widths, [])
        self.trunk = Trunk(strided, pooled, plan.hidden, dtype=dtype)
        self.class_head = Head(classes, plan.hidden, name="classes")
        self.task_head = Head(tasks, plan.hidden, name="tasks")
        self.from_latent = None
        if plan.task_from == "latent":
            self.from_latent = layers.Dense(plan.hidden, "relu", name="latent", dtype=dtype)

    def call(self, images: tf.Tensor, z: tf.Tensor | None = None) -> Verdict:
        features = tf.cast(self.trunk(images), tf.float32)
        by_latent = z is not None and self.from_latent is not None
        task_logits = self.task_logits(z) if by_latent else self.task_head(features)
        return Verdict(self.class_head(features), task_logits, features)

    def task_logits(self, z: tf.Tensor) -> tf.Tensor:
        """Return the logits of q(a|z)."""
        assert self.from_latent is not None
        return self.task_head(self.from_latent(z))


class Upsample(layers.Layer):
    """Doubles the resolution, faster than a transposed convolution does."""

    def __init__(self, width: int, activation: str | None, *, name: str, dtype: str) -> None:
        super().__init__(name=name, dtype=dtype)
        self.convolution = layers.Conv2D(
            4 * width, 3, padding="same", activation=activation, name="convolution", dtype=dtype
        )

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.depth_to_space(self.convolution(x), 2)


class Conditioning(layers.Layer):
    """The sum of an embedding of the class and one of the task."""

    def __init__(self, classes: int, tasks: int, width: int, dtype: str) -> None:
        super().__init__(name="conditioning", dtype=dtype)
        self.classes = Embedding(classes, width, name="classes", dtype=dtype)
        self.tasks = Embedding(tasks, width, name="tasks", dtype=dtype)

    def call(self, c: tf.Tensor, a: tf.Tensor) -> tf.Tensor:
        return self.classes(c) + self.tasks(a)


class Generator(keras.Model):
    """G(z, c, a), as the logits of the pixels."""

    def __init__(
        self, plan: Architecture, shape: Shape, classes: int, tasks: int, dtype: str
    ) -> None:
        super().__init__(name="generator", dtype=dtype)
        *finer, coarsest = widths = _pyramid(shape, plan.generator_width)
        self.height, self.width, channels = shape
        self.grid = (*(math.ceil(side / 2 ** len(widths)) for side in shape[:2]), coarsest)
        self.conditioning = Conditioning(classes * plan.class_input, tasks, plan.hidden, dtype)
        self.stack = [
            layers.Dense(plan.hidden, name="entry", dtype=dtype),
            layers.Dense(math.prod(self.grid), "relu", name="spread", dtype=dtype),
            *(Upsample(w, "relu", name=f"up{i}", dtype=dtype) for i, w in enumerate(finer[::-1])),
            Upsample(channels, None, name="pixels", dtype=dtype),
        ]

    def call(self, z: tf.Tensor, c: tf.Tensor, a: tf.Tensor) -> tf.Tensor:
        logits = self._run(z, c, a, len(self.stack))
        if logits.shape[1:3] != (self.height, self.width):
            logits = logits[:, : self.height, : self.width]
        return tf.cast(logits, tf.float32)

    def common(self, z: tf.Tensor, c: tf.Tensor, a: tf.Tensor, depth: int) -> tf.Tensor:
        """Return the common latent space: the flattened output of the first `depth` layers."""
        x = self._run(z, c, a, depth)
        return tf.cast(tf.reshape(x, (-1, math.prod(x.shape[1:]))), tf.float32)

    def cut(self, depth: int) -> tuple[list[layers.Layer], list[layers.Layer]]:
        """Return the layers in front of the common latent space, and those behind it."""
        return [self.conditioning, *self.stack[:depth]], list(self.stack[depth:])

    def _run(self, z: tf.Tensor, c: tf.Tensor, a: tf.Tensor, depth: int) -> tf.Tensor:
        entry, *rest = self.stack[:depth]
        x = tf.nn.relu(entry(z) + self.conditioning(c, a))
        for index, layer in enumerate(rest):
            x = layer(x) if index else tf.reshape(layer(x), (-1, *self.grid))
        return x


class Critic(keras.Model):
    """D(x, c, a), conditioned by projection. It has no normalisation, which would make the
    gradient penalty of one image depend on the others."""

    def __init__(
        self, plan: Architecture, shape: Shape, classes: int, tasks: int, dtype: str
    ) -> None:
        super().__init__(name="critic", dtype="float32")
        hidden = math.ceil(plan.hidden / 2)
        self.trunk = Trunk(_pyramid(shape, plan.encoder_width), [], hidden, leaky=True, dtype=dtype)
        self.score = layers.Dense(1, use_bias=False, name="score", dtype="float32")
        given = plan.conditional_critic
        self.conditioning = Conditioning(classes * given, tasks * given, hidden, "float32")

    def call(self, images: tf.Tensor, c: tf.Tensor, a: tf.Tensor) -> tf.Tensor:
        features = tf.cast(self.trunk(images), tf.float32)
        return self.score(features)[:, 0] + tf.reduce_sum(features * self.conditioning(c, a), 1)
