"""How a denoiser is told the time."""

import math

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError


class SinusoidalEmbedding(nn.Module):
    """Sines and cosines of the time, at rates from 1 down to 1/10,000."""

    rates: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        if not isinstance(size, int) or size < 4 or size % 2:
            raise PfpError(f"denoiser.time_size must be an even number of at least 4, but is {size!r}.")
        self.register_buffer("rates", torch.exp(torch.linspace(0, -math.log(10_000), size // 2)), persistent=False)

    def forward(self, time: Tensor) -> Tensor:
        """(B,) to (B, size)."""
        phases = time[:, None] * self.rates
        return torch.cat([phases.sin(), phases.cos()], dim=-1)
