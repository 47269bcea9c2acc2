"""`check`: what training would see in a source. It does not start TensorFlow for files."""

from pathlib import Path
from typing import Any

from tf_lifelong.api.loading import load
from tf_lifelong.config import resolve
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.data.check import SourceCheck, check_source
from tf_lifelong.data.curriculum import read_options
from tf_lifelong.data.readers import SourceLike, choose_shape, open_source
from tf_lifelong.images import Preprocessing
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
    """
    config = resolve(settings)
    if sheet_to:
        require_suffix(Path(sheet_to), ".png")
    opened = open_source(source, read_options(config))
    if run:
        preprocessing = load(run).preprocessing
    else:
        preprocessing = Preprocessing(
            config.shape or choose_shape([opened]), config.data.background
        )
    findings = check_source(opened, preprocessing)
    if sheet_to and (rows := findings.sheet_rows(_SHEET_COLUMNS)):
        save_png(sheet(dict(list(rows.items())[:_SHEET_ROWS])), Path(sheet_to))
    return findings
