"""The embedded server: TF-Serving's gRPC interface in this process."""

import logging
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import grpc
from grpc import ServicerContext, StatusCode
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata
from tensorflow_serving.apis import get_model_status_pb2 as status
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceServicer
from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceServicer

from tf_lifelong.deploy.protocol import (
    DEFAULT_SIGNATURE,
    MAX_REQUEST_BYTES,
    MODEL_NAME,
    as_protos,
    model_spec,
)
from tf_lifelong.deploy.versions import Servable, Version, Versions
from tf_lifelong.errors import LifelongError, suggest

logger = logging.getLogger(__name__)

_WORKERS = 4
_MAX_OPEN_REQUESTS = 64
_GRACE_SECONDS = 5
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # By default a second server would share a port in use, and take some of its requests.
    ("grpc.so_reuseport", 0),
]

_SIGNATURE_DEF = "signature_def"


class Server:
    """Serves the versions under a base path for the length of a `with` block."""

    address: str
    """The host and the port, once the block is entered."""

    def __init__(
        self,
        base_path: Path,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        credentials: grpc.ServerCredentials | None = None,
        poll_seconds: float = 1,
    ) -> None:
        self._host = f"[{host}]" if ":" in host and "[" not in host else host
        self._port, self._credentials = port, credentials
        self._versions = Versions(base_path)
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, args=[poll_seconds], daemon=True)
        self._server = grpc.server(
            ThreadPoolExecutor(_WORKERS),
            options=_OPTIONS,
            maximum_concurrent_rpcs=_MAX_OPEN_REQUESTS,
        )
        services = Services(self._versions)
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(services, self._server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(services, self._server)

    def __enter__(self) -> Self:
        self._versions.refresh()
        if not self._versions.served():
            causes = "".join(f"\n  {n}: {each.error}" for n, each in self._versions.known.items())
            raise LifelongError(f"No version in {self._versions.base_path} can be loaded.{causes}")
        self.address = f"{self._host}:{self._listen()}"
        self._server.start()
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._server.stop(_GRACE_SECONDS).wait()
        self._watcher.join()

    def _listen(self) -> int:
        address = f"{self._host}:{self._port}"
        try:
            if self._credentials:
                return self._server.add_secure_port(address, self._credentials)
            return self._server.add_insecure_port(address)
        except RuntimeError as error:
            raise LifelongError(
                f"Cannot listen on {address}: the port is in use or reserved, or the host is not "
                "this machine. Choose another port, or 0 for a free one."
            ) from error

    def _watch(self, poll_seconds: float) -> None:
        while not self._stopping.wait(poll_seconds):
            try:
                self._versions.refresh()
            except OSError as error:
                logger.warning("Cannot look for new versions: %s", error)


class Services(PredictionServiceServicer, ModelServiceServicer):
    """The calls of both services. Those not written here answer UNIMPLEMENTED."""

    def __init__(self, versions: Versions) -> None:
        self._versions = versions

    def Predict(self, request: PredictRequest, context: ServicerContext) -> PredictResponse:  # noqa: N802
        number, servable = self._find(request.model_spec, context)
        signature = request.model_spec.signature_name or DEFAULT_SIGNATURE
        if signature not in servable.layouts:
            context.abort(
                StatusCode.FAILED_PRECONDITION,
                f"There is no signature {signature!r}. {suggest(signature, servable.layouts)}",
            )
        offered = servable.signature_defs[signature].outputs
        wanted = list(request.output_filter or offered)
        if len(set(wanted).intersection(offered)) != len(wanted):
            context.abort(
                StatusCode.INVALID_ARGUMENT,
                f"output_filter takes each of {sorted(offered)} at most once; got {wanted}.",
            )
        try:
            inputs = servable.parse(signature, request.inputs)
        except LifelongError as error:
            context.abort(StatusCode.INVALID_ARGUMENT, str(error))
        outputs = servable.run(signature, inputs)
        return PredictResponse(
            model_spec=model_spec(MODEL_NAME, number, signature),
            outputs=as_protos({name: outputs[name] for name in wanted}),
        )

    def GetModelMetadata(  # noqa: N802
        self, request: metadata.GetModelMetadataRequest, context: ServicerContext
    ) -> metadata.GetModelMetadataResponse:
        if set(request.metadata_field) != {_SIGNATURE_DEF}:
            context.abort(
                StatusCode.INVALID_ARGUMENT,
                f"metadata_field must be {_SIGNATURE_DEF!r}; got {request.metadata_field}.",
            )
        number, servable = self._find(request.model_spec, context)
        response = metadata.GetModelMetadataResponse(model_spec=model_spec(MODEL_NAME, number))
        signatures = metadata.SignatureDefMap(signature_def=servable.signature_defs)
        response.metadata[_SIGNATURE_DEF].Pack(signatures)
        return response

    def GetModelStatus(  # noqa: N802
        self, request: status.GetModelStatusRequest, context: ServicerContext
    ) -> status.GetModelStatusResponse:
        known = self._versions.known
        numbers = _matching(request.model_spec, known, context)
        return status.GetModelStatusResponse(
            model_version_status=[_status(number, known[number]) for number in numbers]
        )

    def _find(self, spec: ModelSpec, context: ServicerContext) -> tuple[int, Servable]:
        served = self._versions.served()
        newest, *_ = _matching(spec, served, context)
        return newest, served[newest]


def _matching(spec: ModelSpec, numbers: Collection[int], context: ServicerContext) -> list[int]:
    """Return the versions that a request asks for, newest first."""
    if not spec.name:
        context.abort(StatusCode.INVALID_ARGUMENT, "model_spec must name a model.")
    if spec.HasField("version_label"):
        context.abort(StatusCode.INVALID_ARGUMENT, "This server has no version labels.")
    if spec.name != MODEL_NAME:
        context.abort(
            StatusCode.NOT_FOUND, f"There is no model {spec.name!r}, only {MODEL_NAME!r}."
        )
    if not spec.HasField("version"):
        return sorted(numbers, reverse=True)
    if spec.version.value not in numbers:
        context.abort(
            StatusCode.NOT_FOUND,
            f"There is no version {spec.version.value}, only {sorted(numbers)}.",
        )
    return [spec.version.value]


def _status(number: int, version: Version) -> status.ModelVersionStatus:
    return status.ModelVersionStatus(
        version=number,
        state="AVAILABLE" if version.servable else "END",
        status={"error_code": "DATA_LOSS", "error_message": version.error} if version.error else {},
    )
