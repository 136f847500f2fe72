"""Which noise levels a diffusion's sampling visits, and diffusers' DDIM step from each to the next."""

from collections.abc import Sequence
from typing import Any

from diffusers.schedulers.scheduling_ddim import DDIMScheduler


def leading_levels(steps: int, train_steps: int) -> list[int]:
    """Space levels upwards from the cleanest, and return them noisiest first."""
    return [index * (train_steps // steps) for index in reversed(range(steps))]


def trailing_levels(steps: int, train_steps: int) -> list[int]:
    """Space levels downwards from the noisiest, so that sampling starts where its pure noise belongs."""
    return [round(index * train_steps / steps) - 1 for index in range(steps, 0, -1)]


def respaced_sampler(noising: Any, levels: Sequence[int], **clipping: Any) -> Any:
    """Return a scheduler of only these levels of `noising`. Step through its `timesteps`, one for each level.

    diffusers' own spacing always steps by train_steps // steps, and so misses the next level unless that is whole.
    """
    sampler: Any = DDIMScheduler(len(levels), prediction_type=noising.config.prediction_type, **clipping)
    sampler.alphas_cumprod = noising.alphas_cumprod.cpu()[list(reversed(levels))]
    sampler.set_timesteps(len(levels))
    return sampler
