"""The embedded server: TF-Serving's gRPC interface in this process."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Self

import grpc
from grpc import ServicerContext, StatusCode
from grpc_health.v1 import health, health_pb2
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata
from tensorflow_serving.apis import get_model_status_pb2 as status

from tf_lifelong.deploy.protocol import (
    DEFAULT_SIGNATURE,
    DESCRIPTION_HEADER,
    MAX_REQUEST_BYTES,
    MODEL_NAME,
    PREDICTION_SERVICE,
    Message,
    PredictRequest,
    predict_response,
)
from tf_lifelong.deploy.versions import Servable, Version, Versions
from tf_lifelong.errors import LifelongError, suggest

logger = logging.getLogger(__name__)

MAX_RUNNING = 4
MAX_ACCEPTED = 64
"""Requests that have arrived whole, and are running or waiting for their turn."""
MAX_ARRIVING = 128
"""Calls whose request has not arrived yet."""
# Each of those holds a thread. The spare ones answer health checks, and refuse the excess.
_THREADS = MAX_ACCEPTED + MAX_ARRIVING + 16
_GRACE_SECONDS = 25
_ARRIVAL_GRACE_SECONDS = 3
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # By default a second server would share a port in use, and take some of its requests.
    ("grpc.so_reuseport", 0),
]
_MODEL_SERVICE = "tensorflow.serving.ModelService"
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
        self._arrivals, self._health = _Arrivals(), _Health()
        self._threads = ThreadPoolExecutor(_THREADS)
        self._server = grpc.server(self._threads, self._handlers(), options=_OPTIONS)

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
        self._health.close()
        stopped = self._server.stop(_GRACE_SECONDS)
        if not stopped.wait(_ARRIVAL_GRACE_SECONDS):
            self._arrivals.cancel_all()
            stopped.wait()
        self._threads.shutdown()
        self._watcher.join()

    def _handlers(self) -> list[grpc.GenericRpcHandler]:
        services, handler = _Services(self._versions), self._arrivals.handler
        methods = {
            PREDICTION_SERVICE: {
                "Predict": handler(services.predict, PredictRequest),
                "GetModelMetadata": handler(
                    services.get_metadata, metadata.GetModelMetadataRequest
                ),
            },
            _MODEL_SERVICE: {
                "GetModelStatus": handler(services.get_status, status.GetModelStatusRequest)
            },
            health.SERVICE_NAME: {
                "Check": handler(self._health.Check, health_pb2.HealthCheckRequest),
                "Watch": self._health.watch_handler(self._arrivals),
            },
        }
        return [grpc.method_handlers_generic_handler(*service) for service in methods.items()]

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


class _Arrivals:
    """Waits for the request of each call, so that callers who stall cannot take every thread.

    gRPC would wait for a single request itself, without limit and out of our reach. So each method
    is declared to take a stream, which is the same on the wire, and reads one message of it here.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: list[ServicerContext] = []

    def handler(
        self, method: Callable[[Message, ServicerContext], Message], request_type: Message
    ) -> grpc.RpcMethodHandler:
        """Return the handler of a method that has one request and one reply."""
        return grpc.stream_unary_rpc_method_handler(
            lambda requests, context: method(self.receive(requests, context), context),
            request_type.FromString,
            lambda reply: reply.SerializeToString(),
        )

    def receive(self, requests: Iterator[Message], context: ServicerContext) -> Message:
        """Return a call's request. If too many are awaited, cancel the one awaited longest."""
        with self._lock:
            self._waiting.append(context)
            for stalled in self._waiting[:-MAX_ARRIVING]:
                stalled.cancel()
        try:
            request = next(requests, None)
        finally:
            with self._lock:
                self._waiting.remove(context)
        if request is None:
            context.abort(StatusCode.INVALID_ARGUMENT, "The call holds no request.")
        return request

    def cancel_all(self) -> None:
        """Cancel every call whose request has not arrived."""
        with self._lock:
            for context in self._waiting:
                context.cancel()


