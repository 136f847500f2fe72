"""The conditional 1-D U-Net over time, as described by Chi et al. (Diffusion Policy)."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.nets.denoisers.outline import outline_for
from pfp.nets.denoisers.time_embedding import SinusoidalEmbedding


def _convolution(before: int, after: int, kernel: int, groups: int) -> nn.Module:
    return nn.Sequential(nn.Conv1d(before, after, kernel, padding=kernel // 2), nn.GroupNorm(groups, after), nn.Mish())


class _FiLMBlock(nn.Module):
    def __init__(self, before: int, after: int, context_size: int, kernel: int, groups: int) -> None:
        super().__init__()
        self.first = _convolution(before, after, kernel, groups)
        self.film = nn.Sequential(nn.Mish(), nn.Linear(context_size, 2 * after))
        self.second = _convolution(after, after, kernel, groups)
        self.skip = nn.Identity() if before == after else nn.Conv1d(before, after, 1)

    def forward(self, hidden: Tensor, context: Tensor) -> Tensor:
        scale, shift = self.film(context)[..., None].chunk(2, dim=1)
        return self.second(self.first(hidden) * scale + shift) + self.skip(hidden)


class _Stage(nn.Module):
    def __init__(self, before: int, after: int, *block_settings: int) -> None:
        super().__init__()
        self.first = _FiLMBlock(before, after, *block_settings)
        self.second = _FiLMBlock(after, after, *block_settings)

    def forward(self, hidden: Tensor, context: Tensor) -> Tensor:
        return self.second(self.first(hidden, context), context)


class ConditionalUNet(nn.Module):
    """Each of `widths` after the first halves the length, which may be any."""

    def __init__(
        self,
        chunk_shape: tuple[int, int],
        condition_shape: tuple[int, ...],
        output_size: int,
        widths: Sequence[int],
        kernel: int,
        groups: int,
        time_size: int,
        outline_past: int | None = None,
    ) -> None:
        super().__init__()
        require_count("denoiser.groups", groups)
        if not widths or any(width % groups for width in widths) or kernel % 2 == 0:
            raise PfpError(
                f"denoiser.widths {list(widths)} must be multiples of denoiser.groups ({groups}), "
                f"and denoiser.kernel ({kernel}) must be odd."
            )
        self.carries_noise = 3 * chunk_shape[1] <= widths[0]
        self.time = nn.Sequential(
            SinusoidalEmbedding(time_size),
            nn.Linear(time_size, 4 * time_size),
            nn.Mish(),
            nn.Linear(4 * time_size, time_size),
        )
        block = (time_size + math.prod(condition_shape), kernel, groups)
        self.entry = _Stage(chunk_shape[1], widths[0], *block)
        self.shorten = nn.ModuleList(nn.Conv1d(width, width, 3, stride=2, padding=1) for width in widths[:-1])
        self.down = nn.ModuleList(_Stage(narrow, wide, *block) for narrow, wide in pairwise(widths))
        self.middle = _Stage(widths[-1], widths[-1], *block)
        self.up = nn.ModuleList(_Stage(2 * wide, narrow, *block) for wide, narrow in pairwise(widths[::-1]))
        self.lengthen = nn.ModuleList(nn.ConvTranspose1d(width, width, 4, 2, 1) for width in widths[-2::-1])
        self.exit = nn.Sequential(
            _convolution(widths[0], widths[0], kernel, groups), nn.Conv1d(widths[0], output_size, 1)
        )
        self.outline = outline_for(condition_shape, chunk_shape[0], widths[0], outline_past)

    def forward(self, chunk: Tensor, time: Tensor, condition: Tensor) -> Tensor:
        context = torch.cat([self.time(time), condition.flatten(1)], dim=-1)
        hidden = self.entry(rearrange(chunk, "b h a -> b a h"), context)
        outline = None if self.outline is None else rearrange(self.outline(condition), "b h d -> b d h")
        if outline is not None:
            hidden = hidden + outline
        skips = []
        for shorten, stage in zip(self.shorten, self.down, strict=True):
            length = hidden.shape[-1]
            hidden = stage(shorten(hidden), context)
            skips.append((hidden, length))
        hidden = self.middle(hidden, context)
        for stage, lengthen, (skip, length) in zip(self.up, self.lengthen, reversed(skips), strict=True):
            # Halving rounded an odd length up, so doubling gives one step too many.
            hidden = lengthen(stage(torch.cat([hidden, skip], dim=1), context))[..., :length]
        if outline is not None:
            hidden = hidden + outline
        return rearrange(self.exit(hidden), "b a h -> b h a")
