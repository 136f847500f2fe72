"""A range for each of some columns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Interval:
    """A (column,) lower and upper limit."""

    low: NDArray
    high: NDArray

    def excludes(self, rows: NDArray) -> NDArray[np.bool_]:
        """Return which entries of (..., column) rows lie outside."""
        return (rows < self.low) | (rows > self.high)

    def holds(self, row: NDArray) -> bool:
        """Return whether all entries of a (column,) row lie inside."""
        return not self.excludes(row).any()

    def widened(self, margins: ArrayLike) -> "Interval":
        return Interval(self.low - margins, self.high + margins)

    def __getitem__(self, span: slice) -> "Interval":
        return Interval(self.low[span], self.high[span])

    @property
    def widths(self) -> NDArray:
        return self.high - self.low

    @property
    def magnitudes(self) -> NDArray:
        return np.maximum(np.abs(self.low), np.abs(self.high))

    def to_json(self) -> list[list[float]]:
        return [self.low.tolist(), self.high.tolist()]
