"""A pinhole camera as a bundle of rays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Camera:
    """An upright camera with a square image. Points are in metres in the world frame, whose z axis points up."""

    position: tuple[float, float, float]
    target: tuple[float, float, float]
    field_of_view_deg: float
    resolution: int

    def rays(self) -> NDArray[np.float64]:
        """(resolution², 3) unit directions through the pixel centres, row by row from the top left."""
        forward = np.subtract(self.target, self.position, dtype=np.float64)
        forward /= np.linalg.norm(forward)
        right = np.cross(forward, [0.0, 0.0, 1.0])
        right /= np.linalg.norm(right)
        down = np.cross(forward, right)
        centres = (np.arange(self.resolution) + 0.5) / self.resolution * 2 - 1
        offsets = centres * np.tan(np.radians(self.field_of_view_deg) / 2)
        directions = (forward + offsets[:, None, None] * down + offsets[None, :, None] * right).reshape(-1, 3)
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)
