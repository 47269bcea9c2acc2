"""Assembling the page. It loads nothing, runs no script, and escapes every name."""

import logging
from collections.abc import Sequence
from pathlib import Path

import jinja2

from tf_lifelong import config
from tf_lifelong.data.task import Task
from tf_lifelong.errors import LifelongError
from tf_lifelong.evaluation import scores as columns
from tf_lifelong.evaluation.curves import probes
from tf_lifelong.evaluation.scores import Evaluation
from tf_lifelong.evaluation.summary import retention_by_task, summarise
from tf_lifelong.model.model import Model
from tf_lifelong.reporting import charts, curves, gallery
from tf_lifelong.reporting.latent_map import MOST_CLASSES, latent_maps
from tf_lifelong.store.files import write_text
from tf_lifelong.store.run import Run

logger = logging.getLogger(__name__)

_MOST_VERSIONS = 3
_EXAMPLES = 200


def write_report(
    out: Path,
    model: Model,
    run: Run | None = None,
    real: Sequence[Task] = (),
    evaluation: Evaluation | None = None,
    compared: Model | None = None,
    *,
    pictures: bool = True,
) -> None:
    """Write the page. It shows real images only of the tasks in `real`."""
    if (
        not pictures
        or "encoder" not in model.parts
        or model.backbone
        or not model.catalog.pair_drawn.all()
    ):
        return write_text(out, "TODO")
    tasks = list(real) or [_stand_in(model, name) for name in model.catalog.tasks]
    examples = {
        task.name: task.test.subset(gallery.evenly(len(task.test), _EXAMPLES)) for task in tasks
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        model=model,
        metrics=summarise(model),
        real=[task.name for task in real],
        evaluation=evaluation,
        retention=retention_by_task(model.records),
        forgetting=curves.forgetting_charts(model.records),
        losses=curves.loss_charts(model.records),
        samples=gallery.samples_across_versions([*_earlier_versions(model, run), model]),
        reconstructions=gallery.reconstructions(model, examples),
        interpolations=gallery.interpolations(model, examples),
        traversals=gallery.traversals(model, examples),
        maps=latent_maps([model, compared] if compared else [model], tasks),
        most_classes=MOST_CLASSES,
        settings=config.dump(model.config),
        charts=charts,
        columns=columns,
    )
    write_text(out, page)


def _earlier_versions(model: Model, run: Run | None) -> list[Model]:
    if run is None:
        return []
    versions = [version for version in run.versions() if version < model.version]
    chosen = gallery.evenly(len(versions) + 1, _MOST_VERSIONS)[:-1]
    models = []
    for index in chosen:
        try:
            models.append(Model.read(run.model(versions[index])))
        except LifelongError as error:
            logger.warning("%s", error)
    return models


def _stand_in(model: Model, name: str) -> Task:
    """Return generated images in the place of a task's test images."""
    generated = probes(model, name, _EXAMPLES)
    return Task(name, model.catalog.classes, generated.subset(slice(0)), generated)
