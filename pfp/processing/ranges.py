"""The span of the training data, saved with the model."""

import numpy as np
import torch
from torch import Tensor, nn


class Range(nn.Module):
    """The least and greatest value of each of `size` columns."""

    low: Tensor
    high: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("low", torch.full((size,), torch.inf))
        self.register_buffer("high", torch.full((size,), -torch.inf))

    def widen(self, values: Tensor) -> None:
        """To hold these (..., size) values too."""
        rows = values.reshape(-1, len(self.low)).to(self.low)
        self.low = self.low.minimum(rows.nan_to_num(torch.inf).amin(dim=0))  # NaN is padding.
        self.high = self.high.maximum(rows.nan_to_num(-torch.inf).amax(dim=0))


class CloudRange(Range):
    """Also the fewest distinct points that a cloud had."""

    fewest: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.register_buffer("fewest", torch.tensor(torch.inf))

    def widen(self, values: Tensor) -> None:
        """By (B, N, size) clouds, padded with NaN."""
        for cloud in values:
            points = cloud[~cloud[:, 0].isnan()]
            super().widen(points)
            self.fewest = self.fewest.clamp(max=count_distinct(points.numpy()))


def count_distinct(points: np.ndarray) -> int:
    """Of (N, 3 or more) points."""
    return len(np.unique(points[:, :3].astype(np.float64) @ [1, np.pi, np.e]))
