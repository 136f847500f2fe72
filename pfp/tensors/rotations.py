"""Rotations as tensors, in each of the forms that a layout can declare."""

import math

import roma
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pfp.core.layouts import Part
from pfp.tensors.precision import without_autocast


def orthonormalize_6d(columns: Tensor) -> Tensor:
    """(..., 6) to the first two columns of a rotation matrix, by Gram-Schmidt."""
    first = normalize(columns[..., :3], dim=-1)
    second = columns[..., 3:] - first * (first * columns[..., 3:]).sum(dim=-1, keepdim=True)
    return torch.cat([first, normalize(second, dim=-1)], dim=-1)


def matrix_from_6d(columns: Tensor) -> Tensor:
    """(..., 6) to (..., 3, 3)."""
    first, second = orthonormalize_6d(columns).split(3, dim=-1)
    return torch.stack([first, second, torch.linalg.cross(first, second)], dim=-1)


def matrix_to_6d(matrix: Tensor) -> Tensor:
    return torch.cat([matrix[..., 0], matrix[..., 1]], dim=-1)


def compose(first: Tensor, second: Tensor) -> Tensor:
    """The product of (..., 3, 3) matrices. Autocast would round a `matmul` to half precision."""
    return (first[..., None] * second[..., None, :, :]).sum(dim=-2)


@without_autocast()
def to_matrix(values: Tensor, part: Part) -> Tensor:
    """(..., part.size) to (..., 3, 3)."""
    if part.kind == "euler":
        return roma.euler_to_rotmat(part.order, values, degrees=part.degrees)
    if part.kind == "quaternion":
        return roma.unitquat_to_rotmat(normalize(values.roll(-1, -1) if part.order == "wxyz" else values, dim=-1))
    if part.kind == "axis_angle":
        return roma.rotvec_to_rotmat(values)
    return matrix_from_6d(values).mT if part.order == "rows" else matrix_from_6d(values)


@without_autocast()
def from_matrix(matrix: Tensor, part: Part, low: Tensor, high: Tensor) -> Tensor:
    """(..., 3, 3) to (..., part.size). Of the ways to write a rotation, it is the one nearest to the range from
    (part.size,) `low` to `high`: a robot that keeps its roll near π, or a quaternion's x above 0, gets just that."""
    if part.kind == "rot6d":
        return matrix_to_6d(matrix.mT if part.order == "rows" else matrix)
    if part.kind == "euler":
        usual = roma.rotmat_to_euler(part.order, matrix, degrees=part.degrees)
        half_turn = 180.0 if part.degrees else math.pi
        first, middle, last = usual.unbind(dim=-1)
        mirrored = -middle if part.order[0] == part.order[2] else half_turn - middle
        other, centre = torch.stack([first + half_turn, mirrored, last + half_turn], dim=-1), (low + high) / 2
        usual, other = (centre + wrap_angles(angles - centre, part) for angles in (usual, other))
    elif part.kind == "quaternion":
        usual = roma.rotmat_to_unitquat(matrix)
        usual = torch.where(usual[..., 3:] < 0, -usual, usual).roll(1 if part.order == "wxyz" else 0, -1)
        other = -usual
    else:
        usual = roma.rotmat_to_rotvec(matrix)
        other = usual - 2 * math.pi * normalize(usual, dim=-1)

    def excess(values: Tensor) -> Tensor:
        return (values - torch.minimum(torch.maximum(values, low), high)).abs().sum(dim=-1, keepdim=True)

    return torch.where(excess(other) < excess(usual), other, usual)


def wrap_angles(angles: Tensor, part: Part) -> Tensor:
    """To within half a turn of zero. Angles that are there already keep every bit."""
    return angles - part.turn * torch.round(angles / part.turn)
