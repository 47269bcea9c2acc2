"""Opening a stored model, and asking it the two plainest questions: `info` and `classify`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from tf_lifelong.config import resolve
from tf_lifelong.config.environment import process_left_alone
from tf_lifelong.data.readers import ReadOptions, SourceLike
from tf_lifelong.evaluation.summary import class_summaries, summarise
from tf_lifelong.model.model import Model
from tf_lifelong.model.results import Classification, require_suffix
from tf_lifelong.store.run import Run

type ModelLike = Model | str | Path
"""A model, or the folder of a run."""

_ACCURACY = ("average_accuracy", "estimated_average_accuracy", "unscored_tasks")


def load(run: ModelLike, version: int | None = None) -> Model:
    """Return a version of a run's model, by default the newest. A model is returned as it is."""
    return run if isinstance(run, Model) else Model.read(Run(Path(run)).find(version))


def info(model: ModelLike, version: int | None = None) -> dict[str, Any]:
    """Return what a model knows, how well, and its history, as JSON values."""
    versions = [] if isinstance(model, Model) else Run(Path(model)).versions()
    model = load(model, version)
    metrics, backbone = summarise(model), model.backbone and model.backbone.record
    blind = model.catalog.task_names(model.scorer.tasks_without_statistics)
    return {
        "version": model.version,
        "versions": versions or [model.version],
        "parts": list(model.parts),
        "backbone": backbone and backbone.name,
        "backbone_record": backbone and backbone.model_dump(mode="json", exclude={"architecture"}),
        "embedding_id": model.embedding_id,
        "input_shape": list(model.preprocessing.shape),
        "drawn_shape": list(model.drawn_shape) if model.config.generator else None,
        "tasks": list(model.catalog.tasks),
        "tasks_without_novelty": blind.tolist(),
        "classes": [asdict(each) | {"tasks": list(each.tasks)} for each in class_summaries(model)],
        **{name: metrics[name] for name in _ACCURACY},
        "history": [event.model_dump(mode="json") for event in model.history],
    }


@process_left_alone()
def classify(
    model: ModelLike,
    source: SourceLike,
    out: str | Path | None = None,
    *,
    version: int | None = None,
    progress: bool = False,
    **reading: Any,
) -> Classification:
    """Name the class of every image of a source, and say which are unknown.

    `out` names a CSV file to write. `reading` takes `skip_bad`, `value_range` and `tfds_dir`.
    """
    if out:
        require_suffix(Path(out), ".csv")
    classification = load(model, version).classify(source, reading_options(reading), progress)
    if out:
        classification.save(out)
    return classification


def reading_options(reading: dict[str, Any]) -> ReadOptions:
    """Return the options for reading images that are not to be learned."""
    given = resolve({"data": reading}).data
    return ReadOptions(**given.model_dump(include={"skip_bad", "value_range", "tfds_dir"}))
