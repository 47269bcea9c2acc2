"""The embedded server: TF-Serving's gRPC interface in this process, for a laptop or CI."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import grpc
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc

from tf_lifelong.deploy.protocol import MAX_REQUEST_BYTES
from tf_lifelong.deploy.services import Services
from tf_lifelong.deploy.versions import Versions
from tf_lifelong.errors import LifelongError

logger = logging.getLogger(__name__)

_WORKERS = 4
_MAX_OPEN_REQUESTS = 64
_GRACE_SECONDS = 5
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # By default a second server would share a port in use, and take some of its requests.
    ("grpc.so_reuseport", 0),
]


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
