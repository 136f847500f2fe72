"""Converting between the rotation forms of a layout and SciPy's `Rotation`, and checking that numbers fit a form."""

from typing import Any

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.layouts import Layout, Part
from pfp.geometry.poses import matrix_from_6d

_LENGTH_TOLERANCE = 0.1  # On a length that should be 1.
_DOT_PRODUCT_TOLERANCE = 2 * _LENGTH_TOLERANCE  # Squaring a length about doubles its error.
_FULL_TURN_TOLERANCE = 0.6  # In radians.
_MAX_ABSOLUTE_ANGLE = 4 * np.pi
_UNIT_HINT = "Declare euler_deg for degrees, or other:3 for numbers in a unit of their own"


def to_rotation(coordinates: NDArray, part: Part) -> Any:
    """Turn (n, part.size) `coordinates` in the form that `part` declares into a SciPy `Rotation` of n rotations."""
    from scipy.spatial.transform import Rotation  # It loads slowly, and most commands never come here.

    coordinates = coordinates.astype(np.float64)
    if part.kind == "euler":
        return Rotation.from_euler(part.order, coordinates, part.degrees)
    if part.kind == "quaternion":
        return Rotation.from_quat(coordinates, scalar_first=part.order == "wxyz")
    if part.kind == "axis_angle":
        return Rotation.from_rotvec(coordinates)
    rotation = Rotation.from_matrix(matrix_from_6d(coordinates), assume_valid=True)
    return rotation.inv() if part.order == "rows" else rotation  # A rotation's rows are its inverse's columns.


def from_rotation(rotation: Any, part: Part) -> NDArray:
    """Turn a SciPy `Rotation` of n rotations into (n, part.size) coordinates in the form that `part` declares."""
    if part.kind == "euler":
        return rotation.as_euler(part.order, part.degrees, suppress_warnings=True)
    if part.kind == "quaternion":
        return rotation.as_quat(scalar_first=part.order == "wxyz")
    if part.kind == "axis_angle":
        return rotation.as_rotvec()
    if part.order == "rows":
        rotation = rotation.inv()
    two_columns = rotation.as_matrix()[..., :2]
    return rearrange(two_columns, "... xyz column -> ... (column xyz)")


def why_no_rotation(coordinates: NDArray, part: Part) -> str | None:
    """Say why (n, part.size) `coordinates` cannot be rotations of the form that `part` declares, or return None."""
    if part.kind == "quaternion":
        return _why_no_quaternions(coordinates)
    if part.kind == "rot6d":
        return _why_no_rot6d(coordinates)
    if not part.delta:
        return _why_no_absolute_angles(coordinates, part.degrees)
    if part.kind == "euler":
        return _why_no_euler_deltas(coordinates, part.degrees)
    return None


def _why_no_quaternions(quaternions: NDArray) -> str | None:
    lengths = np.linalg.norm(quaternions, axis=1)
    worst_length = lengths[np.abs(lengths - 1).argmax()]
    if abs(worst_length - 1) > _LENGTH_TOLERANCE:
        return f"one has length {worst_length:.3g}, not 1"
    return None


def _why_no_rot6d(coordinates: NDArray) -> str | None:
    halves = rearrange(coordinates, "n (half xyz) -> n half xyz", xyz=3)
    dot_products = halves @ rearrange(halves, "n half xyz -> n xyz half")
    if np.abs(dot_products - np.eye(2)).max() > _DOT_PRODUCT_TOLERANCE:
        return "its halves are not perpendicular unit vectors"
    return None


def _why_no_absolute_angles(angles: NDArray, degrees: bool) -> str | None:
    radians = np.radians(angles) if degrees else angles
    if np.abs(radians).max() > _MAX_ABSOLUTE_ANGLE:
        return f"an angle is {np.abs(angles).max():.4g}. {_UNIT_HINT}"
    return None


def _why_no_euler_deltas(deltas: NDArray, degrees: bool) -> str | None:
    radians = np.abs(np.radians(deltas) if degrees else deltas)
    # The difference of two wrapped angles may be near a full turn. Any other large step cannot be wrapped safely.
    is_near_full_turn = np.abs(radians - 2 * np.pi) < _FULL_TURN_TOLERANCE
    is_plausible = (radians <= np.pi) | is_near_full_turn
    if is_plausible.all():
        return None
    return f"a step turns by {np.abs(deltas[~is_plausible]).max():.4g}. {_UNIT_HINT}"


def written_near(vectors: NDArray, others: NDArray, layout: Layout) -> NDArray:
    """Write each rotation in (..., d) `vectors` in the way nearest to that in `others`: by whole turns, or by sign."""
    near = vectors.copy()
    for part in layout:
        values = vectors[..., part.span]
        wanted = others[..., part.span]
        if part.kind in ("angle", "euler"):
            near[..., part.span] += part.full_turn * np.round((wanted - values) / part.full_turn)
        elif part.kind in ("quaternion", "axis_angle"):
            lengths = np.maximum(np.linalg.norm(values, axis=-1, keepdims=True), 1e-12)
            other_way = -values if part.kind == "quaternion" else values * (1 - 2 * np.pi / lengths)
            distances = [np.linalg.norm(way - wanted, axis=-1, keepdims=True) for way in (other_way, values)]
            near[..., part.span] = np.where(distances[0] < distances[1], other_way, values)
    return near
