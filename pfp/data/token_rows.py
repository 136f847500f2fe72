"""Cached tokens, read as if they were a column of the table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.data.cache import CachedColumn
from pfp.data.table import Rows


@dataclass(frozen=True)
class TokenRows:
    """Gives the rows of a (cam, token, d) column without each camera's first `skipped` tokens, as (cam * token, d)."""

    column: Rows
    skipped: int

    def __getitem__(self, rows: NDArray, /) -> NDArray:
        return rearrange(self.column[rows][:, :, self.skipped :], "row cam token d -> row (cam token) d")


@dataclass(frozen=True)
class SparseRows:
    """Gives those of a table's rows that a column holds. `held_rows` lists them, in the column's order."""

    column: Rows
    held_rows: NDArray[np.int64]

    def __getitem__(self, rows: NDArray, /) -> NDArray:
        places = np.searchsorted(self.held_rows, rows)
        assert np.array_equal(self.held_rows[places], rows)
        return self.column[places]


@dataclass(frozen=True)
class ShardedRows:
    """Gives the rows of several columns as if they lay end to end."""

    shards: Sequence[CachedColumn]

    def __getitem__(self, rows: NDArray, /) -> NDArray:
        first, *others = self.shards
        if not others:
            return first[rows]
        gathered = np.empty((len(rows), *first.shape[1:]), first.dtype)
        for shard in self.shards:
            is_inside = (rows >= 0) & (rows < shard.shape[0])
            gathered[is_inside] = shard[rows[is_inside]]
            rows = rows - shard.shape[0]
        return gathered
