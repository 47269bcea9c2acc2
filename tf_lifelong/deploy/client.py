"""The Python client of TF-Serving and of the embedded server. It needs no TensorFlow."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import grpc
import numpy as np

from tf_lifelong.data.readers import ReadOptions, SourceLike, read_images
from tf_lifelong.deploy.description import (
    DESCRIBE_INPUTS,
    Arrays,
    Description,
    TensorLayout,
    check_inputs,
)
from tf_lifelong.deploy.protocol import (
    DESCRIPTION_HEADER,
    MAX_BATCH_SIZE,
    MODEL_NAME,
    PREDICTION_SERVICE,
    PredictRequest,
    PredictResponse,
    ServingError,
    as_array,
    description_tag,
    predict_request,
)
from tf_lifelong.errors import LifelongError
from tf_lifelong.model.results import Classification, Encoding, Samples
from tf_lifelong.store.files import atomically
from tf_lifelong.store.format import write_arrays

_DESCRIPTION_SECONDS = 1
_BYTES_PER_REQUEST = 4 * 2**20
"""Holds 27 images at a backbone's size, which a CPU answers well within the default timeout."""

# TF-Serving sends each pixel as an integer, so a batch of images soon passes gRPC's 4 MiB.
_OPTIONS = [("grpc.max_receive_message_length", -1)]
_CAUSES = {
    grpc.StatusCode.UNAVAILABLE: "is unreachable or overloaded, or differs from the client on TLS",
    grpc.StatusCode.DEADLINE_EXCEEDED: "did not answer within the timeout",
    grpc.StatusCode.NOT_FOUND: "does not serve this model or version",
    grpc.StatusCode.FAILED_PRECONDITION: (
        "lacks this signature, or batched the request with another caller's bad one"
    ),
    grpc.StatusCode.INVALID_ARGUMENT: "refused the input",
    grpc.StatusCode.RESOURCE_EXHAUSTED: "found the request too large, or has too many",
    grpc.StatusCode.UNIMPLEMENTED: "does not speak TF-Serving's protocol",
}


@dataclass(frozen=True, eq=False)
class ServedSamples(Samples):
    """Generated images."""

    version: int

    def save(self, out: str | Path) -> None:
        """Write what `Samples.save` does. An .npz file also holds the version."""
        if Path(out).suffix.lower() != ".npz":
            super().save(out)
            return
        with atomically(Path(out)) as draft:
            write_arrays(draft, {name: np.asarray(value) for name, value in vars(self).items()})


@dataclass(frozen=True, eq=False)
class Decoding:
    """Decoded images (uint8, NHWC)."""

    x: np.ndarray
    version: int


class _Served(NamedTuple):
    """A version as the server described it, and the tag by which the server knows that text."""

    description: Description
    tag: str


