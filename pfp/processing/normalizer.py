"""Scaling tensors with statistics that are saved with the model."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pfp.core.errors import require_choice

_OUT_OF_SCALE = 5  # In spreads. `adapt` refits an entry whose new data lie farther out.

StdFloorFn = Callable[[Tensor, Tensor], Tensor]  # Of each entry, from the measured centres and spreads.


class Normalizer(nn.Module):
    """A shift and a scale for each entry of (..., *shape) tensors: (raw - mean) / spread.

    Args:
        shape: The trailing axes, whose entries each have their own statistics.
        min_spread: An entry that spreads less counts as constant. It is shifted but not scaled, so a small change at
            test time stays small, and `restore` gives its constant back.
        scaling: `standard` gives zero mean and unit variance, `min_max` maps the data onto -1 to 1, and `centre`
            only subtracts the mean.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: Sequence[int], min_spread: float, scaling: str = "standard") -> None:
        super().__init__()
        require_choice("model.scaling", scaling, ("standard", "min_max", "centre"))
        self._min_spread = min_spread
        self._scaling = scaling
        self.register_buffer("mean", torch.zeros(*shape))
        self.register_buffer("spread", torch.ones(*shape))

    @property
    def scales(self) -> bool:
        """Whether `spread` is a measure of the data."""
        return self._scaling != "centre"

    @property
    def scale(self) -> Tensor:
        """What each entry is divided by: its spread, or 1 if it is constant."""
        return torch.where(self.spread < self._min_spread, 1.0, self.spread)

    def forward(self, raw: Tensor) -> Tensor:
        return (raw - self.mean) / self.scale

    def restore(self, normalized: Tensor) -> Tensor:
        """Undo `forward`."""
        return normalized * self.spread + self.mean

    def fit(self, batches: Iterable[Tensor], isotropic: bool = False, least: StdFloorFn | None = None) -> None:
        """Take the statistics of the data.

        Args:
            batches: Each is (..., *shape). A sample that holds a NaN is padding, and is left out.
            isotropic: Whether all entries share one spread, which keeps a cloud's shape.
            least: Keeps the entries that are nearly constant from being magnified.
        """
        statistics = _measure(batches, self.mean.shape)
        if self._scaling == "min_max":
            centre = (statistics.low + statistics.high) / 2
            half_range = (statistics.high - statistics.low) / 2
            spread = half_range.max() if isotropic else half_range
        else:
            centre = statistics.mean
            variance = statistics.variance.mean() if isotropic else statistics.variance
            spread = variance.sqrt()
        if least is not None:
            raised = spread.maximum(least(statistics.origin + centre, spread))
            spread = torch.where(spread < self._min_spread, spread, raised)
        if self._scaling == "centre":
            spread = spread >= self._min_spread  # 1, or 0 for a constant entry.
        self.mean.copy_((statistics.origin + centre).float())
        self.spread.copy_(spread.float())

    def adapt(self, batches: Iterable[Tensor], isotropic: bool = False, least: StdFloorFn | None = None) -> int:
        """Refit only the entries that new data would take far out of scale, and return how many those are.

        A joint that rested in the first data has a tiny spread, at which its motion could never be learnt.
        """
        refitted = deepcopy(self)
        refitted.fit(batches, isotropic, least)
        reach = torch.maximum(refitted.spread, (refitted.mean - self.mean).abs())
        is_far = reach > _OUT_OF_SCALE * self.spread.clamp(min=self._min_spread)
        if isotropic:
            is_far = is_far.any().expand_as(is_far)
        self.mean.copy_(torch.where(is_far, refitted.mean, self.mean))
        self.spread.copy_(torch.where(is_far, refitted.spread, self.spread))
        return int(is_far.sum())

    def leave_alone(self, columns: slice) -> None:
        """Let these entries of the last axis pass through unchanged."""
        self.mean[..., columns] = 0.0
        self.spread[..., columns] = 1.0


@dataclass(frozen=True)
class _Statistics:
    """Each entry's statistics in float64. `mean`, `low` and `high` are measured from `origin`, the first sample."""

    origin: Tensor
    mean: Tensor
    variance: Tensor
    low: Tensor
    high: Tensor


def _measure(batches: Iterable[Tensor], shape: Sequence[int]) -> _Statistics:
    """Measure (..., *shape) batches in one pass. Sums of offsets from one sample are exact for a constant entry."""
    origin = None
    count = 0
    total, total_of_squares, low, high = torch.zeros(4, *shape, dtype=torch.float64)
    for batch in batches:
        samples = batch.cpu().double().reshape(-1, *shape)  # MPS has no float64.
        is_padding = samples.flatten(1).isnan().any(dim=1)
        samples = samples[~is_padding]
        if len(samples) == 0:
            continue
        if origin is None:
            origin = samples[0]
        offsets = samples - origin
        count += len(samples)
        total += offsets.sum(dim=0)
        total_of_squares += offsets.square().sum(dim=0)
        low = low.minimum(offsets.amin(dim=0))
        high = high.maximum(offsets.amax(dim=0))
    assert origin is not None
    mean = total / count
    variance = (total_of_squares / count - mean.square()).clamp(min=0)
    return _Statistics(origin, mean, variance, low, high)
