"""A small convolutional classifier: the feature network that needs no download."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_lifelong.data.task import UNLABELLED, Split, Task
from tf_lifelong.errors import LifelongError
from tf_lifelong.evaluation.features.network import FeatureNetwork, keras_network
from tf_lifelong.images import Preprocessing, Shape, fit_nhwc

FEATURES = 128
BATCH_SIZE = 128
EPOCHS = 10
MIN_STEPS = 60
MAX_STEPS = 1400
LEARNING_RATE = 4e-3
MAX_SIDE = 64
MAX_IMAGES = 120_000


def train_classifier(
    images: np.ndarray, labels: np.ndarray, class_count: int, seed: int
) -> FeatureNetwork:
    """Train on uint8 NHWC images. The logits are in the order of the labels, which start at 0."""
    if len(images) == 0 or len(images) != len(labels):
        raise LifelongError(
            f"A classifier needs images with one label each; got {len(images)} images "
            f"and {len(labels)} labels."
        )
    if labels.min() < 0 or labels.max() >= class_count:
        raise LifelongError(
            f"Labels run from 0 to {class_count - 1}; got {labels.min()} to {labels.max()}."
        )
    rng = np.random.default_rng(seed)
    images = fit_nhwc(images, Preprocessing(_working_shape(images.shape[1:])))
    model = _build(images.shape[1:], class_count, rng)
    _train(model, images, labels.astype(np.int32), rng)
    return keras_network("classifier", model, batch_size=256)


def train_classifier_on_tasks(tasks: Sequence[Task], seed: int) -> FeatureNetwork:
    """Train on the tasks' labelled training images, with classes matched by name."""
    rng = np.random.default_rng(seed)
    class_ids: dict[str, int] = {}
    splits, labels = [], []
    for task in tasks:
        labelled = task.train.subset(task.train.labels != UNLABELLED)
        splits.append(labelled.sample(MAX_IMAGES // len(tasks), rng))
        names = (task.class_names[label] for label in splits[-1].labels)
        labels += [class_ids.setdefault(name, len(class_ids)) for name in names]
    if len(class_ids) < 2:
        raise LifelongError(
            "The feature network 'classifier' needs labelled training images of 2 or more classes; "
            f"got {len(class_ids)}. Choose 'inception' or the path of an ONNX file."
        )
    return train_classifier(_read_small(splits), np.array(labels), len(class_ids), seed)


def _working_shape(shape: Shape) -> Shape:
    height, width, channels = shape
    scale = min(1, MAX_SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale)), channels


def _read_small(splits: Sequence[Split]) -> np.ndarray:
    """Shrink the images a batch at a time, since at full size they may exceed memory."""
    fit = Preprocessing(_working_shape(splits[0].store.shape[1:]))
    return np.concatenate(
        [
            fit_nhwc(split.images(slice(start, start + BATCH_SIZE)), fit)
            for split in splits
            for start in range(0, len(split), BATCH_SIZE)
        ]
    )


def _build(shape: Shape, class_count: int, rng: np.random.Generator) -> keras.Model:
    # Every layer is given its dtype and seed, so that Keras's global settings have no effect.
    def layer(kind: type[keras.Layer], *args: object, **options: object) -> keras.Layer:
        if kind in (keras.layers.Conv2D, keras.layers.Dense):
            options["kernel_initializer"] = keras.initializers.GlorotUniform(
                seed=int(rng.integers(2**31))
            )
        return kind(*args, dtype="float32", **options)

    image = keras.Input(shape, dtype="float32")
    hidden = layer(keras.layers.Rescaling, 1 / 255)(image)
    for filters, size, stride in ((16, 5, 2), (48, 3, 2), (64, 3, 1)):
        hidden = layer(keras.layers.Conv2D, filters, size, stride, "same", activation="relu")(
            hidden
        )
    hidden = layer(keras.layers.MaxPooling2D, padding="same")(hidden)
    hidden = layer(keras.layers.Flatten)(hidden)
    hidden = layer(keras.layers.Dense, FEATURES, use_bias=False)(hidden)
    # Normalising the convolutions too would double the time of a step on a CPU.
    hidden = layer(keras.layers.BatchNormalization, momentum=0.9)(hidden)
    features = layer(keras.layers.ReLU)(hidden)
    return keras.Model(image, [features, layer(keras.layers.Dense, class_count)(features)])


def _train(
    model: keras.Model, images: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> None:
    steps = min(max(EPOCHS * len(images) // BATCH_SIZE, MIN_STEPS), MAX_STEPS)
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(LEARNING_RATE, steps))
    optimizer.build(model.trainable_variables)

    @tf.function(autograph=False)
    def step(batch: tf.Tensor, targets: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            _, logits = model(batch, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits))
        optimizer.apply(tape.gradient(loss, model.trainable_variables))

    epochs = math.ceil(steps * BATCH_SIZE / len(images))
    order = np.concatenate([rng.permutation(len(images)) for _ in range(epochs)])
    for rows in np.resize(order, (steps, BATCH_SIZE)):
        step(_shift(images[rows], rng), labels[rows])


def _shift(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move a batch by up to one pixel each way, which helps most where classes are small."""
    _, height, width, _ = images.shape
    top, left = rng.integers(3, size=2)
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), mode="edge")
    return padded[:, top : top + height, left : left + width]
