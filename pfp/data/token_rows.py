"""Cached tokens, read as if they were a column of the table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.data.table import Rows


@dataclass(frozen=True)
class TokenRows:
    """Gives the rows of a (cam, token, d) column without each camera's first `skipped` tokens, as (cam * token, d)."""

    column: Rows
    skipped: int

    def __getitem__(self, rows: NDArray, /) -> NDArray:
        return rearrange(self.column[rows][:, :, self.skipped :], "row cam token d -> row (cam token) d")


class ShardedRows:
    """Gives those of a table's `n_rows` that some shard holds. `held_rows` lists each shard's, in its order."""

    def __init__(self, shards: Sequence[Rows], held_rows: Sequence[NDArray[np.int64]], n_rows: int) -> None:
        self._shards = shards
        self._shard_of_row = np.full(n_rows, len(shards))  # Past the last, so that a row that none holds raises.
        self._place_of_row = np.zeros(n_rows, np.int64)
        for shard, rows in enumerate(held_rows):
            self._shard_of_row[rows] = shard
            self._place_of_row[rows] = np.arange(len(rows))

    def __getitem__(self, rows: NDArray, /) -> NDArray:
        shard_of_row = self._shard_of_row[rows]
        places = self._place_of_row[rows]
        sample = self._shards[0][places[:0]]
        gathered = np.empty((len(rows), *sample.shape[1:]), sample.dtype)
        for shard in np.unique(shard_of_row):
            is_inside = shard_of_row == shard
            gathered[is_inside] = self._shards[shard][places[is_inside]]
        return gathered
