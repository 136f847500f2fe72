"""A gripper's pose as 10 numbers: its position (3), its rotation in the 6D form (6), and its openness (1).

The 6D form is the first column of the rotation matrix, followed by the second.
"""

import numpy as np
from numpy.typing import NDArray

POSE_LAYOUT = ("position", "rot6d", "gripper")


def matrix_from_6d(columns: NDArray) -> NDArray:
    """Turn (..., 6) rotations in the 6D form into (..., 3, 3) matrices, by Gram-Schmidt.

    With the halves a and b: x = a / |a|, y = (b - (x . b) x) / |b - (x . b) x|, and z = cross(x, y).
    """
    x_axis = _normalize(columns[..., :3])
    y_axis = columns[..., 3:]
    along_x = np.sum(x_axis * y_axis, axis=-1, keepdims=True)
    y_axis = _normalize(y_axis - x_axis * along_x)
    z_axis = np.cross(x_axis, y_axis)
    return np.stack([x_axis, y_axis, z_axis], axis=-1)


def _normalize(vectors: NDArray) -> NDArray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def pack_pose(position: NDArray, rotation: NDArray, openness: float) -> NDArray[np.float32]:
    """Join a (3,) position in metres, a (3, 3) rotation and an openness (1 is open) into a (10,) pose."""
    return np.concatenate([position, rotation[:, 0], rotation[:, 1], [openness]]).astype(np.float32)


def unpack_pose(pose: NDArray) -> tuple[NDArray, NDArray, float]:
    """Split a (10,) pose into its (3,) position, (3, 3) rotation and openness, in float64."""
    pose = pose.astype(np.float64)
    position = pose[:3]
    rotation = matrix_from_6d(pose[3:9])
    openness = float(pose[9])
    return position, rotation, openness
