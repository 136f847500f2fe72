"""Random tensors drawn from samples' keys, on the keys' device. See `pfp.core.randomness`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pfp.core.randomness import bits_to_unit, random_bits


def uniform(keys: Tensor, purpose: str, shape: Sequence[int] = ()) -> Tensor:
    """(B,) int64 keys to (B, *shape) draws in (0, 1)."""
    counters = torch.arange(math.prod(shape), device=keys.device)
    return bits_to_unit(random_bits(keys, purpose, counters)).reshape(len(keys), *shape)


def normal(keys: Tensor, purpose: str, shape: Sequence[int] = ()) -> Tensor:
    """(B,) int64 keys to (B, *shape) standard normal draws."""
    return math.sqrt(2) * torch.erfinv(2 * uniform(keys, purpose, shape) - 1)
