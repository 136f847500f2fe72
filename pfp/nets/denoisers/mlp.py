"""A residual MLP over the whole action chunk: the denoiser that learns fastest on a CPU."""

import math

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import require_count
from pfp.nets.denoisers import FEATURES_TO_CARRY_NOISE
from pfp.nets.denoisers.time_embedding import SinusoidalEmbedding
from pfp.nets.labels import FeatureLabels, TensorLabels, numbered


class ResidualMLP(nn.Module):
    """An MLP that reads the chunk, the condition and the time as one vector.

    Args:
        width: The hidden features.
        blocks: The number of residual blocks.
        time_size: The features of the time's embedding.
    """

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
        horizon, action_size = chunk_shape
        chunk_size = horizon * action_size
        self.carries_noise = FEATURES_TO_CARRY_NOISE * chunk_size <= width
        self._chunk_size = chunk_size
        self._time_size = time_size
        self.time = SinusoidalEmbedding(time_size)
        self.first = nn.Linear(chunk_size + math.prod(condition_shape) + time_size, width)
        self.blocks = nn.ModuleList(_residual_branch(width) for _ in range(blocks))
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, horizon * output_size))

    def forward(self, chunk: Tensor, time: Tensor, condition: Tensor) -> Tensor:
        """Map a noisy chunk (b, horizon, action) at a time (b,) to (b, horizon, output_size)."""
        inputs = torch.cat([chunk.flatten(1), condition.flatten(1), self.time(time)], dim=-1)
        hidden = self.first(inputs)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return rearrange(self.last(hidden), "b (horizon d) -> b horizon d", horizon=chunk.shape[1])

    def label_tensors(self, labels: TensorLabels, condition: FeatureLabels) -> None:
        chunk = numbered((labels.actions, self._chunk_size), self._chunk_size)
        labels.inputs(self.first, chunk + condition.flat() + numbered("time", self._time_size))
        labels.depends_on(self.last[1], labels.actions)


def _residual_branch(width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
