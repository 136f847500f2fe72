"""A pinhole camera as a bundle of rays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from einops import rearrange
from numpy.typing import ArrayLike, NDArray

_UP = (0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Camera:
    """A pinhole camera with square pixels. Lengths are in metres.

    Attributes:
        position: (3,), its optical centre.
        axes: (3, 3), its right, down and forward directions as rows.
        field_of_view_deg: The vertical field of view, in degrees.
        size: The image's height and width, in pixels.
    """

    position: NDArray
    axes: NDArray
    field_of_view_deg: float
    size: tuple[int, int]

    @classmethod
    def looking_at(cls, position: ArrayLike, target: ArrayLike, field_of_view_deg: float, resolution: int) -> "Camera":
        """Aim a camera from (3,) `position` at (3,) `target`. Its image is square, and upright if z points up."""
        forward = np.subtract(target, position, dtype=np.float64)
        forward /= np.linalg.norm(forward)
        right = np.cross(forward, _UP)
        right /= np.linalg.norm(right)
        down = np.cross(forward, right)
        axes = np.stack([right, down, forward])
        return cls(np.array(position, dtype=np.float64), axes, field_of_view_deg, (resolution, resolution))

    def mounted_on(self, position: NDArray, rotation: NDArray) -> "Camera":
        """Move this camera from a body's frame into the world's, given the body's (3,) position and (3, 3) rotation."""
        return replace(self, position=position + rotation @ self.position, axes=self.axes @ rotation.T)

    def rays(self) -> NDArray[np.float64]:
        """Return (h * w, 3) unit directions through the pixel centres, row by row from the top left."""
        directions = self._pixels_at_unit_depth()
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)

    def unproject(self, depth: NDArray) -> NDArray[np.float64]:
        """Turn an (h, w) image of distances along the forward axis into (h * w, 3) points."""
        return self.position + self._pixels_at_unit_depth() * rearrange(depth, "h w -> (h w) 1")

    def cannot_see(self, centres: NDArray, radii: NDArray) -> NDArray[np.bool_]:
        """Tell which spheres lie wholly beyond an edge of the view.

        Args:
            centres: (sphere, 3).
            radii: (sphere,).

        Returns:
            (sphere,), true for those that the camera cannot see.
        """
        height, width = self.size
        in_camera_frame = (centres - self.position) @ self.axes.T
        off_axis = np.abs(in_camera_frame[:, :2])
        depth = in_camera_frame[:, 2:]

        # The view's edges are the planes |x| = slope_x * z and |y| = slope_y * z.
        slopes = self._half_height_at_unit_depth() * np.array([width / height, 1])
        distance_beyond_edges = (off_axis - slopes * depth) / np.hypot(1, slopes)
        return distance_beyond_edges.max(axis=1) > radii

    def _half_height_at_unit_depth(self) -> float:
        return np.tan(np.radians(self.field_of_view_deg) / 2)

    def _pixels_at_unit_depth(self) -> NDArray[np.float64]:
        """Return the (h * w, 3) offsets from the camera to its pixel centres, on the plane one metre ahead."""
        right, down, forward = self.axes
        height, width = self.size
        half_height = self._half_height_at_unit_depth()
        half_width = half_height * (width / height)
        downwards = rearrange(_pixel_centres(height) * half_height, "h -> h 1 1")
        rightwards = rearrange(_pixel_centres(width) * half_width, "w -> 1 w 1")
        return rearrange(forward + downwards * down + rightwards * right, "h w xyz -> (h w) xyz")


def unproject(depths: NDArray, intrinsics: Sequence[float], pose: Sequence[float] | None = None) -> NDArray[np.float32]:
    """Turn (b, h, w) distances along the optical axis into (b, h * w, 3) points.

    Args:
        intrinsics: fx, fy, cx and cy in pixels, as OpenCV has them: x runs right, y down and z forward.
        pose: The first three rows of the matrix from the camera's frame to the world's. None stays in the camera's.
    """
    fx, fy, cx, cy = intrinsics
    rows, columns = np.indices(depths.shape[1:])
    rays = np.stack([(columns - cx) / fx, (rows - cy) / fy, np.ones(rows.shape)], axis=-1)
    to_world = np.eye(3, 4) if pose is None else np.reshape(pose, (3, 4))
    points = depths[..., None] * (rays @ to_world[:, :3].T).astype(np.float32) + to_world[:, 3].astype(np.float32)
    return rearrange(points, "b h w xyz -> b (h w) xyz")


def _pixel_centres(count: int) -> NDArray[np.float64]:
    """Return the centres of `count` pixels that together span -1 to 1."""
    return (np.arange(count) + 0.5) / count * 2 - 1
