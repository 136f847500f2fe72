"""Looking through a table's low-dimensional column in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pfp.core.spec import Spec
from pfp.data.table import Table

_VALUES_AT_ONCE = 2**20


@dataclass
class Vectors:
    """A world model's columns may hold rows of NaN, which every comparison leaves out."""

    table: Table
    key: str

    def at(self, rows: NDArray) -> NDArray[np.float64]:
        """(N,) rows to (N, size)."""
        return self.table.columns[self.key][rows].reshape(len(rows), self.size).astype(np.float64)

    @cached_property
    def size(self) -> int:
        return self.table.columns[self.key][np.zeros(1, dtype=np.int64)].size

    @property
    def row_count(self) -> int:
        return int(self.table.lengths.sum())

    def blocks(self, rows_at_once: int | None = None) -> Iterator[NDArray[np.int64]]:
        """All rows' numbers."""
        count = rows_at_once or max(1, _VALUES_AT_ONCE // max(1, self.size))
        return (np.arange(start, min(start + count, self.row_count)) for start in range(0, self.row_count, count))

    def locate(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """The rows' episodes and steps."""
        episodes = np.searchsorted(self.table.first_rows, rows, side="right") - 1
        return episodes, rows - self.table.first_rows[episodes]

    def inside(self, rows: NDArray, before: int = 0, after: int = 0) -> NDArray[np.int64]:
        """Those of the rows whose episode has that many steps before and after them."""
        episodes, steps = self.locate(rows)
        return rows[(steps >= before) & (steps + after < self.table.lengths[episodes])]

    def sampled_rows(self) -> NDArray[np.int64]:
        """All, or as many evenly spaced ones as a block has."""
        count = min(self.row_count, max(1, _VALUES_AT_ONCE // max(1, self.size)), 2**15)
        return np.arange(count) * self.row_count // count

    def steps(self) -> Iterator[tuple[NDArray, NDArray]]:
        """Blocks of (N, size) values, and of the values one step later in the same episodes."""
        for block in self.blocks():
            rows = self.inside(block, after=1)
            yield self.at(rows), self.at(rows + 1)

    @cached_property
    def range(self) -> tuple[NDArray, NDArray]:
        """Each column's least and greatest value."""
        ends = [(np.fmin.reduce(values), np.fmax.reduce(values)) for values in map(self.at, self.blocks())]
        return np.fmin.reduce([low for low, _ in ends]), np.fmax.reduce([high for _, high in ends])


def vector_keys(spec: Spec) -> list[str]:
    """The observed vectors and the targets."""
    return list(dict.fromkeys([*(item.key for item in spec.of_kind("vector")), spec.action_key]))
