"""BatchNorm whose batch is that of all ranks, so that a run learns the same on any number of them."""

import torch
from torch import Tensor, distributed, nn

from pfp.tensors.ranks import sum_over_ranks


class BatchNorm(nn.BatchNorm1d):
    """For (row, width) inputs. Torch's SyncBatchNorm runs only on GPUs.

    Attributes:
        joins_ranks: The trainer sets it where every rank makes the same calls, with as many rows.
    """

    joins_ranks = False

    def forward(self, rows: Tensor) -> Tensor:
        if not (self.training and self.joins_ranks):
            return super().forward(rows)
        count = len(rows) * distributed.get_world_size()
        # Neither sum keeps a float32 copy of the rows for the backward pass.
        sums = [rows.sum(dim=0, dtype=torch.float32), torch.linalg.vector_norm(rows, dim=0, dtype=torch.float32) ** 2]
        mean, mean_square = sum_over_ranks(torch.stack(sums)) / count
        variance = (mean_square - mean.square()).clamp(min=0)
        self._track(mean, variance * count / (count - 1))
        scale = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias - mean * scale, rows, scale).to(rows.dtype)

    @torch.no_grad()
    def _track(self, mean: Tensor, unbiased_variance: Tensor) -> None:
        for name, value in {"running_mean": mean, "running_var": unbiased_variance}.items():
            self.get_buffer(name).lerp_(value, self.momentum or 0.0)
        self.get_buffer("num_batches_tracked").add_(1)
