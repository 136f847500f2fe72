"""The point cloud columns of the simulators on MuJoCo."""

from collections.abc import Collection, Sequence

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.geometry.clouds import farthest_point_sample, is_inside, resize_evenly
from pfp.sim.base import Frame, vector_spaces

CLOUD_KEY = "pcd_xyz"
CLOUD_COLOR_KEY = "pcd_color"

# The lowest x, y and z, then the highest, in metres in the world frame.
Box = tuple[float, float, float, float, float, float]


def has_cloud(keys: Collection[str]) -> bool:
    """Tell whether the cloud's points or their colours are among these columns."""
    return CLOUD_KEY in keys or CLOUD_COLOR_KEY in keys


def cloud_spaces(n_points: int, colored: bool) -> dict[str, spaces.Space]:
    """Declare the (point, 3) positions and, if `colored`, the (point, 3) uint8 colours."""
    columns = vector_spaces({CLOUD_KEY: (n_points, 3)})
    if colored:
        columns[CLOUD_COLOR_KEY] = spaces.Box(0, 255, (n_points, 3), np.uint8)
    return columns


def cloud_columns(seen_points: NDArray, workspace: Sequence[Box], n_points: int, spread: bool = False) -> Frame:
    """Crop what the cameras see to the workspace, and resample it to a fixed size.

    Args:
        seen_points: (point, 3) positions in metres, or (point, 6) with RGB from 0 to 255 after them.
        workspace: A point is kept if it lies in any of these boxes.
        n_points: The size of the returned cloud.
        spread: Take points that are far apart, and not evenly spaced pixels, so that a small object gets some.
    """
    is_in_box = [is_inside(seen_points[:, :3], box) for box in workspace]
    kept_points = seen_points[np.any(is_in_box, axis=0)]
    if len(kept_points) == 0:  # With both the arm and the object gone, the cameras still see the table.
        kept_points = seen_points
    cloud = resize_evenly(farthest_point_sample(kept_points, n_points) if spread else kept_points, n_points)

    columns: Frame = {CLOUD_KEY: cloud[:, :3].astype(np.float32)}
    if cloud.shape[1] == 6:
        columns[CLOUD_COLOR_KEY] = cloud[:, 3:].astype(np.uint8)
    return columns
