"""The first three stages of ResNet-18, frozen, through which the photo critic sees.

Every training step runs them forward and backward. So each BatchNorm is folded into its
convolution, and the stem into one without a stride, whose gradient is several times faster.
"""

import keras
import numpy as np
import safetensors.numpy
import tensorflow as tf
from keras import layers

from tf_lifelong.backbones.record import BACKBONES, IMAGENET, download_weights

WIDTHS = (64, 128, 256)

_BLOCKS = 2
_BATCH_NORM_EPSILON = 1e-5
_LEAST_SIDE = 64
"""Smaller images are enlarged, or the last stage would see them as a point."""


class ResNetStages(keras.Model):
    """Turns images in 0–1 into a grid of features for each stage."""

    def __init__(self, dtype: str) -> None:
        super().__init__(name="resnet", dtype="float32")

        def convolution(name: str, width: int, size: int, stride: int = 1) -> layers.Conv2D:
            return layers.Conv2D(
                width, size, stride, "same", name=name, dtype=dtype, trainable=False
            )

        self.stem = convolution("stem", WIDTHS[0], 4)
        self.blocks = []
        for stage, width in enumerate(WIDTHS, start=1):
            for block in range(_BLOCKS):
                name, stride = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
                parts = [convolution(f"{name}.conv1", width, 3, stride)]
                parts += [convolution(f"{name}.conv2", width, 3)]
                parts += [convolution(f"{name}.downsample", width, 1, 2)] if stride == 2 else []
                self.blocks.append(parts)

    def build(self, input_shape: tuple[int, ...]) -> None:
        """Leave each layer to build on its first call."""

    def call(self, images: tf.Tensor) -> list[tf.Tensor]:
        height, width = images.shape[1:3]
        if (zoom := round(_LEAST_SIDE / max(height, width))) > 1:
            images = tf.image.resize(images, (zoom * height, zoom * width))
        x = (images - IMAGENET["mean"]) / IMAGENET["std"]
        x = tf.nn.space_to_depth(x[:, : x.shape[1] // 2 * 2, : x.shape[2] // 2 * 2], 2)
        x, grids = tf.nn.relu(tf.nn.max_pool2d(self.stem(x), 3, 2, "SAME")), []
        for first, second, *shortcut in self.blocks:
            x = tf.nn.relu(second(tf.nn.relu(first(x))) + (shortcut[0](x) if shortcut else x))
            grids.append(x)
        return grids[_BLOCKS - 1 :: _BLOCKS]


def pretrained_stages() -> dict[str, np.ndarray]:
    """Return the weights of `ResNetStages` by name. Only the first use needs the network."""
    published = safetensors.numpy.load(download_weights(BACKBONES["resnet18"]))
    sources = {"stem": ("conv1", "bn1")}
    for block in (f"layer{s + 1}.{b}" for s in range(len(WIDTHS)) for b in range(_BLOCKS)):
        sources |= {f"{block}.conv{n}": (f"{block}.conv{n}", f"{block}.bn{n}") for n in (1, 2)}
        if f"{block}.downsample.0.weight" in published:
            sources[f"{block}.downsample"] = f"{block}.downsample.0", f"{block}.downsample.1"
    weights = {}
    for name, (convolution, norm) in sources.items():
        gamma, beta, mean, variance = (
            published[f"{norm}.{key}"] for key in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + _BATCH_NORM_EPSILON)
        weights[f"{name}/kernel"] = published[f"{convolution}.weight"].transpose(2, 3, 1, 0) * scale
        weights[f"{name}/bias"] = beta - mean * scale
    # 7 × 7 pixels at a stride of 2 are 4 × 4 cells of 2 × 2 pixels.
    cells = np.pad(weights["stem/kernel"], [(0, 1), (0, 1), (0, 0), (0, 0)]).reshape(4, 2, 4, 2, -1)
    return weights | {"stem/kernel": cells.swapaxes(1, 2).reshape(4, 4, 12, -1)}
