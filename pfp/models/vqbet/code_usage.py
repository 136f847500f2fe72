"""A validation metric that shows codebook collapse."""

import torch
from torch import Tensor
from torchmetrics import Metric


class CodeUsage(Metric):
    """The share of all stages' codes that were chosen at least once."""

    counts: Tensor

    def __init__(self, stages: int, codes: int) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(stages, codes), dist_reduce_fx="sum")

    def update(self, codes: Tensor) -> None:
        """Count the chosen (B, stages) codes."""
        every_code = torch.arange(self.counts.shape[1], device=codes.device)
        self.counts += (codes[..., None] == every_code).sum(dim=0)

    def compute(self) -> Tensor:
        return (self.counts > 0).float().mean()
