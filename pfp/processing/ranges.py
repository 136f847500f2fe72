"""The ranges of the training data, which are saved with the model."""

import torch
from torch import Tensor, nn

from pfp.geometry.clouds import count_distinct


class Range(nn.Module):
    """The least and greatest value of each of `size` columns. It starts empty, with `low` above `high`."""

    low: Tensor
    high: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("low", torch.full((size,), torch.inf))
        self.register_buffer("high", torch.full((size,), -torch.inf))

    def clear(self) -> None:
        self.low.fill_(torch.inf)
        self.high.fill_(-torch.inf)

    def widen(self, samples: Tensor) -> None:
        """Grow to hold (..., size) samples too. A NaN is padding, and is left out."""
        rows = samples.reshape(-1, len(self.low)).to(self.low)
        self.low = self.low.minimum(rows.nan_to_num(torch.inf).amin(dim=0))
        self.high = self.high.maximum(rows.nan_to_num(-torch.inf).amax(dim=0))


class CloudRange(Range):
    """The range of a point cloud's columns, and in `fewest` the fewest distinct points that a cloud had."""

    fewest: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.register_buffer("fewest", torch.tensor(torch.inf))

    def widen(self, samples: Tensor) -> None:
        """Grow to hold (b, point, size) clouds too, which may be padded with NaN."""
        for cloud in samples:
            is_padding = cloud[:, 0].isnan()
            points = cloud[~is_padding]
            super().widen(points)
            self.fewest = self.fewest.clamp(max=count_distinct(points.numpy()))
