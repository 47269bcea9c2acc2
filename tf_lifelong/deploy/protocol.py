"""What the client, the servers and the warm-up file agree on."""

import grpc
import tensorflow as tf
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from tf_lifelong.errors import LifelongError
from tf_lifelong.store.format import Arrays

MODEL_NAME = "lifelong"
DEFAULT_SIGNATURE = "serving_default"
MAX_BATCH_SIZE = 256
MAX_REQUEST_BYTES = 16 * 2**20
"""Holds a full batch of the largest images that a model can take."""


class ServingError(LifelongError):
    """A request that failed, with its gRPC status code."""

    def __init__(self, message: str, code: grpc.StatusCode = grpc.StatusCode.UNKNOWN) -> None:
        super().__init__(message)
        self.code = code


def model_spec(name: str, version: int | None, signature: str = "") -> ModelSpec:
    """Return the address of a signature within a server; without a version, the newest."""
    pinned = None if version is None else {"value": version}
    return ModelSpec(name=name, version=pinned, signature_name=signature)


def predict_request(spec: ModelSpec, inputs: Arrays) -> PredictRequest:
    """Return the request that runs a signature on some arrays."""
    return PredictRequest(model_spec=spec, inputs=as_protos(inputs))


def as_protos(arrays: Arrays) -> dict[str, object]:
    """Return each array as a `TensorProto`."""
    return {name: tf.make_tensor_proto(array) for name, array in arrays.items()}
