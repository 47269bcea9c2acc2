"""Turning TensorFlow functions into ONNX graphs, and a backbone into a fast one."""

import json
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from onnx import helper, numpy_helper

from tf_lifelong.backbones.network import BackboneNetwork

_RUNTIME = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""
_PLACEHOLDER = "PyFuncStateless"
"""A TensorFlow op that takes any inputs and a text. Here the text names an ONNX operator."""
_FUSED_OPSET = 17


def to_onnx(
    function: Callable[..., Any], specs: Sequence[tf.TensorSpec], opset: int
) -> onnx.ModelProto:
    """Convert a `tf.function`, with the operators that tf2onnx lacks."""
    foreign = dict.fromkeys((_PLACEHOLDER, "Erfc"), _RUNTIME)
    with _converter_silenced():
        model, _ = tf2onnx.convert.from_function(function, specs, opset, custom_ops=foreign)
    _replace_nodes(model.graph, partial(_supply_operator, model.graph))
    domains = {node.domain for node in model.graph.node} | {""}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(d, 1 if d else opset) for d in sorted(domains))
    model.ir_version = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    return model


def fused_graph(network: BackboneNetwork) -> onnx.ModelProto:
    """Return a backbone for one image, with attention, LayerNorm and GELU as single kernels."""
    specs = [tf.TensorSpec((1, *network.spec.shape[1:]), tf.uint8, "image")]
    fusion = _Fusion()
    with fusion.tracing(network.model):
        function = tf.function(network.__call__, input_signature=specs, autograph=False)
        model = to_onnx(function, specs, _FUSED_OPSET)
    model.graph.initializer.extend(fusion.weights)
    return model


def quantise_products(model: onnx.ModelProto) -> None:
    """Make the dense layers of a `fused_graph` compute in int8.

    Each output has a scale of its own. The inputs' ranges come from the one image in the graph,
    so an image's features never depend on other images.
    """
    constants = {tensor.name: tensor for tensor in model.graph.initializer}

    def quantise(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        if node.op_type != "Gemm" or node.attribute:
            return [node]
        rows, kernel, bias = node.input
        weights = numpy_helper.to_array(constants[kernel])
        # Without VNNI, x86 adds the products of each two neighbouring inputs in 16 bits. That
        # cannot overflow if the sum of their two weights fits in 8 bits too.
        sums = weights[:-1:2] + weights[1::2]
        scale = np.abs(np.vstack([weights, sums])).max(axis=0).clip(min=1e-12) / 127
        integers = np.rint(weights / scale).astype(np.int8)
        constants[kernel].CopyFrom(numpy_helper.from_array(integers, kernel))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{kernel}/scale"))
        inputs = [rows, kernel, f"{kernel}/scale", "", bias]
        return [helper.make_node("DynamicQuantizeMatMul", inputs, node.output, domain=_RUNTIME)]

    _replace_nodes(model.graph, quantise)


def _replace_nodes(
    graph: onnx.GraphProto, replace: Callable[[onnx.NodeProto], list[onnx.NodeProto]]
) -> None:
    nodes = [new for node in graph.node for new in replace(node)]
    del graph.node[:]
    graph.node.extend(nodes)


def _supply_operator(graph: onnx.GraphProto, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    if node.op_type == _PLACEHOLDER:
        operator, weights, options = json.loads(helper.get_node_attr_value(node, "token"))
        return [
            helper.make_node(operator, [*node.input, *weights], node.output, node.name, **options)
        ]
    if node.op_type == "Erfc":
        one, erf = f"{node.name}/one", f"{node.name}/erf"
        graph.initializer.append(numpy_helper.from_array(np.ones((), np.float32), one))
        return [
            helper.make_node("Erf", node.input, [erf]),
            helper.make_node("Sub", [one, erf], node.output),
        ]
    return [node]


@contextmanager
def _converter_silenced() -> Iterator[None]:
    """tf2onnx warns about every node that it leaves to us."""
    converter = logging.getLogger("tf2onnx")
    level = converter.level
    converter.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        converter.setLevel(level)


class _Fusion:
    """Traces some kinds of Keras layer as single ONNX operators."""

    def __init__(self) -> None:
        self.weights: list[onnx.TensorProto] = []
        """They bypass tf2onnx, which would take many seconds to copy them about."""

    @contextmanager
    def tracing(self, model: keras.Model) -> Iterator[None]:
        """Replace the calls of the model's layers. It cannot run meanwhile."""
        fused: dict[type, Callable[..., tf.Tensor]] = {
            keras.layers.LayerNormalization: self._layer_norm,
            keras.layers.MultiHeadAttention: self._self_attention,
            keras.layers.Dense: self._dense,
        }
        originals = {layer: layer.call for layer in _sublayers(model) if type(layer) in fused}
        try:
            for layer in originals:
                layer.call = partial(fused[type(layer)], layer)
            yield
        finally:
            for layer, call in originals.items():
                layer.call = call

    def _layer_norm(self, layer: keras.Layer, x: tf.Tensor, **_: Any) -> tf.Tensor:
        weights = self._keep(layer.gamma, [-1]), self._keep(layer.beta, [-1])
        return _operator("LayerNormalization", [x], weights, x.shape, epsilon=layer.epsilon)

    def _dense(self, layer: keras.Layer, x: tf.Tensor, **_: Any) -> tf.Tensor:
        x = self._product(layer, x)
        if layer.activation is keras.activations.gelu:
            return _operator("Gelu", [x], (), x.shape, domain=_RUNTIME)
        return layer.activation(x)

    def _self_attention(
        self, layer: keras.Layer, query: tf.Tensor, *_: Any, **__: Any
    ) -> tf.Tensor:
        projections = layer.query_dense, layer.key_dense, layer.value_dense
        inputs = [self._product(projection, query) for projection in projections]
        options = {"num_heads": layer.num_heads, "domain": _RUNTIME}
        mixed = _operator("MultiHeadAttention", inputs, (), inputs[2].shape, **options)
        return self._product(layer.output_dense, mixed)

    def _product(self, layer: keras.Layer, x: tf.Tensor) -> tf.Tensor:
        width = x.shape[-1]
        outputs = math.prod(layer.kernel.shape) // width
        bias = np.zeros(outputs, np.float32) if layer.bias is None else layer.bias
        weights = self._keep(layer.kernel, [width, outputs]), self._keep(bias, [outputs])
        return _operator("Gemm", [tf.reshape(x, (-1, width))], weights, (*x.shape[:-1], outputs))

    def _keep(self, weight: keras.Variable | np.ndarray, shape: Sequence[int]) -> str:
        with tf.init_scope():
            array = np.asarray(weight).reshape(shape)
        self.weights.append(numpy_helper.from_array(array, f"fused/{len(self.weights)}"))
        return self.weights[-1].name


def _operator(
    name: str,
    inputs: Sequence[tf.Tensor],
    weights: Sequence[str],
    shape: Sequence[int],
    **options: Any,
) -> tf.Tensor:
    token = json.dumps([name, weights, options])
    (output,) = tf.raw_ops.PyFuncStateless(input=inputs, token=token, Tout=[tf.float32])
    return tf.reshape(output, shape)


def _sublayers(layer: keras.Layer) -> set[keras.Layer]:
    members = keras.tree.flatten(list(vars(layer).values()))
    children = {member for member in members if isinstance(member, keras.Layer)} - {layer}
    return children.union(*map(_sublayers, children))
