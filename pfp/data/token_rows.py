"""Cached tokens, read as if they were a column of the table."""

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


@dataclass(frozen=True)
class SparseRows:
    """Gives those of a table's rows that a column holds. `held_rows` lists them, in the column's order."""

    column: Rows
    held_rows: NDArray[np.int64]

    def __getitem__(self, rows: NDArray, /) -> NDArray:
        places = np.searchsorted(self.held_rows, rows)
        assert np.array_equal(self.held_rows[places], rows)
        return self.column[places]
