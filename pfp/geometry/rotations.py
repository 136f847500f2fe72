"""Between a layout's rotations and SciPy's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.layouts import Part
from pfp.geometry.poses import matrix_from_6d

_TOLERANCE = 0.1  # On a length that should be 1, or a cosine that should be 0.


def to_rotation(values: NDArray, part: Part) -> Any:
    """(N, part.size) to a SciPy `Rotation` of N."""
    from scipy.spatial.transform import Rotation  # It loads slowly, and most commands never come here.

    values = values.astype(np.float64)
    if part.kind == "euler":
        return Rotation.from_euler(part.order, values, part.degrees)
    if part.kind == "quaternion":
        return Rotation.from_quat(values, scalar_first=part.order == "wxyz")
    if part.kind == "axis_angle":
        return Rotation.from_rotvec(values)
    rotation = Rotation.from_matrix(matrix_from_6d(values), assume_valid=True)
    return rotation.inv() if part.order == "rows" else rotation


def from_rotation(rotation: Any, part: Part) -> NDArray:
    """The inverse of `to_rotation`."""
    if part.kind == "euler":
        return rotation.as_euler(part.order, part.degrees, suppress_warnings=True)
    if part.kind == "quaternion":
        return rotation.as_quat(scalar_first=part.order == "wxyz")
    if part.kind == "axis_angle":
        return rotation.as_rotvec()
    matrix = (rotation.inv() if part.order == "rows" else rotation).as_matrix()
    return np.concatenate([matrix[..., 0], matrix[..., 1]], axis=-1)


def why_no_rotation(values: NDArray, part: Part) -> str | None:
    """What keeps (N, part.size) values from being rotations of this form, if anything."""
    if part.kind == "quaternion":
        lengths = np.linalg.norm(values, axis=1)
        worst = lengths[np.abs(lengths - 1).argmax()]
        return f"one has length {worst:.3g}, not 1" if abs(worst - 1) > _TOLERANCE else None
    if part.kind == "rot6d":
        axes = values.reshape(-1, 2, 3)
        skewed = np.abs(axes @ axes.transpose(0, 2, 1) - np.eye(2)).max() > 2 * _TOLERANCE
        return "its halves are not perpendicular unit vectors" if skewed else None
    angles = np.radians(values) if part.degrees else values
    hint = "Declare euler_deg for degrees, or other:3 for numbers in a unit of their own"
    if part.delta and part.kind == "euler":
        # A whole turn is the difference of two wrapped angles. Anything else this large cannot be wrapped safely.
        is_small = (np.abs(angles) <= np.pi) | (np.abs(np.abs(angles) - 2 * np.pi) < 0.6)
        return None if is_small.all() else f"a step turns by {np.abs(values[~is_small]).max():.4g}. {hint}"
    too_large = not part.delta and np.abs(angles).max() > 4 * np.pi
    return f"an angle is {np.abs(values).max():.4g}. {hint}" if too_large else None
