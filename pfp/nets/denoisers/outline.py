"""What the condition says of each step of a long chunk."""

import math

from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import require_count

_HIDDEN_SIZE = 256


class Outline(nn.Module):
    """An MLP from the condition to features for each step.

    A U-Net or a transformer shares its weights between steps. Over a long chunk it soon learns to smooth its noisy
    input, and only slowly what each step should be when that input holds nothing.
    """

    def __init__(self, condition_shape: tuple[int, ...], horizon: int, width: int) -> None:
        super().__init__()
        self._horizon = horizon
        self.layers = nn.Sequential(
            nn.Linear(math.prod(condition_shape), _HIDDEN_SIZE), nn.Mish(), nn.Linear(_HIDDEN_SIZE, horizon * width)
        )

    def forward(self, condition: Tensor) -> Tensor:
        """(B, *condition_shape) to (B, horizon, width)."""
        return rearrange(self.layers(condition.flatten(1)), "b (h d) -> b h d", h=self._horizon)


def outline_for(condition_shape: tuple[int, ...], horizon: int, width: int, past: int | None) -> Outline | None:
    """One for a chunk of more than `past` steps."""
    if past is None:
        return None
    require_count("denoiser.outline_past", past, minimum=0)
    return Outline(condition_shape, horizon, width) if horizon > past else None
