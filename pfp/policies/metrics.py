"""Validation metrics. Each is fed the output of `eval_forward` that has its name."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import MeanMetric, Metric


def named(name: str, metric: Any) -> Metric:
    metric.name = name
    return metric


def mean_of(name: str) -> Metric:
    return named(name, MeanMetric(nan_strategy="disable"))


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
