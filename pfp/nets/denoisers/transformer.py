"""A transformer decoder over the action chunk, as described by Chi et al. (Diffusion Policy)."""

import math

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.nets.denoisers.outline import outline_for
from pfp.nets.denoisers.time_embedding import SinusoidalEmbedding


class TransformerDenoiser(nn.Module):
    """A token for each action attends to the time and to the frames' tokens. If `causal`, to no later action."""

    hidden_actions: Tensor | None

    def __init__(
        self,
        chunk_shape: tuple[int, int],
        condition_shape: tuple[int, ...],
        output_size: int,
        width: int,
        layers: int,
        heads: int,
        dropout: float,
        causal: bool,
        outline_past: int | None = None,
    ) -> None:
        super().__init__()
        require_count("denoiser.width", width, minimum=4)
        require_count("denoiser.layers", layers)
        require_count("denoiser.heads", heads)
        if width % heads or width % 2 or not 0 <= dropout < 1:
            raise PfpError(
                f"denoiser.width ({width}) must be an even multiple of denoiser.heads ({heads}), "
                f"and denoiser.dropout ({dropout}) from 0 to below 1."
            )
        (horizon, action_size), (*frames, feature_size) = chunk_shape, condition_shape
        self.carries_noise = 3 * action_size <= width
        self.time, self.frames = SinusoidalEmbedding(width), nn.Linear(feature_size, width)
        self.memory_positions = nn.Parameter(0.02 * torch.randn(1 + math.prod(frames), width))
        self.memory = nn.Sequential(nn.Linear(width, 4 * width), nn.Mish(), nn.Linear(4 * width, width))
        self.actions = nn.Linear(action_size, width)
        self.action_positions = nn.Parameter(0.02 * torch.randn(horizon, width))
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(width, heads, 4 * width, dropout, "gelu", batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, output_size))
        later = torch.ones(horizon, horizon, dtype=torch.bool).triu(1)
        self.register_buffer("hidden_actions", later if causal else None, persistent=False)
        # As small as the positions, which the inputs would otherwise drown.
        for layer in (self.frames, self.actions):
            nn.init.normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.outline = outline_for(condition_shape, horizon, width, outline_past)

    def forward(self, chunk: Tensor, time: Tensor, condition: Tensor) -> Tensor:
        memory = self.memory(
            torch.cat([self.time(time)[:, None], self.frames(condition.flatten(1, -2))], dim=1) + self.memory_positions
        )
        hidden = self.actions(chunk) + self.action_positions
        if self.outline is not None:
            hidden = hidden + self.outline(condition)
        for layer in self.layers:
            hidden = layer(hidden, memory, self.hidden_actions)
        return self.last(hidden)
