"""Our messages against TF-Serving's own, in one process."""

import json

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2

from tests.deploy.models import model_spec
from tf_lifelong.deploy import protocol
from tf_lifelong.deploy.description import Description
from tf_lifelong.deploy.exporting.signatures import ExportedModel

ARRAYS = {
    "floats": np.float32([[0.5, -2, 3], [4, 5, 6]]).T,
    "ids": np.int32([-1, 2**31 - 1]),
    "one": np.int32([7]),
    "pixels": np.uint8([[[0], [255]]]),
    "no classes": np.zeros((2, 0), np.float32),
    "text": np.array([b"a", b"b\0"], object),
}


def assert_arrays(actual):
    assert actual.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


@pytest.mark.parametrize("version", [None, 0, 2**40])
def test_tf_serving_reads_our_request(version):
    ours = protocol.predict_request("größe", version, "encode", ARRAYS)
    theirs = predict_pb2.PredictRequest.FromString(ours.SerializeToString())
    assert theirs.model_spec == model_spec("größe", version, "encode")
    assert_arrays({name: tf.make_ndarray(tensor) for name, tensor in theirs.inputs.items()})


def test_we_read_tf_servings_reply():
    tensors = {name: tf.make_tensor_proto(array) for name, array in ARRAYS.items()}
    theirs = predict_pb2.PredictResponse(model_spec=model_spec("lifelong", 3), outputs=tensors)
    ours = protocol.PredictResponse.FromString(theirs.SerializeToString())
    assert ours.model_spec.version.value == 3
    assert_arrays({entry.key: protocol.as_array(entry.value) for entry in ours.outputs})


@pytest.mark.parametrize(("listed", "values"), [([], [0, 0, 0]), ([1, 2], [1, 2, 2])])
def test_a_short_list_is_filled_as_tensorflow_fills_it(listed, values):
    tensor = {"dtype": 1, "tensor_shape": {"dim": [{"size": 3}]}, "float_val": listed}
    theirs = predict_pb2.PredictResponse(outputs={"x": tensor})
    (ours,) = protocol.PredictResponse.FromString(theirs.SerializeToString()).outputs
    assert (
        list(protocol.as_array(ours.value)) == list(tf.make_ndarray(theirs.outputs["x"])) == values
    )


def test_a_description_survives_json_and_keys_of_a_later_release(grown):
    description = ExportedModel(grown.model).description
    assert (description.pairs[1], description.drawn_shape) == ((0, 1, 2), (28, 28, 1))
    stored = json.loads(description.to_json())
    assert Description.from_json(json.dumps(stored | {"later": 1})) == description
