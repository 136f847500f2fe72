"""Rotations as tensors, in each of the forms that a layout can declare.

The 6-D form (Zhou et al., 2019) is a rotation matrix's first column, followed by its second.
"""

import math

import roma
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pfp.core.layouts import Part
from pfp.tensors.precision import without_autocast


def orthonormalize_6d(rot6d: Tensor) -> Tensor:
    """Turn any (..., 6) numbers into a valid 6-D rotation, by Gram-Schmidt."""
    x_axis = normalize(rot6d[..., :3], dim=-1)
    y_axis = rot6d[..., 3:] - x_axis * (x_axis * rot6d[..., 3:]).sum(dim=-1, keepdim=True)
    return torch.cat([x_axis, normalize(y_axis, dim=-1)], dim=-1)


def matrix_from_6d(rot6d: Tensor) -> Tensor:
    """Convert (..., 6) numbers, which need not be orthonormal, to (..., 3, 3) rotation matrices."""
    x_axis, y_axis = orthonormalize_6d(rot6d).split(3, dim=-1)
    z_axis = torch.linalg.cross(x_axis, y_axis)
    return torch.stack([x_axis, y_axis, z_axis], dim=-1)


def matrix_to_6d(matrix: Tensor) -> Tensor:
    """Convert (..., 3, 3) rotation matrices to (..., 6)."""
    return torch.cat([matrix[..., 0], matrix[..., 1]], dim=-1)


def compose(left: Tensor, right: Tensor) -> Tensor:
    """Multiply (..., 3, 3) matrices. This is `left @ right`, which autocast would round to half precision."""
    return (left[..., None] * right[..., None, :, :]).sum(dim=-2)


def wrap_angles(angles: Tensor, part: Part) -> Tensor:
    """Bring angles in `part`'s unit within half a turn of zero. Those that are there already keep every bit."""
    return angles - part.full_turn * torch.round(angles / part.full_turn)


@without_autocast()
def to_matrix(rotation: Tensor, part: Part) -> Tensor:
    """Convert (..., part.size) rotations in `part`'s form to (..., 3, 3) matrices."""
    if part.kind == "euler":
        return roma.euler_to_rotmat(part.order, rotation, degrees=part.degrees)
    if part.kind == "quaternion":
        xyzw = rotation.roll(-1, dims=-1) if part.order == "wxyz" else rotation
        return roma.unitquat_to_rotmat(normalize(xyzw, dim=-1))
    if part.kind == "axis_angle":
        return roma.rotvec_to_rotmat(rotation)
    matrix = matrix_from_6d(rotation)
    return matrix.mT if part.order == "rows" else matrix


@without_autocast()
def from_matrix(matrix: Tensor, part: Part, low: Tensor, high: Tensor) -> Tensor:
    """Convert matrices to `part`'s form, written as the robot writes them.

    Euler angles, quaternions and rotation vectors can each write one rotation in two ways. The way that is nearer to
    the recorded range is chosen, so a robot that keeps its roll near π, or its quaternion's x above 0, gets just that.

    Args:
        matrix: (..., 3, 3).
        part: The form to write.
        low, high: (part.size,), the recorded range.

    Returns:
        (..., part.size).
    """
    if part.kind == "rot6d":
        return matrix_to_6d(matrix.mT if part.order == "rows" else matrix)
    if part.kind == "euler":
        usual, alternative = _both_euler_angles(matrix, part, centre=(low + high) / 2)
    elif part.kind == "quaternion":
        usual, alternative = _both_quaternions(matrix, part)
    else:
        usual, alternative = _both_rotation_vectors(matrix)
    alternative_is_nearer = _distance_outside(alternative, low, high) < _distance_outside(usual, low, high)
    return torch.where(alternative_is_nearer, alternative, usual)


def _both_euler_angles(matrix: Tensor, part: Part, centre: Tensor) -> tuple[Tensor, Tensor]:
    """Find a rotation's two sets of Euler angles, each within half a turn of `centre` (3,)."""
    usual = roma.rotmat_to_euler(part.order, matrix, degrees=part.degrees)
    first_angle, middle_angle, last_angle = usual.unbind(dim=-1)
    half_turn = part.full_turn / 2
    repeats_first_axis = part.order[0] == part.order[2]
    mirrored_middle = -middle_angle if repeats_first_axis else half_turn - middle_angle
    alternative = torch.stack([first_angle + half_turn, mirrored_middle, last_angle + half_turn], dim=-1)
    return centre + wrap_angles(usual - centre, part), centre + wrap_angles(alternative - centre, part)


def _both_quaternions(matrix: Tensor, part: Part) -> tuple[Tensor, Tensor]:
    """Find a rotation's quaternion with w ≥ 0, and its negative."""
    xyzw = roma.rotmat_to_unitquat(matrix)
    xyzw = torch.where(xyzw[..., 3:] < 0, -xyzw, xyzw)
    quaternion = xyzw.roll(1, dims=-1) if part.order == "wxyz" else xyzw
    return quaternion, -quaternion


def _both_rotation_vectors(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Find the rotation vector that turns the short way round, and the one that turns the long way."""
    short_way = roma.rotmat_to_rotvec(matrix)
    return short_way, short_way - 2 * math.pi * normalize(short_way, dim=-1)


def _distance_outside(rotation: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Measure the L1 distance from (..., size) numbers to the range from `low` to `high`, as (..., 1)."""
    clamped = torch.minimum(torch.maximum(rotation, low), high)
    return (rotation - clamped).abs().sum(dim=-1, keepdim=True)
