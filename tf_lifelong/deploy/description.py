"""What an export says about itself, and the checks of a request against that."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from tf_lifelong.errors import LifelongError
from tf_lifelong.images import Preprocessing
from tf_lifelong.model.catalog import Catalog, Pair
from tf_lifelong.store.format import Arrays

DESCRIBE_INPUTS = {"row": np.zeros(1, np.int32)}
"""TF-Serving's batching needs an input with a batch axis, even where its values do not matter."""


class TensorLayout(NamedTuple):
    """The type and shape of a tensor. In a signature, the batch size is `None`."""

    dtype: str
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        sizes = ", ".join("N" if size is None else str(size) for size in self.shape)
        return f"{self.dtype} [{sizes}]"


class Description(BaseModel):
    """All that a caller needs to know to use one version."""

    model_config = ConfigDict(frozen=True)

    version: int
    tasks: tuple[str, ...]
    classes: tuple[str, ...]
    pairs: tuple[Pair, ...]
    """What can be generated. Empty in an export without a generator."""
    preprocessing: Preprocessing
    inputs: dict[str, dict[str, TensorLayout]]
    """The named inputs of each signature."""

    @cached_property
    def catalog(self) -> Catalog:
        """The names and the pairs, as the model holds them."""
        return Catalog(self.tasks, self.classes, self.pairs)

    def to_json(self) -> str:
        """Return the description as ASCII text."""
        return json.dumps(self.model_dump())

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Undo `to_json`."""
        return cls.model_validate(json.loads(text))


def check_inputs(description: Description, signature: str, inputs: Arrays) -> None:
    """Raise unless a signature can take these arrays."""
    layouts = {name: TensorLayout(str(array.dtype), array.shape) for name, array in inputs.items()}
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
    """Raise on numbers that are not finite, and on ids that the model has not learned together."""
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
        learned = catalog.pair_classes[catalog.pair_tasks == task_id].tolist()
        raise LifelongError(
            f"class_id must be one of {learned} for task {catalog.tasks[task_id]!r}; "
            f"got {class_id}."
        )
