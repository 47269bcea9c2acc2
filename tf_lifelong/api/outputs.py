"""The files in a run that describe its newest model. All can be made again from that model."""

import json

from tf_lifelong.evaluation.summary import summarise
from tf_lifelong.files import write_text
from tf_lifelong.model.model import Model
from tf_lifelong.pictures import save_png, sheet
from tf_lifelong.reporting.page import write_report
from tf_lifelong.runs import Run

_SAMPLES_PER_TASK = 20


def write_outputs(run: Run, model: Model) -> None:
    """Write metrics.json, samples.png and report.html."""
    write_text(run.metrics, json.dumps(summarise(model.records), indent=2, ensure_ascii=False))
    rows = {}
    for task in model.catalog.tasks:
        samples = model.generate(_SAMPLES_PER_TASK, task, seed=0)
        rows[task] = samples.x[samples.label.argsort(kind="stable")]
    save_png(sheet(rows), run.samples)
    write_report(run.report, model, run)
