"""Exporting a version: write both formats aside, check them, and rename them into place."""

import logging
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import tensorflow as tf
from filelock import FileLock

from tf_lifelong.deploy.description import Arrays
from tf_lifelong.deploy.exporting.onnx_files import OnnxFiles, quantise_encoder, write_onnx
from tf_lifelong.deploy.exporting.saved_model import may_hold, write_saved_model
from tf_lifelong.deploy.exporting.signatures import ExportedModel
from tf_lifelong.deploy.folders import (
    ONNX,
    ONNX_FILES,
    SAVED_MODEL,
    Content,
    Ledger,
    version_folders,
)
from tf_lifelong.deploy.versions import Servable
from tf_lifelong.errors import LifelongError, some_of
from tf_lifelong.store.files import atomically

logger = logging.getLogger(__name__)

_LOCK = ".export.lock"

Route = Callable[[str, Arrays], Arrays]
"""Runs a signature on named inputs."""

_PROBES, _BACKBONE_PROBES = 64, 4
_SEED = 2**31
"""Far from the seeds that calibrate int8, so that these images are new to it."""
_FLOAT_TOLERANCE = 1e-4
_PIXEL_TOLERANCE = 1
_INT8_TOLERANCE = 0.1


def export_version(exported: ExportedModel, out: Path, *, int8: bool) -> list[Path]:
    """Return the folders of the SavedModel and of the ONNX files, writing those that are absent."""
    if int8 and not (exported.drawable.pairs or exported.model.backbone):
        raise LifelongError(
            "int8 is calibrated on generated images, and this model draws none. "
            "Export it without int8."
        )
    number, content_hash = exported.model.version, exported.description.content_hash
    assert content_hash is not None
    content = Content(content_hash, int8, exported.encoder_only)
    saved_model, onnx = (out / kind / str(number) for kind in (SAVED_MODEL, ONNX))
    try:
        # The drafts are renamed as their block ends: the ONNX files first, and the served last.
        with FileLock(out / _LOCK), ExitStack() as drafts:
            _remove_abandoned_drafts(out)
            if exported.encoder_only:
                _require_nothing_that_draws(out)
            ledger = Ledger(out)
            ledger.require_free(number, content)
            if saved_model.exists():
                _require_intact(exported, saved_model, Servable, int8=False)
            else:
                draft = drafts.enter_context(atomically(saved_model))
                write_saved_model(exported, draft)
                verify(exported, "the SavedModel", Servable(draft).run)
            if onnx.exists():
                _require_intact(exported, onnx, OnnxFiles, int8=int8)
            else:
                draft = drafts.enter_context(atomically(onnx))
                write_onnx(exported, draft)
                if int8:
                    quantise_encoder(exported, draft / ONNX_FILES["encode"])
                verify(exported, "ONNX", OnnxFiles(draft).run, int8_encoder=int8)
            ledger.record(number, content)
    except (OSError, tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError) as error:
        raise LifelongError(f"Cannot export to {out}: {error}") from error
    if (newest := max(version_folders(out / SAVED_MODEL))) > number:
        logger.warning("Servers of %s go on answering with version %d, the highest.", out, newest)
    return [saved_model, onnx]


def _require_intact(
    exported: ExportedModel, folder: Path, load: type[Servable | OnnxFiles], *, int8: bool
) -> None:
    """Raise unless a folder that was exported earlier still gives the model's answers."""
    try:
        verify(exported, str(folder), load(folder).run, int8_encoder=int8)
    except Exception as error:  # Damaged files raise many types.
        raise LifelongError(
            f"{folder} has changed since it was exported. Remove it, and export again."
        ) from error


def _remove_abandoned_drafts(out: Path) -> None:
    """Remove what killed exports left behind. It is hidden, and may hold a generator."""
    for kind in (SAVED_MODEL, ONNX):
        for draft in (out / kind).glob(".[0-9]*.partial"):
            shutil.rmtree(draft)


def _require_nothing_that_draws(out: Path) -> None:
    """Raise if the folder holds a generator, which would be copied and served with the rest."""
    drawing = ONNX_FILES.keys() - {"encode"}
    folders = {file.parent for name in drawing for file in out.glob(f"{ONNX}/*/{ONNX_FILES[name]}")}
    graphs = out.glob(f"{SAVED_MODEL}/*/saved_model.pb")
    folders |= {file.parent for file in graphs if may_hold(file.parent, drawing)}
    if folders:
        raise LifelongError(
            f"An encoder-only export must hold nothing that can draw, but {out} has a generator "
            f"in {some_of(sorted(map(str, folders)))}. Export to another folder, or remove those."
        )


def verify(exported: ExportedModel, name: str, route: Route, *, int8_encoder: bool = False) -> None:
    """Raise unless a route gives the model's answers, on a batch and on a single row."""
    count = _BACKBONE_PROBES if exported.model.backbone else _PROBES
    for signature, inputs in exported.example_inputs(count, _SEED).items():
        coarse = int8_encoder and signature == "encode"
        single = {key: array[:1] for key, array in inputs.items()}
        for batch in [inputs] if coarse else [inputs, single]:
            actual = route(signature, batch)
            for output, expected in exported.run(signature, batch).items():
                # Probes lie between the classes, where the least error moves a backbone's answers.
                if coarse and exported.model.backbone and output not in ("embedding", "z"):
                    continue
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
