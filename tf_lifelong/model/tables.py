"""What the parts that hold plain arrays share: rows that each belong to a pair of the catalog."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from types import ModuleType
from typing import Any, Self

import numpy as np

Array = Any
"""A NumPy array or a tensor."""

REMOVED = -1


def squared_lengths(rows: Array, ops: ModuleType) -> Array:
    """Return the squared length of each row, as a column."""
    return ops.sum(ops.square(rows), axis=1, keepdims=True)


def padded(indices: list[np.ndarray]) -> np.ndarray:
    """Return a matrix in which short rows repeat themselves, which changes no maximum."""
    width = max(map(len, indices))
    return np.array([np.resize(row, width) for row in indices])


@dataclass(frozen=True, eq=False)
class Table:
    """Arrays of equal length. A subclass adds its own as fields."""

    pair: np.ndarray
    """For each row, an index into the catalog's pairs."""

    def __len__(self) -> int:
        return len(self.pair)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by name, as they are stored."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self | None:
        """Undo `arrays`. A part that was not stored is `None`."""
        return cls(**arrays) if arrays else None

    @classmethod
    def joined(cls, tables: Iterable[Self | None]) -> Self:
        """Return the rows of those tables that exist, one after another."""
        columns = zip(
            *(table.arrays().values() for table in tables if table is not None), strict=True
        )
        return cls(*map(np.concatenate, columns))

    def select(self, rows: np.ndarray) -> Self:
        """Return some rows, by index or by mask."""
        return type(self)(*(array[rows] for array in self.arrays().values()))

    def renumbered(self, new_pairs: np.ndarray) -> Self:
        """Return the table after an edit of the catalog, given each old pair's new index.

        The rows of a `REMOVED` pair go, and the others keep their order.
        """
        pair = new_pairs[self.pair].astype(np.int32)
        return replace(self, pair=pair).select(pair != REMOVED)