class Client:
    """Asks a served model what one asks of a `Model`. Threads may share it.

    Each call is answered by one version: the one that it names, or else the newest.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:8500",
        *,
        timeout: float = 30,
        batch_size: int = MAX_BATCH_SIZE,
        credentials: grpc.ChannelCredentials | None = None,
        model: str = MODEL_NAME,
    ) -> None:
        """`timeout` is in seconds for each request, and `credentials` turn TLS on."""
        if address.startswith(("http://", "https://")):
            raise LifelongError(f"The address must be HOST:PORT of the gRPC port; got {address}.")
        if batch_size < 1 or not timeout > 0:
            raise LifelongError(
                f"batch_size and timeout must be positive; got {batch_size} and {timeout}."
            )
        self._batch_size = batch_size
        self._connection = Connection(address, model, timeout, credentials)
        self._recent: dict[int | None, tuple[float, _Served]] = {}

    def describe(self, version: int | None = None) -> Description:
        """Ask for the names, the preprocessing and the inputs of a version."""
        return self._ask(version).description

    def encode(
        self, source: SourceLike, options: ReadOptions | None = None, *, version: int | None = None
    ) -> Encoding:
        """Embed and classify every image of a source, in input order."""

        def call(served: _Served) -> Encoding:
            description = served.description
            images, paths = read_images(source, options, description.preprocessing)
            return Encoding(
                **self._predict(served, "encode", {"image": images.store}),
                class_names=np.array(description.classes, str),
                task_names=np.array(description.tasks),
                path=paths,
                version=description.version,
                embedding_id=description.embedding_id,
            )

        return self._on_one_version(call, version)

    def classify(
        self, source: SourceLike, options: ReadOptions | None = None, *, version: int | None = None
    ) -> Classification:
        """Name the class and the task of every image of a source, in input order."""
        return self.encode(source, options, version=version).classification()

    def generate(
        self,
        n: int,
        task: str | None = None,
        label: str | None = None,
        seed: int | None = None,
        *,
        version: int | None = None,
    ) -> ServedSamples:
        """Draw the `n` images that `Model.generate` draws."""

        def call(served: _Served) -> ServedSamples:
            description = served.description
            _, width = _layouts(description, "generate")["noise"].shape
            assert width is not None
            catalog, rng = description.catalog, np.random.default_rng(seed)
            pairs = catalog.draw_pairs(n, task, label, rng)
            class_id, task_id = catalog.pair_classes[pairs], catalog.pair_tasks[pairs]
            noise = rng.standard_normal((n, width), np.float32)
            inputs: Arrays = {"noise": noise, "class_id": class_id, "task_id": task_id}
            x = self._predict(served, "generate", inputs)["image"]
            names = catalog.class_names(class_id), catalog.task_names(task_id)
            return ServedSamples(x, *names, description.version)

        return self._on_one_version(call, version)

    def decode(
        self,
        z: np.ndarray,
        class_probs: np.ndarray,
        task_probs: np.ndarray,
        *,
        version: int | None = None,
    ) -> Decoding:
        """Return the images for outputs of `encode`. Name the version that gave those."""

        def call(served: _Served) -> Decoding:
            description = served.description
            arrays = (np.asarray(array, np.float32) for array in (z, class_probs, task_probs))
            inputs = dict(zip(_layouts(description, "decode"), arrays, strict=True))
            x = self._predict(served, "decode", inputs)["image"]
            return Decoding(x, description.version)

        return self._on_one_version(call, version)

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, version: int | None) -> _Served:
        outputs, number = self._connection.predict("describe", DESCRIBE_INPUTS, version)
        (text,) = outputs["description"]
        # The server numbers a version by its folder, which may have been renamed.
        description = replace(Description.from_json(text), version=number)
        served = _Served(description, description_tag(text))
        self._recent[version] = time.monotonic() + _DESCRIPTION_SECONDS, served
        return served

    def _on_one_version[Reply](
        self, call: Callable[[_Served], Reply], version: int | None
    ) -> Reply:
        """Make a call, and start it over for as long as a change of version is why it fails."""
        expiry, served = self._recent.get(version, (0, None))
        if served is None or time.monotonic() > expiry:
            served = self._ask(version)
        while True:
            try:
                return call(served)
            except LifelongError as error:
                if isinstance(error, ServingError) and error.code != grpc.StatusCode.NOT_FOUND:
                    raise
                # Our own checks fail too, if the caller knows of a newer version before we do.
                tried, served = served, self._ask(version)
                if served == tried:
                    raise

    def _predict(self, served: _Served, signature: str, inputs: Arrays) -> dict[str, np.ndarray]:
        # In a batch that the server forms, one bad request would fail its neighbours.
        check_inputs(served.description, signature, inputs)
        row_bytes = sum(array[:1].nbytes for array in inputs.values())
        size = max(1, min(self._batch_size, _BYTES_PER_REQUEST // row_bytes))
        version, parts = served.description.version, []
        for start in range(0, len(next(iter(inputs.values()))), size):
            rows = {name: array[start : start + size] for name, array in inputs.items()}
            outputs, _ = self._connection.predict(signature, rows, version, served.tag)
            parts.append(outputs)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _layouts(description: Description, signature: str) -> dict[str, TensorLayout]:
    if signature not in description.inputs:
        raise LifelongError(
            f"Version {description.version} cannot {signature}: its model lacks the networks for "
            "that, or only its encoder was exported."
        )
    return description.inputs[signature]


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
        self._call = self._channel.unary_unary(
            f"/{PREDICTION_SERVICE}/Predict",
            PredictRequest.SerializeToString,
            PredictResponse.FromString,
        )

    def predict(
        self, signature: str, inputs: Arrays, version: int | None, tag: str = ""
    ) -> tuple[dict[str, np.ndarray], int]:
        """Return the outputs, and the version that gave them."""
        request = predict_request(self._model, version, signature, inputs)
        try:
            reply = self._call(request, self._timeout, ((DESCRIPTION_HEADER, tag),))
        except grpc.RpcError as error:
            code = error.code()
            cause = _CAUSES.get(code, "failed")
            message = f"The server at {self._address} {cause} ({code.name}: {error.details()})"
            raise ServingError(message, code) from None
        outputs = {entry.key: as_array(entry.value) for entry in reply.outputs}
        return outputs, reply.model_spec.version.value

    def close(self) -> None:
        """Close the channel."""
        self._channel.close()
