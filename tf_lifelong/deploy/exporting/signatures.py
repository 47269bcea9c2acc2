"""The functions that an export holds, whatever the format, and the checks inside them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import tensorflow as tf

from tf_lifelong.deploy.description import DESCRIBE_INPUTS, Arrays, Description, TensorLayout
from tf_lifelong.images import Preprocessing, fit_nhwc
from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.inference import Tensors
from tf_lifelong.model.model import Model

Guard = Callable[[Catalog, list[tf.TensorSpec], Tensors], Tensors]
"""Returns inputs that can be computed only if they are valid."""


def guard_saved_model(catalog: Catalog, specs: list[tf.TensorSpec], inputs: Tensors) -> Tensors:
    """Fail with INVALID_ARGUMENT. TensorFlow's C++ session checks only the types by itself."""
    inputs = {spec.name: tf.ensure_shape(inputs[spec.name], spec.shape) for spec in specs}
    rules = {"the batch must not be empty": tf.shape(inputs[specs[0].name])[0] > 0}
    inputs = _after_asserting(rules | _row_rules(inputs), inputs)
    return _after_asserting(_value_rules(catalog, inputs), inputs)


def guard_onnx(catalog: Catalog, specs: list[tf.TensorSpec], inputs: Tensors) -> Tensors:
    """Fail in a node that is named after the broken rule. ONNX Runtime checks shapes by itself."""
    name = specs[0].name
    guarded = inputs[name]
    for rule, holds in (_row_rules(inputs) | _value_rules(catalog, inputs)).items():
        # ONNX has no assertion, but one value cannot be reshaped into two. An index past the end
        # would not do: some providers return zero for it.
        size = 2 - tf.cast(holds, tf.int32)
        guarded += tf.reshape([0.0], size[None], name=rule.replace(" ", "_"))
    return {**inputs, name: guarded}


def _row_rules(inputs: Tensors) -> Tensors:
    size, *others = (tf.shape(tensor)[0] for tensor in inputs.values())
    if not others:
        return {}
    return {"every input must have the same number of rows": tf.reduce_all(size == others)}


def _value_rules(catalog: Catalog, inputs: Tensors) -> Tensors:
    rules = {
        f"{name} must be finite": tf.reduce_all(tf.math.is_finite(tensor))
        for name, tensor in inputs.items()
        if tensor.dtype.is_floating and tensor.shape[-1]
    }
    if "task_id" in inputs:
        same_task = tf.equal(inputs["task_id"][:, None], catalog.pair_tasks)
        same_class = tf.equal(inputs["class_id"][:, None], catalog.pair_classes)
        drawn = tf.reduce_any(same_task & same_class, axis=1)
        rules["task_id and class_id must be a pair that can be drawn"] = tf.reduce_all(drawn)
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
    def drawable(self) -> Catalog:
        """The model's names, with only the pairs that it can draw."""
        catalog, draws = self.model.catalog, "generate" in self.model.inference.input_specs
        pairs = tuple(pair for pair in catalog.pairs if draws and pair.drawn)
        return Catalog(catalog.tasks, catalog.classes, pairs)

    @cached_property
    def specs(self) -> dict[str, list[tf.TensorSpec]]:
        """The inputs of each exported signature, but for `describe`."""
        specs = self.model.inference.input_specs
        return (
            specs if self.drawable.pairs and not self.encoder_only else {"encode": specs["encode"]}
        )

    @cached_property
    def graphs(self) -> dict[str, tf.types.experimental.ConcreteFunction]:
        """Each exported signature, traced as the SavedModel holds it."""
        return {
            name: self.function(name, guard_saved_model).get_concrete_function()
            for name in self.specs
        }

    @cached_property
    def description(self) -> Description:
        """What the export says about itself."""
        inputs = {
            signature: {
                spec.name: TensorLayout(spec.dtype.name, tuple(spec.shape)) for spec in specs
            }
            for signature, specs in self.specs.items()
        }
        inputs["describe"] = {
            name: TensorLayout(array.dtype.name, (None,)) for name, array in DESCRIBE_INPUTS.items()
        }
        generate = self.graphs.get("generate")
        description = Description(
            version=self.model.version,
            tasks=self.drawable.tasks,
            classes=self.drawable.classes,
            pairs=tuple(pair[:3] for pair in self.drawable.pairs) if generate else (),
            preprocessing=self.model.preprocessing,
            inputs=inputs,
            embedding_id=self.model.embedding_id,
            backbone=self.model.backbone.record.name if self.model.backbone else None,
            drawn_shape=generate and tuple(generate.structured_outputs["image"].shape[1:]),
        )
        return replace(description, content_hash=self._hash(description))

    def _hash(self, description: Description) -> str:
        """Hash a description with every operation, constant and weight of the signatures.

        The files themselves will not do, since TensorFlow names things anew for each export.
        """
        digest = hashlib.sha256(description.to_json().encode())
        for function in self.graphs.values():
            for operation in function.graph.get_operations():
                digest.update(operation.type.encode())
                if operation.type == "Const":
                    digest.update(operation.get_attr("value").SerializeToString())
            weights = {weight.handle.ref(): weight for weight in function.variables}
            for tensor in function.captured_inputs:
                digest.update(weights.get(tensor.ref(), tensor).numpy().tobytes())
        return digest.hexdigest()

    def function(self, signature: str, guard: Guard) -> tf.types.experimental.PolymorphicFunction:
        """Return a signature as a `tf.function` that checks its inputs."""
        specs = self.specs[signature]

        def guarded(*tensors: tf.Tensor) -> Tensors:
            inputs = {spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)}
            checked = guard(self.drawable, specs, inputs)
            return getattr(self.model.inference, signature)(**checked)

        return tf.function(guarded, input_signature=specs, autograph=False)

    def run(self, signature: str, inputs: Arrays) -> dict[str, np.ndarray]:
        """Return the Python model's answer, from the CPU, since a GPU may round to TF32."""
        with tf.device("CPU"):
            tensors = {name: tf.constant(array) for name, array in inputs.items()}
            outputs = getattr(self.model.inference, signature)(**tensors)
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def noise_inputs(self, count: int, seed: int) -> dict[str, Arrays]:
        """Return images for `encode` that owe nothing to the model or its data."""
        (image,) = self.specs["encode"]
        pixels = np.random.default_rng(seed).integers(0, 256, (count, *image.shape[1:]), np.uint8)
        return {"encode": {image.name: pixels}}

    def example_inputs(self, count: int, seed: int) -> dict[str, Arrays]:
        """Return inputs for each signature: the model's own images, or noise if it draws none."""
        rng, catalog = np.random.default_rng(seed), self.drawable
        if not catalog.pairs:
            return self.noise_inputs(count, seed)
        noise, *_ = self.model.inference.input_specs["generate"]
        pairs = np.resize(rng.permutation(len(catalog.pairs)), count)
        draw: Arrays = {
            "noise": rng.standard_normal((count, noise.shape[1]), np.float32),
            "class_id": catalog.pair_classes[pairs],
            "task_id": catalog.pair_tasks[pairs],
        }
        # A backbone sees images at another size than the generator draws them.
        (image,) = self.specs["encode"]
        seen = Preprocessing(tuple(image.shape[1:]))
        images = {image.name: fit_nhwc(self.run("generate", draw)["image"], seen)}
        inputs = {"encode": images, "generate": draw}
        if "decode" in self.specs:
            encoding = self.run("encode", images)
            inputs["decode"] = {spec.name: encoding[spec.name] for spec in self.specs["decode"]}
        return {signature: inputs[signature] for signature in self.specs}
