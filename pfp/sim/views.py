"""Point clouds and pictures of a MuJoCo scene. Only `Painter` needs OpenGL."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from pfp.geometry.cameras import Camera

# robosuite keeps its collision shapes in group 0. Rays meet them some twenty times faster than the visual meshes.
_COLLISION_GROUPS = (0,)
_UNSHOWN_GROUP = 5
_RANGE = 5.0  # m


def _cast(model: Any, data: Any, camera: Camera, groups: Sequence[int] = _COLLISION_GROUPS) -> tuple[NDArray, NDArray]:
    """Each ray's end (N, 3) in the world frame, and the geom (N,) that it met, -1 for none."""
    rays, is_met = camera.rays(), np.isin(np.arange(6), groups).astype(np.uint8)
    geoms, distances = np.empty(len(rays), dtype=np.int32), np.empty(len(rays))
    # mj_multiRay misplaces the bounding spheres that it culls bodies by, and so misses the Panda's hand.
    hierarchies = model.body_bvhadr.copy()
    model.body_bvhadr[:] = -1
    try:
        mujoco.mj_multiRay(
            model, data, camera.position, rays.ravel(), is_met, 1, -1, geoms, distances, len(rays), _RANGE
        )
    finally:
        model.body_bvhadr[:] = hierarchies
    return camera.position + rays * np.where(geoms >= 0, distances, _RANGE)[:, None], geoms


def cast_points(model: Any, data: Any, camera: Camera) -> NDArray:
    """(N, 3) points on the collision shapes, in metres in the world frame."""
    ends, geoms = _cast(model, data, camera)
    return ends[geoms >= 0]


def cast_picture(model: Any, data: Any, camera: Camera, groups: Sequence[int] = _COLLISION_GROUPS) -> NDArray[np.uint8]:
    """(height, width, 3): the depth image shaded by its slopes, with loose objects in red."""
    ends, geoms = _cast(model, data, camera, groups)
    normals = np.cross(*np.gradient(ends.reshape(*camera.size, 3), axis=(0, 1))).reshape(-1, 3)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    brightness = 0.25 + 0.75 * np.abs(np.sum(normals * camera.rays(), axis=1, keepdims=True))
    is_loose = np.isin(model.geom_bodyid[geoms], model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE])
    colours = np.where(is_loose[:, None], [255, 70, 60], [235, 235, 240]) * brightness
    colours[geoms < 0] = 30
    return colours.astype(np.uint8).reshape(*camera.size, 3)


def named_camera(model: Any, data: Any, name: str, size: tuple[int, int]) -> Camera:
    """Where one of the model's own cameras is now."""
    axes = data.camera(name).xmat.reshape(3, 3).T * [[1], [-1], [-1]]  # MuJoCo's look along -z, with y up.
    return Camera(data.camera(name).xpos.copy(), axes, float(model.camera(name).fovy[0]), size)


class Painter:
    """Renders one model, without its `hidden` groups of geoms, in images of up to `largest` pixels a side.

    `fast` leaves out shadows, reflections and multisampling, which are four fifths of a software renderer's work.
    """

    def __init__(
        self, model: Any, backend: str, largest: int, fast: bool, hidden: Sequence[int] = _COLLISION_GROUPS
    ) -> None:
        self._model, self._fast = model, fast
        model.vis.global_.offwidth = model.vis.global_.offheight = largest
        if fast:
            model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        self._gl = import_module(f"mujoco.{backend}").GLContext(largest, largest)
        self._gl.make_current()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene, self._shown, self._view = mujoco.MjvScene(model, 10_000), mujoco.MjvOption(), mujoco.MjvCamera()
        self._shown.geomgroup[list(hidden)] = 0
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self._scene.flags[flag] = not fast

    def picture(self, data: Any, camera: Camera) -> NDArray[np.uint8]:
        """(height, width, 3) RGB, upright."""
        return self._paint(data, camera, None)

    def colored_points(self, data: Any, camera: Camera) -> NDArray:
        """(N, 6): the depth image's points in metres in the world frame, and their colours from 0 to 255."""
        buffer = np.empty(camera.size, np.float32)
        colors = self._paint(data, camera, buffer)
        near, far = self._scene.camera[0].frustum_near, self._scene.camera[0].frustum_far
        depth = near / (1 - buffer[::-1].astype(np.float64) * (1 - near / far))
        return np.hstack([camera.unproject(depth), colors.reshape(-1, 3)])[depth.ravel() < _RANGE]

    def _paint(self, data: Any, camera: Camera, depth: NDArray | None) -> NDArray[np.uint8]:
        self._gl.make_current()
        # A free camera of the right place and direction aims the headlight; the roll is set afterwards.
        _, down, forward = camera.axes
        self._view.lookat, self._view.distance = camera.position + forward, 1.0
        self._view.azimuth = np.degrees(np.arctan2(forward[1], forward[0]))
        self._view.elevation = np.degrees(np.arcsin(np.clip(forward[2], -1, 1)))
        self._model.vis.global_.fovy = camera.field_of_view_deg
        groups = self._model.geom_group.copy()
        if self._fast:  # Without shadows and reflections, geoms out of view change no pixel, but MuJoCo draws them.
            radii = np.where(self._model.geom_rbound > 0, self._model.geom_rbound, np.inf)  # A plane's is 0.
            self._model.geom_group[camera.misses(data.geom_xpos, radii)] = _UNSHOWN_GROUP
        try:
            mujoco.mjv_updateScene(
                self._model, data, self._shown, None, self._view, mujoco.mjtCatBit.mjCAT_ALL, self._scene
            )
        finally:
            self._model.geom_group[:] = groups
        for eye in self._scene.camera:
            eye.pos, eye.forward, eye.up = camera.position, forward, -down
        viewport, colors = mujoco.MjrRect(0, 0, *camera.size[::-1]), np.empty((*camera.size, 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(colors, depth, viewport, self._context)
        return colors[::-1].copy()

    def close(self) -> None:
        self._gl.make_current()  # Or another painter's textures would be freed.
        self._context.free()
        self._gl.free()
