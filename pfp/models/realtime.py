"""Real-time chunking: sampling a chunk that carries on from the actions which run while it is computed.

Any flow or diffusion model can be guided towards them (Black et al., 2025, arXiv 2506.07339). One that was trained
with `model.max_delay` is shown them instead (Black et al., 2025, arXiv 2512.05964), which costs no backward pass.
"""

import math
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor

from pfp.core.errors import PfpError, require_count
from pfp.tensors.noise import uniform

_STRONGEST_GUIDANCE = 5.0  # The paper's β.


@dataclass(frozen=True)
class ActionPrefix:
    """What is left of the last chunk, from the step at which the next one is asked for.

    Attributes:
        actions: (B, H, A), raw or normalised. Those from `overlap` on mean nothing.
        delay: (B,), how many of them will have been executed when the next chunk arrives.
        overlap: (B,), how many are left.
    """

    actions: Tensor
    delay: Tensor
    overlap: Tensor

    @classmethod
    def empty(cls, like: Tensor) -> "ActionPrefix":
        """Stand for an episode's first chunk, which has the shape (B, H, A) of `like`."""
        no_steps = like.new_zeros(like.shape[0], dtype=torch.int64)
        return cls(torch.zeros_like(like), no_steps, no_steps)

    @classmethod
    def sample(cls, target: Tensor, rng_keys: Tensor, max_delay: int) -> "ActionPrefix":
        """Take from 0 to `max_delay` leading actions of each of the (N, H, A) training targets."""
        delay = (uniform(rng_keys, "delay") * (max_delay + 1)).long()
        return cls(target, delay, delay)

    def is_before(self, counts: Tensor) -> Tensor:
        """Flag, as (B, H, 1), each chunk's first (B,) `counts` steps."""
        return self._steps() < rearrange(counts, "b -> b 1 1")

    def _steps(self) -> Tensor:
        return rearrange(torch.arange(self.actions.shape[1], device=self.actions.device), "step -> step 1")

    def weights(self) -> Tensor:
        """Say how closely each step is to be followed, as (B, H, 1): 1 during the delay, and then ever less."""
        overlap = rearrange(self.overlap, "b -> b 1 1")
        delay = rearrange(self.delay, "b -> b 1 1")
        nearness = ((overlap - self._steps()) / (overlap - delay + 1)).clamp(0, 1)
        return nearness * torch.expm1(nearness) / (math.e - 1)

    def weighted_error(self, estimate: Tensor) -> Tensor:
        """Return the weighted way from a normalised (B, H, A) chunk to these actions."""
        return self.weights() * (self.actions - estimate.detach())

    def inpaint(self, chunk: Tensor) -> Tensor:
        """Replace the steps of a (B, H, A) chunk that lie in the delay."""
        return torch.where(self.is_before(self.delay), self.actions, chunk)

    def inpaint_with_flags(self, noisy: Tensor) -> Tensor:
        """Return a denoiser's (B, H, A + 1) input. The last column flags the clean steps, as a time of their own."""
        return torch.cat([self.inpaint(noisy), self.is_before(self.delay).to(noisy.dtype)], dim=-1)

    def mask_loss(self, errors: Tensor) -> Tensor:
        """Zero the (N, H, ...) training errors of the steps that were shown."""
        return errors * ~self.is_before(self.delay)


def guidance_strength(time: float) -> float:
    """Return the factor on the correction of a velocity, at a flow time from 0 (noise) to 1."""
    if not 0 < time < 1:
        return _STRONGEST_GUIDANCE
    return min(_STRONGEST_GUIDANCE, (time**2 + (1 - time) ** 2) / (time * (1 - time)))


def denoiser_input_shape(chunk_shape: tuple[int, int], max_delay: int) -> tuple[int, int]:
    """Check `model.max_delay`, and add the column of flags that it needs."""
    horizon, action_size = chunk_shape
    require_count("model.max_delay", max_delay, minimum=0)
    if 2 * max_delay > horizon:
        raise PfpError(
            f"model.max_delay={max_delay} is more than half of n_pred_steps={horizon}. A chunk must last through its "
            "own delay and the next one's."
        )
    return horizon, action_size + (1 if max_delay else 0)
