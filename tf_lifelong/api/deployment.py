"""Exporting a model, and serving the export."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import sleep

from tf_lifelong.api.loading import ModelLike, load
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.deploy.folders import find_base_path
from tf_lifelong.errors import LifelongError

logger = logging.getLogger(__name__)

_PORTS = range(2**16)


def export(
    model: ModelLike,
    out: str | Path,
    *,
    version: int | None = None,
    int8: bool = False,
    encoder_only: bool = False,
) -> list[Path]:
    """Write `out/saved_model/<n>` and `out/onnx/<n>` for version n, and return those folders.

    `int8` quantises the ONNX encoder. `encoder_only` leaves out everything that can draw an image.
    A number that `out` has held is refused for any other content; the same may be exported again.
    """
    out = Path(out)
    if out.is_file():
        raise LifelongError(f"{out} is a file. Choose a folder for the export.")
    loaded = load(model, version)
    if not loaded.catalog.tasks:
        raise LifelongError("The model has learned no task yet, so there is nothing to export.")
    if version not in (None, loaded.version):
        raise LifelongError(f"This model is version {loaded.version}, not {version}.")
    with process_left_alone():
        from tf_lifelong.deploy.exporting.exporter import export_version
        from tf_lifelong.deploy.exporting.signatures import ExportedModel

        return export_version(ExportedModel(loaded, encoder_only), out, int8=int8)


def serve(directory: str | Path, *, port: int = 8500, host: str = "127.0.0.1") -> None:
    """Serve an export over gRPC until SIGINT or SIGTERM. Call it from the main thread.

    `directory` is the export or its `saved_model` folder. Port 0 picks a free one. Open calls
    are finished before it returns.
    """
    if port not in _PORTS:
        raise LifelongError(f"The port must be from 0 to {_PORTS[-1]}; got {port}.")
    base_path = find_base_path(Path(directory))
    with process_left_alone():
        from tf_lifelong.deploy.server import Server

    with _until_signalled(), Server(base_path, host, port) as server:
        logger.info("Serving %s on %s", base_path, server.address)
        while True:
            sleep(1)


@contextmanager
def _until_signalled() -> Iterator[None]:
    """End the block quietly on SIGINT or SIGTERM."""
    signals = signal.SIGINT, signal.SIGTERM
    previous = {number: signal.signal(number, signal.default_int_handler) for number in signals}
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
