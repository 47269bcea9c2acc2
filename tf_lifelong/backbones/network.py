"""A backbone as a frozen KerasHub network, from uint8 images to features."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import keras
import keras_hub
import numpy as np
import tensorflow as tf

from tf_lifelong.backbones.record import CONFIG, WEIGHTS, BackboneRecord
from tf_lifelong.errors import LifelongError

_EPSILON = 1e-12


class BackboneNetwork:
    """Gives a few summaries of each image, each of unit length, side by side.

    The first is the network's own output. Two from earlier layers follow where the architecture
    offers them: they keep the colour and the texture that tell fields, fabrics and scans apart.
    DINOv2 adds how far its last patch tokens spread, which says what else the image holds.
    """

    def __init__(self, record: BackboneRecord, weights: bytes) -> None:
        self.record = record
        self.spec = tf.TensorSpec((None, record.size, record.size, 3), tf.uint8, "image")
        loaded = _load(record, weights)
        earlier = []
        if record.embedding_size and record.is_transformer:
            depths = (max(1, loaded.num_layers * third // 3) for third in (1, 2))
            earlier = [loaded.layernorm(loaded.pyramid_outputs[f"stage{n}"]) for n in depths]
        elif record.embedding_size:
            earlier = [loaded.pyramid_outputs[level] for level in ("P3", "P4")]
        self.model = keras.Model(loaded.inputs[0], [loaded.output, *earlier])

    def __call__(self, image: tf.Tensor) -> tf.Tensor:
        mean, std = np.array([self.record.mean, self.record.std], np.float32)
        pixels = (tf.cast(image, tf.float32) - 255 * mean) * (1 / (255 * std))
        output, *earlier = keras.tree.flatten(self.model(pixels, training=False))
        if output.shape.rank == 4:
            summaries = [tf.reduce_mean(grid, axis=(1, 2)) for grid in (output, *earlier)]
        else:
            first_patch = 1 + self.record.architecture.get("num_register_tokens", 0)
            patches = (tokens[:, first_patch:] for tokens in earlier)
            summaries = [output[:, 0], *(tf.reduce_mean(each, axis=1) for each in patches)]
            if earlier:
                summaries.append(tf.math.reduce_std(output[:, first_patch:], axis=1))
        units = [tf.math.l2_normalize(summary, 1, _EPSILON) for summary in summaries]
        return tf.concat(units, axis=1) * len(units) ** -0.5


def _load(record: BackboneRecord, weights: bytes) -> keras.Model:
    with TemporaryDirectory() as folder:
        Path(folder, CONFIG).write_text(json.dumps(record.architecture), encoding="utf-8")
        Path(folder, WEIGHTS).write_bytes(weights)
        try:
            return keras_hub.models.Backbone.from_preset(
                folder, image_shape=(record.size, record.size, 3), dtype="float32"
            )
        except Exception as error:  # KerasHub and safetensors share no narrower base class.
            raise LifelongError(
                f"The backbone {record.name} cannot be loaded. Its files are damaged, or this "
                f"variant of its architecture is not supported: {error!r}"
            ) from error
