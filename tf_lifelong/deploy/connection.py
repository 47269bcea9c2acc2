"""Single Predict calls to a server, and what their failures mean."""

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tf_lifelong.deploy.protocol import ServingError, model_spec, predict_request
from tf_lifelong.store.format import Arrays

# TF-Serving sends each pixel as an integer, so a batch of images soon passes gRPC's 4 MiB.
_OPTIONS = [("grpc.max_receive_message_length", -1)]
_CAUSES = {
    grpc.StatusCode.UNAVAILABLE: "is unreachable or overloaded, or differs from the client on TLS",
    grpc.StatusCode.DEADLINE_EXCEEDED: "did not answer within the timeout",
    grpc.StatusCode.NOT_FOUND: "does not serve this model or version",
    grpc.StatusCode.FAILED_PRECONDITION: "serves a model without this signature",
    grpc.StatusCode.INVALID_ARGUMENT: "refused the input",
    grpc.StatusCode.RESOURCE_EXHAUSTED: "found the request too large, or has too many",
    grpc.StatusCode.UNIMPLEMENTED: "does not speak TF-Serving's protocol",
}


class Connection:
    """A channel to one model of a server."""

    def __init__(
        self, address: str, model: str, timeout: float, credentials: grpc.ChannelCredentials | None
    ) -> None:
        self._address, self._model, self._timeout = address, model, timeout
        if credentials:
            self._channel = grpc.secure_channel(address, credentials, _OPTIONS)
        else:
            self._channel = grpc.insecure_channel(address, _OPTIONS)
        self._stub = PredictionServiceStub(self._channel)

    def predict(
        self, signature: str, inputs: Arrays, version: int | None
    ) -> tuple[dict[str, np.ndarray], int]:
        """Return the outputs, and the version that gave them."""
        request = predict_request(model_spec(self._model, version, signature), inputs)
        try:
            reply = self._stub.Predict(request, self._timeout)
        except grpc.RpcError as error:
            code = error.code()
            cause = _CAUSES.get(code, "failed")
            message = f"The server at {self._address} {cause} ({code.name}: {error.details()})"
            raise ServingError(message, code) from None
        outputs = {name: tf.make_ndarray(tensor) for name, tensor in reply.outputs.items()}
        return outputs, reply.model_spec.version.value

    def close(self) -> None:
        """Close the channel."""
        self._channel.close()
