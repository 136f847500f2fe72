"""Random tensors that follow from the samples' `rng_keys`, with no generator state. See `pfp.core.randomness`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pfp.core.randomness import bits_to_unit, random_bits


def uniform(rng_keys: Tensor, purpose: str, shape: Sequence[int] = ()) -> Tensor:
    """Draw uniformly from (0, 1).

    Args:
        rng_keys: int64 (b,), one for each sample.
        purpose: What the draws are for. Different purposes give independent draws from the same keys.
        shape: The shape of one sample's draws.

    Returns:
        (b, *shape), on the device of `rng_keys`.
    """
    counters = torch.arange(math.prod(shape), device=rng_keys.device)
    draws = bits_to_unit(random_bits(rng_keys, purpose, counters))
    return draws.reshape(len(rng_keys), *shape)


def normal(rng_keys: Tensor, purpose: str, shape: Sequence[int] = ()) -> Tensor:
    """Draw (b, *shape) standard normal numbers, as √2 erfinv(2u - 1) of the `uniform` draws u."""
    return math.sqrt(2) * torch.erfinv(2 * uniform(rng_keys, purpose, shape) - 1)
