"""The embedding that tells a denoiser the time."""

import math

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError

_SLOWEST_TIMESCALE = 10_000


class SinusoidalEmbedding(nn.Module):
    """Sines and then cosines of the time, at `size / 2` frequencies from 1 down to 1 / 10,000."""

    rates: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        if not isinstance(size, int) or size < 4 or size % 2:
            raise PfpError(f"denoiser.time_size must be an even number of at least 4, but is {size!r}.")
        log_rates = torch.linspace(0, -math.log(_SLOWEST_TIMESCALE), size // 2)
        self.register_buffer("rates", log_rates.exp(), persistent=False)

    def forward(self, time: Tensor) -> Tensor:
        """Embed (b,) times as (b, size)."""
        phases = time[:, None] * self.rates
        return torch.cat([phases.sin(), phases.cos()], dim=-1)
