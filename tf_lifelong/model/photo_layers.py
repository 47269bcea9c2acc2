"""The generator and the critic for photos. Their inputs and outputs are as in layers.py."""

import math

import tensorflow as tf
from keras import layers

from tf_lifelong.backbones.resnet import WIDTHS, ResNetStages
from tf_lifelong.config.settings import Architecture
from tf_lifelong.images import Shape
from tf_lifelong.model.layers import Composite, Conditioning, Generator, convolutions, flatten

_FIRST_GRID_SIDE = 4
_CRITIC_WIDTH = 64
_EPSILON = 1e-3


def unit_rms(grid: tf.Tensor) -> tf.Tensor:
    """Scale each cell's features to a root mean square of 1, in float32."""
    grid = tf.cast(grid, tf.float32)
    return grid * tf.math.rsqrt(tf.reduce_mean(tf.square(grid), -1, keepdims=True) + _EPSILON)


class _Texture(layers.Layer):
    """Adds a fixed random pattern. From a smooth grid, convolutions draw detail as stripes."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.pattern = self.add_weight(input_shape[1:], "zeros", trainable=False, name="pattern")

    def call(self, grid: tf.Tensor) -> tf.Tensor:
        return grid + self.pattern


class _Block(Composite):
    """A convolution, whose normalised output a style vector scales and shifts (FiLM)."""

    def __init__(self, width: int, doubles: bool, styled: bool, name: str, dtype: str) -> None:
        super().__init__(name=name, dtype=dtype)
        self.doubles = doubles
        (self.convolution,) = convolutions((width,), "convolution", dtype)
        self.style = layers.Dense(2 * width, name="style", dtype=dtype) if styled else None
        self.texture = _Texture(name="texture", dtype=dtype) if styled and doubles else None

    def call(self, x: tf.Tensor, style: tf.Tensor) -> tf.Tensor:
        if self.doubles:
            x = tf.nn.depth_to_space(tf.concat([x] * 4, axis=3), 2)
        x = self.convolution(x)
        if self.style:
            scale, shift = tf.split(self.style(style)[:, None, None], 2, axis=3)
            x = tf.cast(unit_rms(x), x.dtype)
            x = (self.texture(x) if self.texture else x) * (1 + scale) + shift
        return tf.nn.silu(x)


class ModulatedGenerator(Generator):
    """Doubles a grid of 4 × 4 cells up to half the image's size, as z, c and a steer each layer."""

    def __init__(
        self, plan: Architecture, shape: Shape, classes: int, tasks: int, dtype: str
    ) -> None:
        super().__init__(plan, shape, classes, tasks, dtype)
        widths, levels = plan.modulated, math.ceil(math.log2(max(shape[:2]) / _FIRST_GRID_SIDE))
        doublings = min(len(widths), levels) - 1
        self.patch = 2 ** (levels - doublings)
        self.grid = (*(math.ceil(side / 2**levels) for side in shape[:2]), widths[0])
        self.stack = [
            layers.Dense(plan.hidden, name="entry", dtype=dtype),
            layers.Dense(math.prod(self.grid), name="spread", dtype=dtype),
            # On the last and largest grid, a style would cost more than the convolution.
            *(
                _Block(
                    width, 0 < index <= doublings, index < len(widths) - 1, f"block{index}", dtype
                )
                for index, width in enumerate(widths)
            ),
            *convolutions((self.patch**2 * shape[2],), "pixels", dtype),
        ]

    def run(self, z: tf.Tensor, c: tf.Tensor, a: tf.Tensor, depth: int) -> tf.Tensor:
        entry, *rest = self.stack[:depth]
        style = tf.nn.relu(entry(z) + self.conditioning(c, a))
        if not rest:
            return style
        x = tf.reshape(tf.nn.relu(rest[0](style)), (-1, *self.grid))
        for block in rest[1:]:
            x = block(x, style)
        return x


class _StageCritic(Composite):
    """Scores each cell of one stage's features, conditioned by projection."""

    def __init__(self, stride: int, name: str, dtype: str) -> None:
        super().__init__(name=name, dtype=dtype)
        self.first = layers.Conv2D(_CRITIC_WIDTH, 3, stride, "same", name="first", dtype=dtype)
        self.second = layers.Conv2D(_CRITIC_WIDTH, 3, 1, "same", name="second", dtype=dtype)
        self.score = layers.Dense(1, name="score", dtype="float32")

    def call(self, grid: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
        x = tf.nn.leaky_relu(self.second(tf.nn.leaky_relu(self.first(grid))))
        return flatten(self.score(x)) + flatten(
            tf.cast(tf.reduce_sum(x * condition, 3), tf.float32)
        )


class FeatureCritic(Composite):
    """D(x, c, a) on the features of a frozen ResNet, as in Projected GAN (Sauer et al., 2021)."""

    def __init__(
        self, plan: Architecture, shape: Shape, classes: int, tasks: int, dtype: str
    ) -> None:
        super().__init__(name="critic", dtype="float32")
        self.resnet, given = ResNetStages(dtype), plan.conditional_critic
        self.stages = [_StageCritic(1 if n else 2, f"stage{n}", dtype) for n in range(len(WIDTHS))]
        width = len(WIDTHS) * _CRITIC_WIDTH
        self.conditioning = Conditioning(classes * given, tasks * given, width, "float32")

    def call(
        self, images: tf.Tensor, c: tf.Tensor, a: tf.Tensor
    ) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """Return each stage's features, and its score for each cell."""
        features = [unit_rms(grid) for grid in self.resnet(images)]
        vector = self.conditioning(c, a) + tf.zeros((images.shape[0], len(WIDTHS) * _CRITIC_WIDTH))
        conditions = tf.split(vector[:, None, None], len(WIDTHS), axis=3)
        inputs = zip(self.stages, features, conditions, strict=True)
        return features, [stage(grid, condition) for stage, grid, condition in inputs]
