"""Random tensors that follow from the samples' `rng_keys`, with no generator state. See `pfp.core.randomness`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pfp.core.randomness import bits_to_unit, random_bits


def bits(rng_keys: Tensor, purpose: str, count: int) -> Tensor:
    """Draw (b, count) random int64 for (b,) `rng_keys`. Each may serve as a key itself."""
    counters = torch.arange(count, device=rng_keys.device)
    if torch.compiler.is_compiling():
        # Inductor would fold the hash's 64-bit product into its 32-bit index. A zero that is read from data stops it.
        counters = counters + (rng_keys[:1] & ~rng_keys[:1])
    return random_bits(rng_keys, purpose, counters)


def uniform(rng_keys: Tensor, purpose: str, shape: Sequence[int] = ()) -> Tensor:
    """Draw uniformly from (0, 1).

    Args:
        rng_keys: int64 (b,), one for each sample.
        purpose: What the draws are for. Different purposes give independent draws from the same keys.
        shape: The shape of one sample's draws.

    Returns:
        (b, *shape), on the device of `rng_keys`.
    """
    draws = bits_to_unit(bits(rng_keys, purpose, math.prod(shape)))
    return draws.reshape(len(rng_keys), *shape)


def normal(rng_keys: Tensor, purpose: str, shape: Sequence[int] = ()) -> Tensor:
    """Draw (b, *shape) standard normal numbers, as √2 erfinv(2u - 1) of the `uniform` draws u."""
    return math.sqrt(2) * torch.erfinv(2 * uniform(rng_keys, purpose, shape) - 1)
