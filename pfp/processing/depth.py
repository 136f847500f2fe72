"""From raw depth images to what an encoder reads: a scaled depth, and where there is one."""

import torch
from einops import rearrange
from torch import Tensor

from pfp.core.spec import Observation
from pfp.data.kinds.depth import is_valid, kept_pixels

_MOST_SPREADS = 5  # A stray reading of a far wall or a window counts as no farther.


def readings_of(frames: Tensor) -> Tensor:
    """Return the (n, 1) depths of the pixels that have one."""
    return frames[is_valid(frames)][:, None]


class DepthPipeline(torch.nn.Module):
    """The shrinking and masking of one depth column. `shape` is (2, h, w) of one processed frame."""

    rows: Tensor
    columns: Tensor

    def __init__(self, observation: Observation) -> None:
        super().__init__()
        self.shape = (2, *observation.batch_shape[:2])
        for name, side, kept in zip(("rows", "columns"), observation.shape, self.shape[1:], strict=False):
            self.register_buffer(name, torch.tensor(kept_pixels(side, kept)), persistent=False)

    def forward(self, frames: Tensor, normalizer: torch.nn.Module) -> Tensor:
        """Turn (b, t, h, w, 1) depths in the recording's unit, of the recorded size or shrunk, into (b, t, 2, h, w).

        The first channel is the normalised depth, and 0 without a reading. The second is 1 where there is one.
        """
        if tuple(frames.shape[2:4]) != self.shape[1:]:
            frames = frames.index_select(2, self.rows).index_select(3, self.columns)
        has_reading = is_valid(frames)
        scaled = torch.where(has_reading, normalizer(frames).clamp(-_MOST_SPREADS, _MOST_SPREADS), 0.0)
        return rearrange(torch.cat([scaled, has_reading.to(scaled.dtype)], dim=-1), "b t h w c -> b t c h w")
