"""Exporting a version: write both formats aside, check them, and rename them into place."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf
from filelock import FileLock

from tf_lifelong.deploy.exporting.onnx_files import OnnxFiles, quantise_encoder, write_onnx
from tf_lifelong.deploy.exporting.saved_model import write_saved_model
from tf_lifelong.deploy.exporting.signatures import ExportedModel
from tf_lifelong.deploy.folders import ONNX, ONNX_FILES, SAVED_MODEL
from tf_lifelong.deploy.versions import Servable
from tf_lifelong.errors import LifelongError
from tf_lifelong.store.files import atomically
from tf_lifelong.store.format import Arrays

_LOCK = ".export.lock"

Route = Callable[[str, Arrays], Arrays]
"""Runs a signature on named inputs."""

_PROBES = 64
_SEED = 2**31
"""Far from the seeds that calibrate int8, so that these images are new to it."""
_FLOAT_TOLERANCE = 1e-4
_PIXEL_TOLERANCE = 1
_INT8_TOLERANCE = 0.1


def export_version(exported: ExportedModel, out: Path, *, int8: bool) -> list[Path]:
    """Return the new folders of the SavedModel and of the ONNX files."""
    saved_model, onnx = (out / kind / str(exported.model.version) for kind in (SAVED_MODEL, ONNX))
    try:
        # Two exports of one version would write into the same drafts.
        with FileLock(out / _LOCK):
            _require_new(saved_model, onnx)
            with atomically(saved_model) as saved_model_draft, atomically(onnx) as onnx_draft:
                write_saved_model(exported, saved_model_draft)
                verify(exported, "the SavedModel", Servable(saved_model_draft).run)
                write_onnx(exported, onnx_draft)
                if int8:
                    quantise_encoder(exported, onnx_draft / ONNX_FILES["encode"])
                verify(exported, "ONNX", OnnxFiles(onnx_draft).run, int8_encoder=int8)
    except (OSError, tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError) as error:
        raise LifelongError(f"Cannot export to {out}: {error}") from error
    return [saved_model, onnx]


def _require_new(*folders: Path) -> None:
    if existing := [str(folder) for folder in folders if folder.exists()]:
        raise LifelongError(
            f"An exported version is never overwritten. Remove {' and '.join(existing)}, "
            "or export to another folder."
        )


def verify(exported: ExportedModel, name: str, route: Route, *, int8_encoder: bool = False) -> None:
    """Raise unless a route gives the model's answers, on a batch and on a single row."""
    with _full_float32():
        for signature, inputs in exported.generated_inputs(_PROBES, _SEED).items():
            coarse = int8_encoder and signature == "encode"
            single = {key: array[:1] for key, array in inputs.items()}
            for batch in [inputs] if coarse else [inputs, single]:
                actual = route(signature, batch)
                for output, expected in exported.run(signature, batch).items():
                    if problem := _mismatch(actual[output], expected, coarse):
                        advice = " Export it without int8." if coarse else ""
                        raise LifelongError(
                            f"Nothing was exported: in {name}, {output} of {signature} "
                            f"{problem}.{advice}"
                        )


def _mismatch(actual: np.ndarray, expected: np.ndarray, coarse: bool) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
    difference = np.abs(actual.astype(np.float64) - expected)
    if coarse:
        error, limit = difference.sum() / (np.abs(expected).sum() or 1), _INT8_TOLERANCE
    elif expected.dtype == np.uint8:
        error, limit = difference.max(), _PIXEL_TOLERANCE
    else:
        error = difference.max(initial=0) / np.abs(expected).max(initial=1)
        limit = _FLOAT_TOLERANCE
    return None if error <= limit else f"differs from the model's by {error:.2g}, over {limit}"


@contextmanager
def _full_float32() -> Iterator[None]:
    """Keep a GPU from rounding products to ten bits, which is more than the tolerance."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)
