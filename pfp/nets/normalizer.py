"""Standardising tensors with statistics that are saved with the model."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn


class Normalizer(nn.Module):
    """Maps (..., *shape) values to zero mean and unit spread.

    An entry that spreads by less than `min_spread` counts as constant. It is shifted but not scaled, so a small
    change at test time stays small, and `restore` gives its constant back.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: Sequence[int], min_spread: float) -> None:
        super().__init__()
        self._min_spread = min_spread
        self.register_buffer("mean", torch.zeros(*shape))
        self.register_buffer("spread", torch.ones(*shape))

    def fit(self, batches: Iterable[Tensor], isotropic: bool = False) -> None:
        """`isotropic` gives all entries one spread, which keeps a cloud's shape."""
        count, origin = 0, None
        total, squares = torch.zeros(2, *self.mean.shape, dtype=torch.float64)
        for batch in batches:
            values = batch.double().reshape(-1, *self.mean.shape)
            origin = values[0] if origin is None else origin  # Sums about one sample are exact for a constant.
            count += len(values)
            total += (values - origin).sum(dim=0)
            squares += (values - origin).square().sum(dim=0)
        assert origin is not None
        variance = (squares / count - (total / count).square()).clamp(min=0)
        self.mean.copy_(origin + total / count)
        self.spread.copy_((variance.mean() if isotropic else variance).sqrt())

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / torch.where(self.spread < self._min_spread, 1.0, self.spread)

    def restore(self, normalized: Tensor) -> Tensor:
        return normalized * self.spread + self.mean