class _Health(health.HealthServicer):
    """The standard health service, whose watchers do not keep a stopping server waiting."""

    def __init__(self) -> None:
        super().__init__()
        self._watchers: set[ServicerContext] = set()
        for service in (PREDICTION_SERVICE, _MODEL_SERVICE):
            self.set(service, health_pb2.HealthCheckResponse.SERVING)

    def watch_handler(self, arrivals: _Arrivals) -> grpc.RpcMethodHandler:
        """Return the handler of Watch, which holds no thread between its replies."""

        def watch(requests: Iterator[Message], context: ServicerContext, send: Callable) -> None:
            request = arrivals.receive(requests, context)
            self._watchers.add(context)
            context.add_callback(lambda: self._watchers.discard(context))
            self.Watch(request, context, send)

        watch.experimental_non_blocking = True  # type: ignore[attr-defined]
        return grpc.stream_stream_rpc_method_handler(
            watch,
            health_pb2.HealthCheckRequest.FromString,
            health_pb2.HealthCheckResponse.SerializeToString,
        )

    def close(self) -> None:
        """Tell every watcher NOT_SERVING, and end its call."""
        self.enter_graceful_shutdown()
        for context in self._watchers.copy():
            context.cancel()


class _Services:
    """Predict, GetModelMetadata and GetModelStatus, with TF-Serving's answers and status codes."""

    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._accepted = threading.Semaphore(MAX_ACCEPTED)
        self._running = threading.Semaphore(MAX_RUNNING)

    def predict(self, request: Message, context: ServicerContext) -> Message:
        number, servable = self._find(request.model_spec, context)
        # The caller would put the names of the old content on the answers of the new.
        if dict(context.invocation_metadata()).get(DESCRIPTION_HEADER) not in (
            None,
            "",
            servable.tag,
        ):
            context.abort(StatusCode.NOT_FOUND, f"Version {number} has been replaced.")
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
        # A description costs nothing, so it does not queue behind batches that take seconds.
        with nullcontext() if signature == "describe" else self._turn(context):
            try:
                inputs = servable.parse(signature, request)
            except LifelongError as error:
                context.abort(StatusCode.INVALID_ARGUMENT, str(error))
            outputs = servable.run(signature, inputs)
        return predict_response(number, signature, {name: outputs[name] for name in wanted})

    @contextmanager
    def _turn(self, context: ServicerContext) -> Iterator[None]:
        """Wait until a request may run. Refuse it if the queue is full or its caller has left."""
        if not self._accepted.acquire(blocking=False):
            context.abort(
                StatusCode.RESOURCE_EXHAUSTED, f"{MAX_ACCEPTED} requests are open already."
            )
        try:
            with self._running:
                if not context.is_active():
                    context.abort(StatusCode.CANCELLED, "The caller has stopped waiting.")
                yield
        finally:
            self._accepted.release()

    def get_metadata(self, request: Message, context: ServicerContext) -> Message:
        if set(request.metadata_field) != {_SIGNATURE_DEF}:
            context.abort(
                StatusCode.INVALID_ARGUMENT,
                f"metadata_field must be {_SIGNATURE_DEF!r}; got {request.metadata_field}.",
            )
        number, servable = self._find(request.model_spec, context)
        spec = {"name": MODEL_NAME, "version": {"value": number}}
        response = metadata.GetModelMetadataResponse(model_spec=spec)
        signatures = metadata.SignatureDefMap(signature_def=servable.signature_defs)
        response.metadata[_SIGNATURE_DEF].Pack(signatures)
        return response

    def get_status(self, request: Message, context: ServicerContext) -> Message:
        known = self._versions.known
        numbers = _matching(request.model_spec, known, context)
        return status.GetModelStatusResponse(
            model_version_status=[_status(number, known[number]) for number in numbers]
        )

    def _find(self, spec: Message, context: ServicerContext) -> tuple[int, Servable]:
        served = self._versions.served()
        newest, *_ = _matching(spec, served, context)
        return newest, served[newest]


def _matching(spec: Message, numbers: Collection[int], context: ServicerContext) -> list[int]:
    """Return the versions that a request asks for, newest first."""
    if not spec.name:
        context.abort(StatusCode.INVALID_ARGUMENT, "model_spec must name a model.")
    if spec.version_label:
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
