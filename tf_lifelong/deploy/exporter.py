"""Exporting a version: write both formats aside, check them, and rename them into place."""

from pathlib import Path

import tensorflow as tf
from filelock import FileLock

from tf_lifelong.deploy.folders import ONNX, ONNX_FILES, SAVED_MODEL
from tf_lifelong.deploy.onnx_files import OnnxFiles, write_onnx
from tf_lifelong.deploy.quantisation import quantise_encoder
from tf_lifelong.deploy.saved_model import write_saved_model
from tf_lifelong.deploy.servable import Servable
from tf_lifelong.deploy.shipment import ExportedModel
from tf_lifelong.deploy.verification import verify
from tf_lifelong.errors import LifelongError
from tf_lifelong.store.files import atomically

_LOCK = ".export.lock"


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
