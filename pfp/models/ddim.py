"""Timestep spacing for diffusion sampling, and diffusers' DDIM step between those timesteps."""

from collections.abc import Sequence
from typing import Any

from diffusers.schedulers.scheduling_ddim import DDIMScheduler


def leading_timesteps(steps: int, train_steps: int) -> list[int]:
    """Space timesteps upwards from 0, and return them in descending order."""
    return [index * (train_steps // steps) for index in reversed(range(steps))]


def trailing_timesteps(steps: int, train_steps: int) -> list[int]:
    """Space timesteps downwards from the last, so that sampling starts where its pure noise belongs."""
    return [round(index * train_steps / steps) - 1 for index in range(steps, 0, -1)]


def respaced_sampler(noise_scheduler: Any, timesteps: Sequence[int], **clipping: Any) -> Any:
    """Return a DDIM scheduler of only these `timesteps`. Its own `timesteps` are their indices, from the last to 0.

    diffusers' spacing always steps by train_steps // steps, and so misses the next timestep unless that is whole.
    """
    sampler: Any = DDIMScheduler(len(timesteps), prediction_type=noise_scheduler.config.prediction_type, **clipping)
    sampler.alphas_cumprod = noise_scheduler.alphas_cumprod.cpu()[list(reversed(timesteps))]
    sampler.set_timesteps(len(timesteps))
    return sampler
