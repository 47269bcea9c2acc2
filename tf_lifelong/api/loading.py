"""Opening a stored model."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from tf_lifelong.store.run import Run

if TYPE_CHECKING:
    from tf_lifelong.model.model import Model

ModelLike: TypeAlias = Union["Model", str, Path]
"""A model, or the folder of a run."""


def load(run: ModelLike, version: int | None = None) -> "Model":
    """Return a version of a run's model, by default the newest. A model is returned as it is."""
    if not isinstance(run, str | Path):
        return run
    folder = Run(Path(run)).find(version)
    from tf_lifelong.model.model import Model

    return Model.read(folder)
