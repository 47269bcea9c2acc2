"""The networks of one model version, and their weights as plain arrays."""

import math
import zlib
from collections.abc import Collection, Iterable, Iterator

import keras
import numpy as np
import tensorflow as tf

from tf_lifelong.config.settings import Architecture
from tf_lifelong.images import Shape
from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.layers import Classifier, Critic, Encoder, Generator, GridGenerator
from tf_lifelong.model.parts import CLASSIFIER, CRITIC, ENCODER, GENERATOR, require_parts
from tf_lifelong.model.photo_layers import FeatureCritic, ModulatedGenerator
from tf_lifelong.store.format import Arrays

Variables = dict[str, tf.Variable]

_STYLE_GAIN, _TEXTURE_GAIN = 0.1, 0.4


class Networks:
    """Some of the encoder, classifier, generator and critic, sized for a catalog.

    Nothing grows in place: a new task gets new networks, which `inherit` the old weights.
    """

    def __init__(
        self,
        plan: Architecture,
        shape: Shape,
        catalog: Catalog,
        policy: str = "float32",
        parts: Collection[str] = (ENCODER, CLASSIFIER, GENERATOR, CRITIC),
    ) -> None:
        self.plan, self.shape, self.catalog = plan, shape, catalog
        sizes = plan, shape, len(catalog.slots), len(catalog.tasks), policy
        # A call builds the layers. Without AVX-512, oneDNN convolves two images faster than one.
        images, z = tf.zeros((2, *shape)), tf.zeros((2, plan.latent))
        c, a = self.one_hot(tf.zeros(2, tf.int32), tf.zeros(2, tf.int32))
        recipes = {
            ENCODER: (Encoder, (plan, shape, policy), (images,)),
            CLASSIFIER: (Classifier, sizes, (images, z)),
            GENERATOR: (ModulatedGenerator if plan.modulated else GridGenerator, sizes, (z, c, a)),
            CRITIC: (FeatureCritic if plan.modulated else Critic, sizes, (images, c, a)),
        }
        self._parts: dict[str, keras.Model] = {}
        for part, (kind, arguments, inputs) in recipes.items():
            if part in parts:
                self._parts[part] = kind(*arguments)
                self._parts[part](*inputs)
        self.variables = {w.path: w.value for part in self._parts.values() for w in part.weights}
        """All of their state, whether or not gradients move it."""

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __getitem__(self, part: str) -> keras.Model:
        require_parts(self._parts, part)
        return self._parts[part]

    @property
    def encoder(self) -> Encoder:
        return self[ENCODER]

    @property
    def classifier(self) -> Classifier:
        return self[CLASSIFIER]

    @property
    def generator(self) -> Generator:
        return self[GENERATOR]

    @property
    def critic(self) -> Critic | FeatureCritic:
        return self[CRITIC]

    def one_hot(self, slot: tf.Tensor, task_id: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the vectors c and a. An unlabelled image's c is zero."""
        return _one_hot(slot, len(self.catalog.slots)), _one_hot(task_id, len(self.catalog.tasks))

    def arrays(self) -> dict[str, np.ndarray]:
        """Return a copy of every weight, by name."""
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def assign(self, arrays: Arrays) -> Networks:
        """Set every weight from `arrays`."""
        for name, variable in self.variables.items():
            variable.assign(arrays[name])
        return self

    def inherit(self, earlier: Arrays, seed: int) -> Networks:
        """Take the `earlier` weights, and draw those of the new classes and tasks from `seed`."""
        arrays = {}
        for name, variable in self.variables.items():
            rng = np.random.default_rng([seed, len(self.catalog.tasks), zlib.crc32(name.encode())])
            arrays[name] = _initial(name, tuple(variable.shape), rng).astype(np.float32)
            if name in earlier:
                arrays[name][: len(earlier[name])] = earlier[name]
        return self.assign(arrays)


def variables_of(parts: Iterable[keras.Layer]) -> Variables:
    """Return the trainable weights of some layers, by the names under which they are stored."""
    return {weight.path: weight.value for part in parts for weight in part.trainable_weights}


def _one_hot(ids: tf.Tensor, count: int) -> tf.Tensor:
    # Not tf.one_hot: its ONNX form reads −1 as the last class.
    return tf.cast(tf.equal(ids[:, None], np.arange(count, dtype=np.int32)), tf.float32)


def _initial(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    if name.endswith("kernel"):
        kernel = rng.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[:-1]))
        return kernel * (_STYLE_GAIN if name.endswith("style/kernel") else 1)
    if name.endswith("texture/pattern"):
        return _TEXTURE_GAIN * rng.standard_normal(shape, np.float32)
    if name.startswith("generator/conditioning"):
        return 0.5 * rng.standard_normal(shape, np.float32)
    return np.zeros(shape)
