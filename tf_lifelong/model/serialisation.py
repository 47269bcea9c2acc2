"""A model as a card of JSON values and named arrays, and back. See docs/format.md."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from tf_lifelong.backbones.backbone import Backbone
from tf_lifelong.backbones.record import BackboneRecord
from tf_lifelong.config import Config
from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing
from tf_lifelong.model.catalog import Catalog, Pair
from tf_lifelong.model.filter_statistics import FilterDirections, FilterMeans
from tf_lifelong.model.membership import TrainingFilter
from tf_lifelong.model.novelty import Calibration
from tf_lifelong.model.prior import Prior
from tf_lifelong.model.records import Event, TaskRecord
from tf_lifelong.model.statistics import ClassStatistics
from tf_lifelong.model.tables import Table
from tf_lifelong.store.format import StoredModel, bundle, part

if TYPE_CHECKING:
    from tf_lifelong.model.model import Model

TABLES: dict[str, type[Table]] = {
    "prior": Prior,
    "statistics": ClassStatistics,
    "filter_means": FilterMeans,
    "filter_directions": FilterDirections,
    "calibration": Calibration,
    "training_filter": TrainingFilter,
}
"""The fields of a model whose rows belong to pairs."""


def to_stored(model: "Model") -> StoredModel:
    """Return everything that a model's folder holds."""
    card = {
        "version": model.version,
        "parts": model.parts,
        "backbone": model.backbone and model.backbone.record.model_dump(mode="json"),
        "config": model.config.model_dump(mode="json"),
        "preprocessing": model.preprocessing.to_dict(),
        **vars(model.catalog),
        "temperature": model.temperature,
        "records": [record.model_dump(mode="json") for record in model.records],
        "history": [event.model_dump(mode="json") for event in model.history],
    }
    tables = {name: t.arrays() for name in TABLES if (t := getattr(model, name)) is not None}
    arrays = bundle(weights=model.weights, memory=model.memory, **tables)
    return StoredModel(card, arrays, model.backbone.weights if model.backbone else None)


def from_stored(stored: StoredModel, folder: Path) -> dict[str, Any]:
    """Return the fields of a model."""
    card, arrays, weights = stored
    try:
        config = Config.model_validate(card["config"])
    except ValidationError as error:
        raise LifelongError(
            f"{folder} has settings that this release does not know. Upgrade tf-lifelong."
        ) from error
    pairs = tuple(Pair(*pair) for pair in card["pairs"])
    return {
        "version": card["version"],
        "backbone": Backbone(BackboneRecord(**card["backbone"]), weights) if weights else None,
        "config": config,
        "preprocessing": Preprocessing.from_dict(card["preprocessing"]),
        "catalog": Catalog(
            tuple(card["tasks"]), tuple(card["classes"]), pairs, tuple(card["slots"])
        ),
        "temperature": card["temperature"],
        "records": tuple(map(TaskRecord.model_validate, card["records"])),
        "history": tuple(map(Event.model_validate, card["history"])),
        "weights": part("weights", arrays),
        "memory": part("memory", arrays),
        **{name: kind.from_arrays(part(name, arrays)) for name, kind in TABLES.items()},
    }
