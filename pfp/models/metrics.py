"""Validation metrics. Each is fed the output of `eval_forward` that has its name."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import MeanMetric, Metric


def mean_over_recorded(values: Tensor, recorded: Tensor) -> Tensor:
    """(N, steps, ...) values to each sample's (N,) mean over its `recorded` (B, steps) steps; 0 if it has none.

    N is B, or a multiple where each sample stands several times in a row.
    """
    weights = recorded.repeat_interleave(len(values) // len(recorded), dim=0).float()
    return (values.flatten(2).mean(dim=2) * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)


def named(name: str, metric: Any) -> Metric:
    metric.name = name
    return metric


def mean_of(name: str) -> Metric:
    # A NaN stays one. The strategy "disable" would do that too, but drops the weights.
    return named(name, MeanMetric(nan_strategy=torch.nan))


class CodeUsage(Metric):
    """The share of all stages' codes that were chosen at least once."""

    counts: Tensor

    def __init__(self, stages: int, codes: int) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(stages, codes), dist_reduce_fx="sum")

    def update(self, codes: Tensor) -> None:
        """(B, stages)."""
        self.counts += (codes[..., None] == torch.arange(self.counts.shape[1], device=codes.device)).sum(dim=0)

    def compute(self) -> Tensor:
        return (self.counts > 0).float().mean()
