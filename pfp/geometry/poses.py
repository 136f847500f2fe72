"""The 10-D pose: position (m), a rotation matrix's first two columns one after the other, gripper openness."""

import numpy as np
from numpy.typing import NDArray

POSE_LAYOUT = ("position", "rot6d", "gripper")


def matrix_from_6d(columns: NDArray) -> NDArray:
    """(..., 6) to the (..., 3, 3) rotation that Gram-Schmidt makes of it."""
    first = columns[..., :3] / np.linalg.norm(columns[..., :3], axis=-1, keepdims=True)
    second = columns[..., 3:] - first * np.sum(first * columns[..., 3:], axis=-1, keepdims=True)
    second = second / np.linalg.norm(second, axis=-1, keepdims=True)
    return np.stack([first, second, np.cross(first, second)], axis=-1)


def pack_pose(position: NDArray, rotation: NDArray, openness: float) -> NDArray[np.float32]:
    """Position (3,) in metres, rotation (3, 3) and openness (1: open) to (10,)."""
    return np.concatenate([position, rotation[:, 0], rotation[:, 1], [openness]]).astype(np.float32)


def unpack_pose(pose: NDArray) -> tuple[NDArray, NDArray, float]:
    """The inverse of `pack_pose`."""
    pose = pose.astype(np.float64)
    return pose[:3], matrix_from_6d(pose[3:9]), float(pose[9])
