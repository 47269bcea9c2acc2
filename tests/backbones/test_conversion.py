"""The int8 form of a backbone's dense layers."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from tf_lifelong.backbones.conversion import quantise_products


@pytest.mark.parametrize("width", [64, 65])
def test_the_largest_inputs_and_weights_do_not_overflow(width):
    rng = np.random.default_rng(0)
    kernel = rng.choice(np.float32([-1, 1]), (width, 32), p=[0.2, 0.8])
    rows = np.ones((16, width), np.float32)
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["rows", "kernel", "bias"], ["product"])],
        "dense",
        [helper.make_tensor_value_info("rows", TensorProto.FLOAT, rows.shape)],
        [helper.make_tensor_value_info("product", TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(kernel, "kernel"),
            numpy_helper.from_array(np.zeros(32, np.float32), "bias"),
        ],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    quantise_products(model)
    (product,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"rows": rows})
    np.testing.assert_allclose(product, rows @ kernel, rtol=0.02)

    integers = numpy_helper.to_array(model.graph.initializer[0]).astype(int)
    assert 255 * np.abs(integers[:-1:2] + integers[1::2]).max() < 2**15
