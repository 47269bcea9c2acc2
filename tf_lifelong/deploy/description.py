"""What an export says about itself, and the checks of a request against that."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing, Shape
from tf_lifelong.model.catalog import Catalog, Pair

Arrays = Mapping[str, np.ndarray]

DESCRIBE_INPUTS = {"row": np.zeros(1, np.int32)}
"""TF-Serving's batching needs an input with a batch axis, even where its values do not matter."""


class TensorLayout(NamedTuple):
    """The type and shape of a tensor. In a signature, the batch size is `None`."""

    dtype: str
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        sizes = ", ".join("N" if size is None else str(size) for size in self.shape)
        return f"{self.dtype} [{sizes}]"


@dataclass(frozen=True)
class Description:
    """All that a caller needs to know to use one version."""

    version: int
    tasks: tuple[str, ...]
    classes: tuple[str, ...]
    pairs: tuple[tuple[int, int, int], ...]
    """The task id, class id and number of training images of whatever can be generated."""
    preprocessing: Preprocessing
    inputs: dict[str, dict[str, TensorLayout]]
    """The named inputs of each signature."""
    embedding_id: str | None = None
    """Equal for two versions exactly where their embeddings can be compared."""
    drawn_shape: Shape | None = None
    """The shape of generated images, if the export can draw."""
    backbone: str | None = None
    content_hash: str | None = None
    """Changes with any name or weight, so that it tells two models of one number apart."""

    @cached_property
    def catalog(self) -> Catalog:
        """The names, and the pairs that can be generated."""
        return Catalog(self.tasks, self.classes, tuple(Pair(*pair) for pair in self.pairs))

    def to_json(self) -> str:
        """Return the description as ASCII text."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Undo `to_json`. Unknown keys are skipped, since clients are upgraded after servers."""
        stored = json.loads(text, object_hook=_with_tuples)
        values = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
        values["preprocessing"] = Preprocessing.from_dict(stored["preprocessing"])
        values["inputs"] = {
            signature: {name: TensorLayout(*layout) for name, layout in layouts.items()}
            for signature, layouts in stored["inputs"].items()
        }
        return cls(**values)


def _with_tuples(mapping: dict[str, Any]) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        return tuple(map(convert, value)) if isinstance(value, list) else value

    return {key: convert(value) for key, value in mapping.items()}


def check_inputs(description: Description, signature: str, inputs: Arrays) -> None:
    """Raise unless a signature can take these arrays."""
    layouts = {name: TensorLayout(array.dtype.name, array.shape) for name, array in inputs.items()}
    check_layouts(description.inputs[signature], layouts)
    check_values(description.catalog, inputs)


def check_layouts(expected: Mapping[str, TensorLayout], given: Mapping[str, TensorLayout]) -> int:
    """Return the batch size, or raise if the names, types or shapes are wrong."""
    if given.keys() != expected.keys():
        raise LifelongError(f"The inputs must be {sorted(expected)}; got {sorted(given)}.")
    for name, (dtype, shape) in given.items():
        if not shape or (dtype, (None, *shape[1:])) != expected[name]:
            raise LifelongError(f"{name} must be {expected[name]}; got {given[name]}.")
    sizes = {name: given[name].shape[0] or 0 for name in expected}
    size, *others = set(sizes.values())
    if others:
        raise LifelongError(f"Every input must have the same number of rows; got {sizes}.")
    if size < 1:
        raise LifelongError("The batch must not be empty.")
    return size


def check_values(catalog: Catalog, inputs: Arrays) -> None:
    """Raise on numbers that are not finite, and on ids that the model cannot draw together."""
    for name, array in inputs.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise LifelongError(f"{name} must be finite.")
    if "task_id" not in inputs:
        return
    asked = set(zip(inputs["task_id"].tolist(), inputs["class_id"].tolist(), strict=True))
    if unknown := asked - {(pair.task_id, pair.class_id) for pair in catalog.pairs}:
        task_id, class_id = min(unknown)
        if not 0 <= task_id < len(catalog.tasks):
            last = len(catalog.tasks) - 1
            raise LifelongError(f"task_id must be from 0 to {last}; got {task_id}.")
        drawn = catalog.pair_classes[catalog.pair_tasks == task_id].tolist()
        raise LifelongError(
            f"class_id must be one of {drawn} for task {catalog.tasks[task_id]!r}; got {class_id}."
        )
