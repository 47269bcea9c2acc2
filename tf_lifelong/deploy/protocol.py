"""What the client and the servers agree on: limits, errors, and the messages of Predict.

TF-Serving's own Python messages import TensorFlow. The few that a client needs are therefore
declared here, with the same field numbers, in a pool of their own so that both can be loaded.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import grpc
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tf_lifelong.errors import LifelongError

MODEL_NAME = "lifelong"
DEFAULT_SIGNATURE = "serving_default"
PREDICTION_SERVICE = "tensorflow.serving.PredictionService"
MAX_BATCH_SIZE = 256
MAX_REQUEST_BYTES = 16 * 2**20
DESCRIPTION_HEADER = "lifelong-description"
"""Carries the `description_tag` that a caller relies on. TF-Serving ignores it."""

Message = Any
"""A protobuf message. Its class is made at run time, so a type checker cannot see its fields."""


class ServingError(LifelongError):
    """A request that failed, with its gRPC status code."""

    def __init__(self, message: str, code: grpc.StatusCode = grpc.StatusCode.UNKNOWN) -> None:
        super().__init__(message)
        self.code = code


# Each field is (number, name, type). On the wire, a map is a list of entries with a key and a
# value, and an enum is an integer. A reader skips the fields that are not listed.
_MESSAGES = {
    "Dimension": [(1, "size", "int64")],
    "Shape": [(2, "dim", "repeated Dimension")],
    "Tensor": [
        (1, "dtype", "int32"),
        (2, "tensor_shape", "Shape"),
        (4, "tensor_content", "bytes"),
        (5, "float_val", "repeated float"),
        (7, "int_val", "repeated int32"),
        (8, "string_val", "repeated bytes"),
    ],
    "NamedTensor": [(1, "key", "string"), (2, "value", "Tensor")],
    "Version": [(1, "value", "int64")],
    "ModelSpec": [
        (1, "name", "string"),
        (2, "version", "Version"),
        (3, "signature_name", "string"),
        (4, "version_label", "string"),
    ],
    "PredictRequest": [
        (1, "model_spec", "ModelSpec"),
        (2, "inputs", "repeated NamedTensor"),
        (3, "output_filter", "repeated string"),
    ],
    "PredictResponse": [(1, "outputs", "repeated NamedTensor"), (2, "model_spec", "ModelSpec")],
}

# TensorFlow's number for each type that a signature uses, and the field that may list its values.
_TYPES: dict[int, tuple[np.dtype, str]] = {
    1: (np.dtype(np.float32), "float_val"),
    3: (np.dtype(np.int32), "int_val"),
    4: (np.dtype(np.uint8), "int_val"),
    7: (np.dtype(object), "string_val"),
}
_TYPE_NUMBERS = {dtype: number for number, (dtype, _) in _TYPES.items()}


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="lifelong.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, name, declaration in fields:
            repeated, _, kind = declaration.rpartition(" ")
            message.field.add(
                name=name,
                number=number,
                label="LABEL_REPEATED" if repeated else "LABEL_OPTIONAL",
                type="TYPE_MESSAGE" if kind in _MESSAGES else f"TYPE_{kind.upper()}",
                type_name=f".{kind}" if kind in _MESSAGES else None,
            )
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _message_classes()
PredictRequest, PredictResponse = _CLASSES["PredictRequest"], _CLASSES["PredictResponse"]


def predict_request(
    model: str, version: int | None, signature: str, inputs: Mapping[str, np.ndarray]
) -> Message:
    """Return the request that runs a signature. Without a version, the newest one answers."""
    request = PredictRequest()
    _fill_spec(request.model_spec, model, version, signature)
    _add_tensors(request.inputs, inputs)
    return request


def predict_response(version: int, signature: str, outputs: Mapping[str, np.ndarray]) -> Message:
    """Return the reply that carries a signature's outputs."""
    response = PredictResponse()
    _fill_spec(response.model_spec, MODEL_NAME, version, signature)
    _add_tensors(response.outputs, outputs)
    return response


def shape_of(tensor: Message) -> tuple[int, ...]:
    """Return the shape that a tensor message claims."""
    return tuple(dimension.size for dimension in tensor.tensor_shape.dim)


def as_array(tensor: Message) -> np.ndarray:
    """Return the values of a tensor message, whether it holds them as bytes or as a list."""
    (dtype, field), shape = _TYPES[tensor.dtype], shape_of(tensor)
    if content := tensor.tensor_content:
        return np.frombuffer(content, dtype).reshape(shape)
    values = np.array(list(getattr(tensor, field)), dtype)
    # The protocol lets a sender leave out a final run of equal values, and a list of only zeros.
    missing = math.prod(shape) - len(values)
    return np.pad(values, (0, missing), "edge" if len(values) else "constant").reshape(shape)


def description_tag(text: bytes) -> str:
    """Return a short hash of a description, which changes when its version is replaced."""
    return hashlib.sha256(text).hexdigest()[:16]


def _fill_spec(spec: Message, model: str, version: int | None, signature: str) -> None:
    spec.name, spec.signature_name = model, signature
    if version is not None:
        spec.version.value = version


def _add_tensors(entries: Message, arrays: Mapping[str, np.ndarray]) -> None:
    # Filling each message in place saves the copy that passing it to a constructor makes.
    for name, array in arrays.items():
        tensor = entries.add(key=name).value
        tensor.dtype = _TYPE_NUMBERS[array.dtype]
        for size in array.shape:
            tensor.tensor_shape.dim.add(size=size)
        if array.dtype == object:
            tensor.string_val.extend(array.flat)
        else:
            tensor.tensor_content = array.tobytes()
