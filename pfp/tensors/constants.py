"""Python numbers as a tensor, inside a training step."""

from collections.abc import Iterable

import torch
from torch import Tensor


def constant(values: Iterable[float], like: Tensor) -> Tensor:
    """Return a few numbers as an (n,) tensor of the type and on the device of `like`.

    `like.new_tensor` would copy them from the host, which waits for the GPU and cannot be part of a CUDA graph.
    """
    return torch.stack([like.new_full((), value) for value in values])
