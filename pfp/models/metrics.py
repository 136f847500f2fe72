"""Means that leave out padding, and validation metrics. A metric is fed the `eval_forward` output of its name."""

from typing import Any

import torch
from einops import rearrange, repeat
from torch import Tensor
from torchmetrics import MeanMetric, Metric


def mean_over_recorded(values: Tensor, recorded: Tensor) -> Tensor:
    """Average each sample's values over the steps that were recorded, and not over the padding past an episode's end.

    Args:
        values: (N, steps, ...). N is B, or a multiple of it where each sample is drawn several times in a row.
        recorded: (B, steps) flags.

    Returns:
        (N,), which is 0 for a sample with no recorded step.
    """
    weights = repeat(recorded, "b step -> (b draw) step", draw=len(values) // len(recorded)).float()
    values = values if values.is_floating_point() else values.float()  # A declared column may hold flags or counts.
    step_means = rearrange(values, "n step ... -> n step (...)").mean(dim=2)
    return (step_means * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)


def named(name: str, metric: Any) -> Metric:
    metric.name = name
    return metric


def mean_of(name: str) -> Metric:
    # A NaN stays one. The strategy "disable" would do that too, but drops the weights.
    return named(name, MeanMetric(nan_strategy=torch.nan))
