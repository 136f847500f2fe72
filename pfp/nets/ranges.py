"""The span of the training data, saved with the model."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


class Range(nn.Module):
    """The least and greatest value of each of `size` columns."""

    low: Tensor
    high: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("low", torch.full((size,), torch.inf))
        self.register_buffer("high", torch.full((size,), -torch.inf))

    def widen(self, blocks: Iterable[NDArray]) -> None:
        """To hold these (..., size) values too. NaN is padding."""
        for block in blocks:
            rows = block.reshape(-1, len(self.low))
            self.low = self.low.minimum(self.low.new_tensor(np.nanmin(rows, axis=0)))
            self.high = self.high.maximum(self.high.new_tensor(np.nanmax(rows, axis=0)))
