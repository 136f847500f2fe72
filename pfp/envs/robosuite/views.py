"""Point clouds and video frames of a MuJoCo scene. Only `OpenGLView` needs OpenGL."""

from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from pfp.geometry.cameras import Camera

# robosuite keeps its collision shapes in group 0. Rays meet them some twenty times faster than the visual meshes.
_COLLISION_GROUP = np.array([1, 0, 0, 0, 0, 0], dtype=np.uint8)
_RANGE = 5.0  # m


class RayView:
    """What a depth camera sees of the collision shapes."""

    def __init__(self, camera: Camera) -> None:
        self._size = camera.resolution
        self._origin = np.array(camera.position)
        self._rays = camera.rays()

    def _cast(self, model: Any, data: Any, mount: int | None = None) -> tuple[NDArray, NDArray]:
        """Each ray's end (N, 3) in the world frame, and the geom (N,) that it met, -1 for none."""
        origin, rays, count = self._origin, self._rays, len(self._rays)
        if mount is not None:
            axes = data.site(mount).xmat.reshape(3, 3)
            origin, rays = data.site(mount).xpos + axes @ origin, rays @ axes.T
        geoms, distances = np.empty(count, dtype=np.int32), np.empty(count)
        # mj_multiRay misplaces the bounding spheres that it culls bodies by, and so misses the Panda's hand.
        hierarchies = model.body_bvhadr.copy()
        model.body_bvhadr[:] = -1
        try:
            mujoco.mj_multiRay(
                model, data, origin, rays.ravel(), _COLLISION_GROUP, 1, -1, geoms, distances, count, _RANGE
            )
        finally:
            model.body_bvhadr[:] = hierarchies
        return origin + rays * np.where(geoms >= 0, distances, _RANGE)[:, None], geoms

    def points(self, model: Any, data: Any, mount: int | None = None) -> NDArray:
        """(N, 3) surface points, in metres in the world frame. The camera may be given in the site `mount`'s frame."""
        ends, geoms = self._cast(model, data, mount)
        return ends[geoms >= 0]

    def picture(self, model: Any, data: Any, highlighted_body: int) -> NDArray[np.uint8]:
        """(size, size, 3): the depth image shaded by its slopes, with one body in red."""
        ends, geoms = self._cast(model, data)
        normals = np.cross(*np.gradient(ends.reshape(self._size, self._size, 3), axis=(0, 1))).reshape(-1, 3)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
        brightness = 0.25 + 0.75 * np.abs(np.sum(normals * self._rays, axis=1, keepdims=True))
        highlighted = model.geom_bodyid[geoms] == highlighted_body
        colours = np.where(highlighted[:, None], [255, 70, 60], [235, 235, 240]) * brightness
        colours[geoms < 0] = 30
        return colours.astype(np.uint8).reshape(self._size, self._size, 3)


class OpenGLView:
    """Pictures of one model's visual meshes."""

    def __init__(self, camera: Camera, model: Any) -> None:
        offset = np.subtract(camera.target, camera.position)
        self._camera = mujoco.MjvCamera()
        self._camera.lookat[:] = camera.target
        self._camera.distance = np.linalg.norm(offset)
        self._camera.azimuth = np.degrees(np.arctan2(offset[1], offset[0]))
        self._camera.elevation = np.degrees(np.arcsin(offset[2] / self._camera.distance))
        model.vis.global_.fovy = camera.field_of_view_deg
        self._shown = mujoco.MjvOption()
        self._shown.geomgroup[:] = [0, 1, 0, 0, 0, 0]
        self._shown.sitegroup[:] = 0
        self._renderer = mujoco.Renderer(model, camera.resolution, camera.resolution)
        # These two are most of a frame's cost in a software renderer.
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False

    def picture(self, data: Any) -> NDArray[np.uint8]:
        """(size, size, 3) RGB."""
        self._renderer.update_scene(data, self._camera, self._shown)
        return self._renderer.render()

    def close(self) -> None:
        self._renderer.close()
