"""A residual MLP over the whole action chunk: the denoiser that learns fastest on a CPU."""

import math

import torch
from torch import Tensor, nn

from pfp.core.errors import require_count
from pfp.nets.denoisers.time_embedding import SinusoidalEmbedding


class ResidualMLP(nn.Module):
    def __init__(
        self,
        chunk_shape: tuple[int, int],
        condition_shape: tuple[int, ...],
        output_size: int,
        width: int,
        blocks: int,
        time_size: int,
    ) -> None:
        super().__init__()
        require_count("denoiser.width", width)
        require_count("denoiser.blocks", blocks)
        chunk_size = chunk_shape[0] * chunk_shape[1]
        self.carries_noise = 3 * chunk_size <= width
        self.time = SinusoidalEmbedding(time_size)
        self.first = nn.Linear(chunk_size + math.prod(condition_shape) + time_size, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(blocks)
        )
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, chunk_shape[0] * output_size))

    def forward(self, chunk: Tensor, time: Tensor, condition: Tensor) -> Tensor:
        hidden = self.first(torch.cat([chunk.flatten(1), condition.flatten(1), self.time(time)], dim=-1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(hidden).unflatten(1, (chunk.shape[1], -1))
