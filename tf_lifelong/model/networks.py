"""The networks of one model version, and their weights as plain arrays."""

import math
import zlib
from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

from tf_lifelong.config.settings import Architecture
from tf_lifelong.images import Shape
from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.layers import Classifier, Critic, Encoder, Generator
from tf_lifelong.store.format import Arrays

Variables = dict[str, tf.Variable]


class Networks:
    """The encoder, classifier, generator and critic, sized for a catalog.

    Nothing grows in place: a new task gets new networks, which `inherit` the old weights.
    """

    def __init__(
        self, plan: Architecture, shape: Shape, catalog: Catalog, policy: str = "float32"
    ) -> None:
        self.plan, self.catalog = plan, catalog
        counts = len(catalog.classes), len(catalog.tasks)
        self.encoder = Encoder(plan, shape, policy)
        self.classifier = Classifier(plan, shape, *counts, policy)
        self.generator = Generator(plan, shape, *counts, policy)
        self.critic = Critic(plan, shape, *counts, policy)

        images, z = tf.zeros((1, *shape)), tf.zeros((1, plan.latent))
        c, a = self.one_hot(tf.zeros(1, tf.int32), tf.zeros(1, tf.int32))
        self.encoder(images)
        self.classifier(images, z)
        self.generator(z, c, a)
        self.critic(images, c, a)
        self.variables = variables_of([self.encoder, self.classifier, self.generator, self.critic])

    def one_hot(self, class_id: tf.Tensor, task_id: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the vectors c and a. An unlabelled image's c is zero."""
        classes, tasks = len(self.catalog.classes), len(self.catalog.tasks)
        return _one_hot(class_id, classes), _one_hot(task_id, tasks)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return a copy of every weight, by name."""
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def assign(self, arrays: Arrays) -> "Networks":
        """Set every weight from `arrays`."""
        for name, variable in self.variables.items():
            variable.assign(arrays[name])
        return self

    def inherit(self, earlier: Arrays, seed: int) -> "Networks":
        """Take the `earlier` weights, and draw those of the new classes and tasks from `seed`."""
        arrays = {}
        for name, variable in self.variables.items():
            rng = np.random.default_rng([seed, len(self.catalog.tasks), zlib.crc32(name.encode())])
            arrays[name] = _initial(name, tuple(variable.shape), rng).astype(np.float32)
            if name in earlier:
                arrays[name][: len(earlier[name])] = earlier[name]
        return self.assign(arrays)


def variables_of(parts: Iterable[keras.Layer]) -> Variables:
    """Return the weights of some layers, by the names under which they are stored."""
    return {weight.path: weight.value for part in parts for weight in part.trainable_weights}


def _one_hot(ids: tf.Tensor, count: int) -> tf.Tensor:
    # Not tf.one_hot: its ONNX form reads −1 as the last class.
    return tf.cast(tf.equal(ids[:, None], np.arange(count, dtype=np.int32)), tf.float32)


def _initial(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    if name.endswith("kernel"):
        return rng.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[:-1]))
    if name.startswith("generator/conditioning"):
        return 0.5 * rng.standard_normal(shape, np.float32)
    return np.zeros(shape)
