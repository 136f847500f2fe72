"""Scaling tensors with statistics that are saved with the model."""

from collections.abc import Iterable, Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from pfp.core.errors import require_choice

_OUT_OF_SCALE = 5  # spreads


class Normalizer(nn.Module):
    """Maps (..., *shape) values to zero mean and unit spread (`standard`), onto -1 to 1 (`min_max`), or only to zero
    mean (`centre`).

    An entry that spreads by less than `min_spread` counts as constant. It is shifted but not scaled, so a small
    change at test time stays small, and `restore` gives its constant back.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: Sequence[int], min_spread: float, scaling: str = "standard") -> None:
        super().__init__()
        require_choice("model.scaling", scaling, ("standard", "min_max", "centre"))
        self._min_spread, self._scaling = min_spread, scaling
        self.register_buffer("mean", torch.zeros(*shape))
        self.register_buffer("spread", torch.ones(*shape))

    def fit(self, batches: Iterable[Tensor], isotropic: bool = False) -> None:
        """`isotropic` gives all entries one spread, which keeps a cloud's shape."""
        count, origin = 0, None
        total, squares, low, high = torch.zeros(4, *self.mean.shape, dtype=torch.float64)
        for batch in batches:
            values = batch.cpu().double().reshape(-1, *self.mean.shape)  # MPS has no float64.
            values = values[~values.flatten(1).isnan().any(dim=1)]  # Padding.
            if len(values) == 0:
                continue
            origin = values[0] if origin is None else origin  # Sums about one sample are exact for a constant.
            offsets = values - origin
            count += len(values)
            total += offsets.sum(dim=0)
            squares += offsets.square().sum(dim=0)
            low, high = low.minimum(offsets.amin(dim=0)), high.maximum(offsets.amax(dim=0))
        assert origin is not None
        if self._scaling == "min_max":
            centre, spread = (low + high) / 2, (high - low) / 2
            spread = spread.max() if isotropic else spread
        else:
            centre, variance = total / count, (squares / count - (total / count).square()).clamp(min=0)
            spread = (variance.mean() if isotropic else variance).sqrt()
        self.mean.copy_((origin + centre).float())
        self.spread.copy_(spread >= self._min_spread if self._scaling == "centre" else spread.float())

    def leave_alone(self, columns: slice) -> None:
        """Pass these entries of the last axis through as they are."""
        self.mean[..., columns], self.spread[..., columns] = 0.0, 1.0

    def adapt(self, batches: Iterable[Tensor], isotropic: bool = False) -> int:
        """Fit anew the entries that these values would take far out of scale, and return how many there are.

        A joint that rested in the first data has a tiny spread, by which its motion could never be learnt.
        """
        fresh = deepcopy(self)
        fresh.fit(batches, isotropic)
        reach = torch.maximum(fresh.spread, (fresh.mean - self.mean).abs())
        is_far = reach > _OUT_OF_SCALE * self.spread.clamp(min=self._min_spread)
        if isotropic:
            is_far = is_far.any().expand_as(is_far)
        self.mean.copy_(torch.where(is_far, fresh.mean, self.mean))
        self.spread.copy_(torch.where(is_far, fresh.spread, self.spread))
        return int(is_far.sum())

    @property
    def scale(self) -> Tensor:
        """What each entry is divided by."""
        return torch.where(self.spread < self._min_spread, 1.0, self.spread)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale

    def restore(self, normalized: Tensor) -> Tensor:
        return normalized * self.spread + self.mean
