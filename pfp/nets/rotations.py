"""Rotations as tensors."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def orthonormalize_6d(columns: Tensor) -> Tensor:
    """(..., 6) to the first two columns of a rotation matrix, by Gram-Schmidt."""
    first = normalize(columns[..., :3], dim=-1)
    second = columns[..., 3:] - first * (first * columns[..., 3:]).sum(dim=-1, keepdim=True)
    return torch.cat([first, normalize(second, dim=-1)], dim=-1)
