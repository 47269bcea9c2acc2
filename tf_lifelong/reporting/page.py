"""Assembling the page. It loads nothing, runs no script, and escapes every name."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2

from tf_lifelong import config
from tf_lifelong.data.task import Task
from tf_lifelong.evaluation import scores as columns
from tf_lifelong.evaluation.scores import Evaluation
from tf_lifelong.evaluation.summary import class_summaries, retention_by_task, summarise
from tf_lifelong.model.model import Model
from tf_lifelong.model.parts import GENERATOR
from tf_lifelong.reporting import charts, curves, findings
from tf_lifelong.store.files import printable, write_text
from tf_lifelong.store.run import Run


def can_draw(model: Model) -> bool:
    """Return whether a model has a generator that has learned something."""
    return GENERATOR in model.parts and bool(model.catalog.drawn_tasks)


def write_report(
    out: Path,
    model: Model,
    run: Run | None = None,
    real: Sequence[Task] = (),
    evaluation: Evaluation | None = None,
    compared: Model | None = None,
    *,
    pictures: bool = True,
) -> bool:
    """Write the page, and return whether it shows real images, which are those of `real`.

    Without `pictures` it runs no network.
    """
    gallery = None
    if pictures and can_draw(model):
        from tf_lifelong.reporting.gallery import draw_gallery

        gallery = draw_gallery(model, run, real, compared)
    classes, metrics = findings.weakest_first(class_summaries(model)), summarise(model)
    just_learned = model.records[-1].version == model.version
    page = _template().render(
        model=model,
        metrics=metrics,
        classes=classes,
        versions=findings.recall_by_version(model),
        needs=[(each, reasons) for each in classes if (reasons := findings.needs(model, each))],
        suspects=model.suspects if just_learned else (),
        can_draw=can_draw(model),
        gallery=gallery,
        real=[task.name for task in real],
        evaluation=evaluation,
        retention=retention_by_task(model.records),
        forgetting=curves.forgetting_charts(model.records),
        losses=curves.loss_charts(model.records),
        settings=config.dump(model.config),
    )
    write_text(out, printable(page))
    return bool(gallery and gallery.real)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # Folding constants takes longer than the one rendering that it speeds up.
    )
    environment.globals.update(charts=charts, columns=columns, findings=findings)
    return environment.get_template("report.html")
