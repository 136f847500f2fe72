"""Some of the tokens in a cached column, without a second copy of them."""

from dataclasses import dataclass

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
