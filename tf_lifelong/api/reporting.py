"""`report`: one HTML page about a model."""

import json
import logging
from pathlib import Path
from typing import Any

from tf_lifelong.api.evaluating import open_tests, score
from tf_lifelong.api.loading import ModelLike, load
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.data.readers import SourceLike
from tf_lifelong.errors import LifelongError
from tf_lifelong.evaluation.summary import summarise
from tf_lifelong.model.model import Model
from tf_lifelong.model.parts import ENCODER, GENERATOR
from tf_lifelong.model.results import require_suffix
from tf_lifelong.reporting.page import can_draw, write_report
from tf_lifelong.store.files import write_text
from tf_lifelong.store.pictures import save_png, sheet
from tf_lifelong.store.run import Run

logger = logging.getLogger(__name__)


@process_left_alone()
def report(
    model: ModelLike,
    *sources: SourceLike,
    out: str | Path | None = None,
    version: int | None = None,
    compare: ModelLike | None = None,
    features: str | Path | None = None,
    samples: int = 10_000,
    **reading: Any,
) -> Path:
    """Write the page, by default as the run's report.html, and return its path.

    Args:
        model: A model, or a run.
        sources: Real images to score. With an encoder, the page then shows some, and says so.
        out: The .html file.
        version: Of the run; by default the newest.
        compare: Another model, whose latent map is drawn beside this one's.
        features, samples, reading: As in `evaluate`.
    """
    run = Run(Path(model)) if isinstance(model, str | Path) else None
    if out is None:
        if run is None or run.find(version) == run.root:
            raise LifelongError("This model is not in a run folder, so name the file to write.")
        out = run.report
    path = Path(out)
    require_suffix(path, ".html")
    if features and not sources:
        raise LifelongError("Judging generation needs a source of real images.")
    model, compared = load(model, version), None if compare is None else load(compare)
    if features:
        model.require(GENERATOR)
    if compared:
        model.require(GENERATOR, ENCODER)
        compared.require(GENERATOR, ENCODER)
    tests = open_tests(model, sources, reading) if sources else []
    evaluation = score(model, tests, features, samples) if sources else None
    if write_report(path, model, run, [task for _, task in tests], evaluation, compared):
        logger.warning("%s shows real images.", path)
    return path


_SAMPLES_PER_TASK = 20


def write_outputs(run: Run, model: Model, *, pictures: bool = True) -> None:
    """Write the files that describe a run's newest model: metrics.json, samples.png, report.html.

    Without `pictures`, TensorFlow does not start, and the older pictures are removed.
    """
    write_text(run.metrics, json.dumps(summarise(model), indent=2, ensure_ascii=False))
    rows = {}
    for task in model.catalog.drawn_tasks if pictures and can_draw(model) else ():
        samples = model.generate(_SAMPLES_PER_TASK, task, seed=0)
        rows[task] = samples.x[samples.label.argsort(kind="stable")]
    if rows:
        save_png(sheet(rows), run.samples)
    else:
        run.samples.unlink(missing_ok=True)
    write_report(run.report, model, run, pictures=pictures)
