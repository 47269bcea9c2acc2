"""The functions that an export holds, whatever the format, and the checks inside them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf

from tf_lifelong.deploy.description import DESCRIBE_INPUTS, Description, TensorLayout
from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.inference import Tensors
from tf_lifelong.model.model import Model
from tf_lifelong.store.format import Arrays

Guard = Callable[[Catalog, list[tf.TensorSpec], Tensors], Tensors]
"""Returns inputs that can be computed only if they are valid."""


def guard_saved_model(catalog: Catalog, specs: list[tf.TensorSpec], inputs: Tensors) -> Tensors:
    """Fail with INVALID_ARGUMENT. TensorFlow's C++ session checks only the types by itself."""
    inputs = {spec.name: tf.ensure_shape(inputs[spec.name], spec.shape) for spec in specs}
    size, *others = (tf.shape(tensor)[0] for tensor in inputs.values())
    rules = {"the batch must not be empty": size > 0}
    if others:
        rules["every input must have the same number of rows"] = tf.reduce_all(size == others)
    inputs = _after_asserting(rules, inputs)
    return _after_asserting(_value_rules(catalog, inputs), inputs)


def guard_onnx(catalog: Catalog, specs: list[tf.TensorSpec], inputs: Tensors) -> Tensors:
    """Fail in a node that is named after the broken rule. ONNX Runtime checks shapes by itself."""
    name = specs[0].name
    guarded = inputs[name]
    for rule, holds in _value_rules(catalog, inputs).items():
        # ONNX has no assertion, but an index past the end is an error.
        guarded += tf.gather([0.0], 1 - tf.cast(holds, tf.int32), name=rule.replace(" ", "_"))
    return {**inputs, name: guarded}


def _value_rules(catalog: Catalog, inputs: Tensors) -> Tensors:
    rules = {
        f"{name} must be finite": tf.reduce_all(tf.math.is_finite(tensor))
        for name, tensor in inputs.items()
        if tensor.dtype.is_floating and tensor.shape[-1]
    }
    if "task_id" in inputs:
        same_task = tf.equal(inputs["task_id"][:, None], catalog.pair_tasks)
        same_class = tf.equal(inputs["class_id"][:, None], catalog.pair_classes)
        learned = tf.reduce_any(same_task & same_class, axis=1)
        rules["task_id and class_id must be a learned pair"] = tf.reduce_all(learned)
    return rules


def _after_asserting(rules: Tensors, inputs: Tensors) -> Tensors:
    # tf.debugging.Assert would wrap each rule in a conditional, which every request pays for.
    assertions = [tf.raw_ops.Assert(condition=holds, data=[rule]) for rule, holds in rules.items()]
    with tf.control_dependencies(assertions):
        return {name: tf.identity(tensor) for name, tensor in inputs.items()}


@dataclass(frozen=True)
class ExportedModel:
    """A model, and which of its signatures are exported."""

    model: Model
    encoder_only: bool = False

    @cached_property
    def specs(self) -> dict[str, list[tf.TensorSpec]]:
        """The inputs of each exported signature, but for `describe`."""
        specs = self.model.inference.input_specs
        return {"encode": specs["encode"]} if self.encoder_only else specs

    @cached_property
    def description(self) -> Description:
        """What the export says about itself."""
        catalog = self.model.catalog
        inputs = {
            signature: {
                spec.name: TensorLayout(spec.dtype.name, tuple(spec.shape)) for spec in specs
            }
            for signature, specs in self.specs.items()
        }
        inputs["describe"] = {
            name: TensorLayout(array.dtype.name, (None,)) for name, array in DESCRIBE_INPUTS.items()
        }
        return Description(
            version=self.model.version,
            tasks=catalog.tasks,
            classes=catalog.classes,
            pairs=() if self.encoder_only else catalog.pairs,
            preprocessing=self.model.preprocessing,
            inputs=inputs,
        )

    def function(self, signature: str, guard: Guard) -> tf.types.experimental.PolymorphicFunction:
        """Return a signature as a `tf.function` that checks its inputs."""
        specs = self.specs[signature]

        def guarded(*tensors: tf.Tensor) -> Tensors:
            inputs = {spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)}
            checked = guard(self.model.catalog, specs, inputs)
            return getattr(self.model.inference, signature)(**checked)

        return tf.function(guarded, input_signature=specs, autograph=False)

    def run(self, signature: str, inputs: Arrays) -> dict[str, np.ndarray]:
        """Return the Python model's answer."""
        tensors = {name: tf.constant(array) for name, array in inputs.items()}
        outputs = getattr(self.model.inference, signature)(**tensors)
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def generated_inputs(self, count: int, seed: int) -> dict[str, Arrays]:
        """Return inputs for each signature, made by the model itself from all of its pairs."""
        rng, catalog = np.random.default_rng(seed), self.model.catalog
        noise, *_ = self.model.inference.input_specs["generate"]
        pairs = np.resize(rng.permutation(len(catalog.pairs)), count)
        draw: Arrays = {
            "noise": rng.standard_normal((count, noise.shape[1]), np.float32),
            "class_id": catalog.pair_classes[pairs],
            "task_id": catalog.pair_tasks[pairs],
        }
        images = self.run("generate", draw)
        if self.encoder_only:
            return {"encode": images}
        encoding = self.run("encode", images)
        latents = {spec.name: encoding[spec.name] for spec in self.specs["decode"]}
        return {"encode": images, "generate": draw, "decode": latents}
