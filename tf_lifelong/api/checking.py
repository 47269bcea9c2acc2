"""`check`: what training would see in a source. It does not start TensorFlow for files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tf_lifelong.api.loading import load
from tf_lifelong.backbones.record import fetch_backbone
from tf_lifelong.config import Config, resolve
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.data.check import SourceCheck, check_source
from tf_lifelong.data.curriculum import read_options
from tf_lifelong.data.readers import Source, SourceLike, choose_shape, open_source
from tf_lifelong.images import Preprocessing, Shape
from tf_lifelong.model.results import require_suffix
from tf_lifelong.store.pictures import save_png, sheet

_SHEET_COLUMNS = 12
_SHEET_ROWS = 200


@process_left_alone()
def check(
    source: SourceLike,
    *,
    run: str | Path | None = None,
    sheet_to: str | Path | None = None,
    **settings: Any,
) -> SourceCheck:
    """Decode a source for a run's model, or for a new one, and report on it.

    `sheet_to` names a PNG file for a row of each class's images, as the model would get them.
    With a backbone they are shown smaller.
    """
    config = resolve(settings)
    if sheet_to:
        require_suffix(Path(sheet_to), ".png")
    opened = open_source(source, read_options(config))
    small = choose_shape([opened])
    if run:
        model = load(run)
        thumbnails = (*small[:2], 3) if model.backbone else None
        findings = check_source(opened, model.preprocessing, thumbnail_shape=thumbnails)
    else:
        findings = _check_for_new_model(opened, config, config.shape or small)
    if sheet_to and (rows := findings.sheet_rows(_SHEET_COLUMNS)):
        save_png(sheet(dict(list(rows.items())[:_SHEET_ROWS])), Path(sheet_to))
    return findings


def _check_for_new_model(source: Source, config: Config, shape: Shape) -> SourceCheck:
    """Under `auto`, check for a backbone wherever one would see more than a model without."""
    background, undecided = config.data.background, config.backbone == "auto" and config.generator
    is_shrunk = source.shape[0] > shape[0] or source.shape[1] > shape[1]
    if config.backbone == "none" or (undecided and not is_shrunk):
        return check_source(source, Preprocessing(shape, background))
    side = config.backbone_size
    if config.backbone != "auto":  # It may take another size than the one asked for.
        side = fetch_backbone(config.backbone, side)[0].size
    seen = Preprocessing((side, side, 3), background)
    findings = check_source(source, seen, thumbnail_shape=(*shape[:2], 3))
    return replace(findings, shape_without_backbone=shape if undecided else None)
