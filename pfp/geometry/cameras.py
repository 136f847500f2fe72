"""A pinhole camera as a bundle of rays."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Camera:
    """`axes` (3, 3) are its right, down and forward directions as rows, and `size` is its height and width in pixels.
    Points are in metres, and the field of view is the vertical one."""

    position: NDArray
    axes: NDArray
    field_of_view_deg: float
    size: tuple[int, int]

    @classmethod
    def looking_at(cls, position: ArrayLike, target: ArrayLike, field_of_view_deg: float, resolution: int) -> "Camera":
        """With a square image, upright in a frame whose z axis points up."""
        forward = np.subtract(target, position, dtype=np.float64)
        forward /= np.linalg.norm(forward)
        right = np.cross(forward, [0.0, 0.0, 1.0])
        right /= np.linalg.norm(right)
        axes = np.stack([right, np.cross(forward, right), forward])
        return cls(np.array(position, dtype=np.float64), axes, field_of_view_deg, (resolution, resolution))

    def mounted_on(self, position: NDArray, rotation: NDArray) -> "Camera":
        """This camera, given in the frame of a body at (3,) `position` and (3, 3) `rotation`, in the world's frame."""
        return replace(self, position=position + rotation @ self.position, axes=self.axes @ rotation.T)

    def rays(self) -> NDArray[np.float64]:
        """(pixels, 3) unit directions through the pixel centres, row by row from the top left."""
        directions = self._at_unit_depth()
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)

    def unproject(self, depth: NDArray) -> NDArray[np.float64]:
        """A (height, width) image of distances along the forward axis to (pixels, 3) points."""
        return self.position + self._at_unit_depth() * depth.reshape(-1, 1)

    def misses(self, centres: NDArray, radii: NDArray) -> NDArray[np.bool_]:
        """(N,): which spheres, of (N, 3) `centres` and (N,) `radii`, lie wholly beyond an edge of the view."""
        local, (height, width) = (centres - self.position) @ self.axes.T, self.size
        tangents = np.tan(np.radians(self.field_of_view_deg) / 2) * np.array([width / height, 1])
        beyond = (np.abs(local[:, :2]) - tangents * local[:, 2:]) / np.hypot(1, tangents)
        return beyond.max(axis=1) > radii

    def _at_unit_depth(self) -> NDArray[np.float64]:
        (right, down, forward), tangent = self.axes, np.tan(np.radians(self.field_of_view_deg) / 2)
        rows, columns = (
            ((np.arange(side) + 0.5) / side * 2 - 1) * (tangent * (side / self.size[0])) for side in self.size
        )
        return (forward + rows[:, None, None] * down + columns[None, :, None] * right).reshape(-1, 3)
