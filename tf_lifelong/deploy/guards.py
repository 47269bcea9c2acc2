"""Checks inside the exported graphs, for callers that run them with no code of ours in front."""

from collections.abc import Callable

import tensorflow as tf

from tf_lifelong.model.catalog import Catalog
from tf_lifelong.model.inference import Tensors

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
