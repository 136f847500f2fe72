"""Looking through a table's low-dimensional column in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.spec import Spec
from pfp.data.table import Table

_VALUES_PER_BLOCK = 2**20
_MAX_SAMPLED_ROWS = 2**15
_NEAR_AN_END = 0.1  # Of an entry's range.


@dataclass(frozen=True)
class VectorColumn:
    """One column of a table, read as flat float64 vectors of `size` entries.

    A world model's data may hold rows of NaN, which every comparison leaves out.
    """

    table: Table
    key: str

    @cached_property
    def size(self) -> int:
        return self.table.columns[self.key][np.zeros(1, dtype=np.int64)].size

    @property
    def names(self) -> list[str] | None:
        """What the dataset calls the entries, if it does."""
        return self.table.names.get(self.key)

    @property
    def n_rows(self) -> int:
        return int(self.table.lengths.sum())

    @property
    def _rows_per_block(self) -> int:
        return max(1, _VALUES_PER_BLOCK // max(1, self.size))

    @cached_property
    def bounds(self) -> tuple[NDArray, NDArray]:
        """The least and the greatest value of each entry, both (size,)."""
        lows = []
        highs = []
        for rows in self.row_blocks():
            vectors = self.at(rows)
            lows.append(np.fmin.reduce(vectors))
            highs.append(np.fmax.reduce(vectors))
        return np.fmin.reduce(lows), np.fmax.reduce(highs)

    @cached_property
    def has_two_levels(self) -> NDArray[np.bool_]:
        """(size,): whether an entry is nearly always at one end of its range or the other, as a switch is."""
        low, high = self.bounds
        sample = self.at(self.sampled_rows())
        is_between = np.minimum(sample - low, high - sample) > _NEAR_AN_END * (high - low)
        return (high > low) & (is_between.mean(axis=0) < 0.02)

    def around(self, rows: NDArray, offsets: NDArray) -> NDArray[np.float64]:
        """Return the (n, offset, size) vectors around (n,) rows. Past an episode's edge its first or last repeats."""
        episodes, steps = self.locate(rows)
        near_steps = np.clip(steps[:, None] + offsets, 0, self.table.lengths[episodes, None] - 1)
        near_rows = self.table.first_rows[episodes, None] + near_steps
        return self.at(near_rows.ravel()).reshape(*near_rows.shape, self.size)

    def at(self, rows: NDArray) -> NDArray[np.float64]:
        """Return the (n, size) vectors in (n,) rows."""
        return rearrange(self.table.columns[self.key][rows], "row ... -> row (...)").astype(np.float64)

    def at_row(self, row: int) -> NDArray[np.float64]:
        """Return the (size,) vector in one row."""
        return self.at(np.array([row]))[0]

    def row_blocks(self) -> Iterator[NDArray[np.int64]]:
        """Yield the numbers of all rows, a block at a time."""
        for start in range(0, self.n_rows, self._rows_per_block):
            yield np.arange(start, min(start + self._rows_per_block, self.n_rows))

    def sampled_rows(self) -> NDArray[np.int64]:
        """Return the numbers of all rows or, in a large table, of evenly spaced ones."""
        count = min(self.n_rows, self._rows_per_block, _MAX_SAMPLED_ROWS)
        return np.arange(count) * self.n_rows // count

    def locate(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """Return the (n,) episodes and the (n,) steps of (n,) rows."""
        episodes = np.searchsorted(self.table.first_rows, rows, side="right") - 1
        return episodes, rows - self.table.first_rows[episodes]

    def with_room(self, rows: NDArray, before: int = 0, after: int = 0) -> NDArray[np.int64]:
        """Keep the rows whose episode has that many steps before and after them."""
        episodes, steps = self.locate(rows)
        return rows[(steps >= before) & (steps + after < self.table.lengths[episodes])]

    def transitions(self) -> Iterator[tuple[NDArray, NDArray]]:
        """Yield blocks of (n, size) vectors, each with the vectors one step later in the same episodes."""
        for block in self.row_blocks():
            rows = self.with_room(block, after=1)
            yield self.at(rows), self.at(rows + 1)


def all_transitions(columns: list[VectorColumn]) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield the `transitions` of one column in several datasets."""
    for column in columns:
        yield from column.transitions()


def vector_columns(table: Table, spec: Spec) -> list[VectorColumn]:
    """List the observed vectors and the targets, each once."""
    keys = [vector.key for vector in spec.vectors]
    if spec.action_key not in keys:
        keys.append(spec.action_key)
    return [VectorColumn(table, key) for key in keys]
