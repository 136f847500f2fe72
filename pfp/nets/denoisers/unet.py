"""The conditional 1-D U-Net over an action chunk's steps, as described by Chi et al. (Diffusion Policy)."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count
from pfp.nets.blocks import MLP_EXPANSION
from pfp.nets.denoisers import FEATURES_TO_CARRY_NOISE
from pfp.nets.denoisers.condition_skip import condition_skip_for
from pfp.nets.denoisers.time_embedding import SinusoidalEmbedding
from pfp.nets.labels import FeatureLabels, TensorLabels, numbered


class ConditionalUNet(nn.Module):
    """A U-Net for chunks of any horizon. The time and the condition modulate each of its blocks.

    Args:
        widths: The channels at each level. Each level after the first has half as many steps.
        kernel: The steps that a convolution spans, an odd number.
        groups: The groups of each GroupNorm.
        time_size: The features of the time's embedding.
        outline_past: A chunk of more steps than this gets an `ConditionSkip`.
    """

    inherited_settings = ("outline_past",)
    setting_limits = (("kernel", 1024),)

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
        horizon, action_size = chunk_shape
        self.carries_noise = FEATURES_TO_CARRY_NOISE * action_size <= widths[0]
        self._time_size = time_size
        self.time = nn.Sequential(
            SinusoidalEmbedding(time_size),
            nn.Linear(time_size, MLP_EXPANSION * time_size),
            nn.Mish(),
            nn.Linear(MLP_EXPANSION * time_size, time_size),
        )

        make_stage = partial(_Stage, context_size=time_size + math.prod(condition_shape), kernel=kernel, groups=groups)
        upward_widths = widths[::-1]
        self.entry = make_stage(action_size, widths[0])
        self.shorten = nn.ModuleList(nn.Conv1d(width, width, 3, stride=2, padding=1) for width in widths[:-1])
        self.down = nn.ModuleList(make_stage(narrow, wide) for narrow, wide in pairwise(widths))
        self.middle = make_stage(widths[-1], widths[-1])
        self.up = nn.ModuleList(make_stage(2 * wide, narrow) for wide, narrow in pairwise(upward_widths))
        self.lengthen = nn.ModuleList(
            nn.ConvTranspose1d(width, width, 4, stride=2, padding=1) for width in upward_widths[1:]
        )
        self.exit = nn.Sequential(
            _conv_norm_mish(widths[0], widths[0], kernel, groups), nn.Conv1d(widths[0], output_size, 1)
        )
        self.outline = condition_skip_for(condition_shape, horizon, widths[0], outline_past)

    def forward(self, chunk: Tensor, time: Tensor, condition: Tensor) -> Tensor:
        """Map a noisy chunk (b, horizon, action) at a time (b,) to (b, horizon, output_size)."""
        context = torch.cat([self.time(time), condition.flatten(1)], dim=-1)
        hidden = self.entry(rearrange(chunk, "b horizon action -> b action horizon"), context)
        if self.outline is None:
            hidden = self._down_and_up(hidden, context)
        else:
            outline = rearrange(self.outline(condition), "b horizon d -> b d horizon")
            hidden = self._down_and_up(hidden + outline, context) + outline
        return rearrange(self.exit(hidden), "b d horizon -> b horizon d")

    def label_tensors(self, labels: TensorLabels, condition: FeatureLabels) -> None:
        context = numbered("time", self._time_size) + condition.flat()
        for block in self.modules():
            if isinstance(block, _FiLMBlock):
                labels.inputs(block.film[1], context)
        for layer in (self.entry.first.get_submodule("first.0"), self.entry.first.skip, self.exit[1]):
            labels.depends_on(layer, labels.actions)
        if self.outline is not None:
            self.outline.label_tensors(labels, condition)

    def _down_and_up(self, hidden: Tensor, context: Tensor) -> Tensor:
        """Pass (b, widths[0], horizon) features through the lower levels, and back to the same shape."""
        lengths = []
        skips = []
        for shorten, stage in zip(self.shorten, self.down, strict=True):
            lengths.append(hidden.shape[-1])
            hidden = stage(shorten(hidden), context)
            skips.append(hidden)
        hidden = self.middle(hidden, context)
        for stage, lengthen in zip(self.up, self.lengthen, strict=True):
            hidden = stage(torch.cat([hidden, skips.pop()], dim=1), context)
            # Halving rounded an odd length up, so doubling gives one step too many.
            hidden = lengthen(hidden)[..., : lengths.pop()]
        return hidden


class _Stage(nn.Module):
    """Two FiLM blocks, which keep the number of steps."""

    def __init__(self, in_channels: int, out_channels: int, context_size: int, kernel: int, groups: int) -> None:
        super().__init__()
        self.first = _FiLMBlock(in_channels, out_channels, context_size, kernel, groups)
        self.second = _FiLMBlock(out_channels, out_channels, context_size, kernel, groups)

    def forward(self, hidden: Tensor, context: Tensor) -> Tensor:
        return self.second(self.first(hidden, context), context)


class _FiLMBlock(nn.Module):
    """A residual block of two convolutions. Between them, the context scales and shifts each channel."""

    def __init__(self, in_channels: int, out_channels: int, context_size: int, kernel: int, groups: int) -> None:
        super().__init__()
        self.first = _conv_norm_mish(in_channels, out_channels, kernel, groups)
        self.film = nn.Sequential(nn.Mish(), nn.Linear(context_size, 2 * out_channels))
        self.second = _conv_norm_mish(out_channels, out_channels, kernel, groups)
        self.skip = nn.Identity() if in_channels == out_channels else nn.Conv1d(in_channels, out_channels, 1)

    def forward(self, hidden: Tensor, context: Tensor) -> Tensor:
        """Map (b, in_channels, step) to (b, out_channels, step), given a context (b, context_size)."""
        scale, shift = self.film(context)[..., None].chunk(2, dim=1)
        modulated = self.first(hidden) * scale + shift
        return self.second(modulated) + self.skip(hidden)


def _conv_norm_mish(in_channels: int, out_channels: int, kernel: int, groups: int) -> nn.Module:
    convolution = nn.Conv1d(in_channels, out_channels, kernel, padding=kernel // 2)
    return nn.Sequential(convolution, nn.GroupNorm(groups, out_channels), nn.Mish())
