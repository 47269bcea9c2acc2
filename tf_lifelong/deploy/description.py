"""What an export says about itself, in the `describe` signature and in the ONNX metadata."""

import json
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from tf_lifelong.images import Preprocessing
from tf_lifelong.model.catalog import Catalog, Pair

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
