"""Point clouds and pictures of a MuJoCo scene. Only `Renderer` needs OpenGL.

Throughout, `model` is an `MjModel` and `data` is its `MjData`. Points are in metres in the world frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import mujoco
import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.geometry.cameras import Camera

# robosuite keeps its collision shapes in group 0. Rays meet them some twenty times faster than the visual meshes.
_COLLISION_GROUPS = (0,)
_UNDRAWN_GROUP = 5  # MuJoCo does not draw it by default.
_MAX_DEPTH = 5.0  # m
_ASSET_PREFIXES = ("flex_", "hfield_", "mat_", "mesh_", "skin_", "tex_")
_MAX_DRAWN_GEOMS = 10_000

# The look of a ray-cast picture.
_LOOSE_OBJECT_COLOR = (255, 70, 60)
_FIXTURE_COLOR = (235, 235, 240)
_BACKGROUND_GREY = 30
_AMBIENT_LIGHT = 0.25


@dataclass(frozen=True)
class _RayHits:
    """Where each pixel's ray ends, (pixel, 3), and the id of the geom that it met there, (pixel,), or -1 for none."""

    points: NDArray
    geom_ids: NDArray


def named_camera(model: Any, data: Any, name: str, size: tuple[int, int]) -> Camera:
    """Return the model's camera `name` at its present pose, for images of `size` (height, width)."""
    pose = data.camera(name)
    # MuJoCo's axes are right, up and backward. A `Camera`'s are right, down and forward.
    axes = pose.xmat.reshape(3, 3).T * [[1], [-1], [-1]]
    field_of_view_deg = float(model.camera(name).fovy[0])
    return Camera(pose.xpos.copy(), axes, field_of_view_deg, size)


def cast_points(model: Any, data: Any, camera: Camera) -> NDArray:
    """Return the (point, 3) points at which the camera's rays meet collision shapes."""
    hits = _cast_rays(model, data, camera, _COLLISION_GROUPS)
    return hits.points[hits.geom_ids >= 0]


def cast_picture(model: Any, data: Any, camera: Camera, groups: Sequence[int] = _COLLISION_GROUPS) -> NDArray[np.uint8]:
    """Draw the geoms of `groups` without OpenGL, as an (h, w, 3) image.

    A surface is the brighter the more it faces the camera. Objects with a free joint are red.
    """
    height, _ = camera.size
    hits = _cast_rays(model, data, camera, groups)

    surface = rearrange(hits.points, "(h w) xyz -> h w xyz", h=height)
    downward_slope, rightward_slope = np.gradient(surface, axis=(0, 1))
    normals = rearrange(np.cross(downward_slope, rightward_slope), "h w xyz -> (h w) xyz")
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    facing = np.abs(np.sum(normals * camera.rays(), axis=1, keepdims=True))
    brightness = _AMBIENT_LIGHT + (1 - _AMBIENT_LIGHT) * facing

    loose_bodies = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    is_loose = np.isin(model.geom_bodyid[hits.geom_ids], loose_bodies)
    colors = np.where(is_loose[:, None], _LOOSE_OBJECT_COLOR, _FIXTURE_COLOR) * brightness
    colors[hits.geom_ids < 0] = _BACKGROUND_GREY
    return rearrange(colors.astype(np.uint8), "(h w) c -> h w c", h=height)


def _cast_rays(model: Any, data: Any, camera: Camera, groups: Sequence[int]) -> _RayHits:
    """Cast one ray through each pixel at the geoms of `groups`. A ray that meets none ends at `_MAX_DEPTH`."""
    rays = camera.rays()
    group_mask = np.isin(np.arange(mujoco.mjNGROUP), groups).astype(np.uint8)
    geom_ids = np.empty(len(rays), dtype=np.int32)
    distances = np.empty(len(rays))

    # mj_multiRay misplaces the bounding spheres that it culls bodies by, and so misses the Panda's hand. It does not
    # cull a body that has no bounding volume hierarchy.
    hierarchy_addresses = model.body_bvhadr.copy()
    model.body_bvhadr[:] = -1
    try:
        mujoco.mj_multiRay(
            model,
            data,
            pnt=camera.position,
            vec=rays.ravel(),
            geomgroup=group_mask,
            flg_static=1,
            bodyexclude=-1,
            geomid=geom_ids,
            dist=distances,
            nray=len(rays),
            cutoff=_MAX_DEPTH,
        )
    finally:
        model.body_bvhadr[:] = hierarchy_addresses

    distances[geom_ids < 0] = _MAX_DEPTH
    return _RayHits(camera.position + rays * distances[:, None], geom_ids)


def _is_undrawn(asset_field: str) -> bool:
    return asset_field.endswith("pathadr") or asset_field.startswith("mesh_poly")  # The latter are for collisions.


def _uploaded_values(model: Any) -> list[Any]:
    """List what MuJoCo copies from a model into a rendering context."""
    names = [name for name in dir(model) if name.startswith(_ASSET_PREFIXES) and not _is_undrawn(name)]
    assets = [getattr(model, name) for name in names]
    planes = model.geom_size[model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)]
    return [*assets, model.geom_type, planes, model.stat.extent]


class Renderer:
    """An OpenGL renderer for one model.

    Unlike `mujoco.Renderer`, it loads its backend after MuJoCo was imported, and takes any pose and size of camera.

    Args:
        model: The scene. Its visual settings are changed.
        backend: The name of MuJoCo's module for an OpenGL backend.
        longest_side: The most pixels in the height or width of any image.
        fast: Leaves out shadows, reflections and multisampling, which are four fifths of a software renderer's work.
        hidden_groups: The groups of geoms that are not drawn.
    """

    def __init__(
        self, model: Any, backend: str, longest_side: int, fast: bool, hidden_groups: Sequence[int] = _COLLISION_GROUPS
    ) -> None:
        self._fast = fast
        self._longest_side = longest_side
        self._take(model)

        self._gl_context = import_module(f"mujoco.{backend}").GLContext(longest_side, longest_side)
        self._gl_context.make_current()
        self._render_context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._render_context)

        self._scene = mujoco.MjvScene(model, _MAX_DRAWN_GEOMS)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = not fast
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = not fast
        self._scene_options = mujoco.MjvOption()
        self._scene_options.geomgroup[list(hidden_groups)] = 0
        self._free_camera = mujoco.MjvCamera()

    def _take(self, model: Any) -> None:
        self._model = model
        model.vis.global_.offwidth = self._longest_side
        model.vis.global_.offheight = self._longest_side
        if self._fast:
            model.vis.quality.offsamples = 0
            model.vis.quality.shadowsize = 0

    def switch_to(self, model: Any) -> bool:
        """Draw another model from now on, if it has the same assets, and tell whether it has.

        Uploading those takes a software renderer most of a second, which robosuite would cost in every episode.
        """
        pairs = zip(_uploaded_values(self._model), _uploaded_values(model), strict=True)
        if not all(np.array_equal(old, new) for old, new in pairs):
            return False
        self._take(model)
        return True

    def picture(self, data: Any, camera: Camera) -> NDArray[np.uint8]:
        """Render an upright (h, w, 3) RGB image."""
        return self._render(data, camera, depth_buffer=None)

    def colored_points(self, data: Any, camera: Camera) -> NDArray:
        """Render depth and colour, and return (point, 6): each pixel's x, y, z and its RGB from 0 to 255."""
        depth_buffer = np.empty(camera.size, np.float32)
        image = self._render(data, camera, depth_buffer)

        # OpenGL's buffer is upside down, and runs from 0 at the near plane to 1 at the far one, linearly in 1 / depth.
        near = self._scene.camera[0].frustum_near
        far = self._scene.camera[0].frustum_far
        depth = near / (1 - depth_buffer[::-1].astype(np.float64) * (1 - near / far))

        points = np.hstack([camera.unproject(depth), rearrange(image, "h w c -> (h w) c")])
        return points[depth.ravel() < _MAX_DEPTH]

    def close(self) -> None:
        """Free the OpenGL context."""
        self._gl_context.make_current()  # Or another renderer's textures would be freed.
        self._render_context.free()
        self._gl_context.free()

    def _render(self, data: Any, camera: Camera, depth_buffer: NDArray | None) -> NDArray[np.uint8]:
        """Return the upright image, and fill the (h, w) `depth_buffer` if there is one."""
        self._gl_context.make_current()
        self._aim_free_camera(camera)
        self._update_scene(data, camera)

        # A free camera has no roll, so the exact pose is set on the finished scene.
        _, down, forward = camera.axes
        for eye in self._scene.camera:
            eye.pos = camera.position
            eye.forward = forward
            eye.up = -down

        height, width = camera.size
        viewport = mujoco.MjrRect(0, 0, width, height)
        image = np.empty((height, width, 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, self._render_context)
        mujoco.mjr_readPixels(image, depth_buffer, viewport, self._render_context)
        return image[::-1].copy()

    def _aim_free_camera(self, camera: Camera) -> None:
        """Give MuJoCo's free camera this position and direction, from which MuJoCo places the headlight."""
        _, _, forward = camera.axes
        self._free_camera.lookat = camera.position + forward
        self._free_camera.distance = 1.0
        self._free_camera.azimuth = np.degrees(np.arctan2(forward[1], forward[0]))
        self._free_camera.elevation = np.degrees(np.arcsin(np.clip(forward[2], -1, 1)))
        self._model.vis.global_.fovy = camera.field_of_view_deg

    def _update_scene(self, data: Any, camera: Camera) -> None:
        """List the geoms to draw."""
        model = self._model
        original_groups = model.geom_group.copy()
        if self._fast:  # Without shadows and reflections, geoms out of view change no pixel, but MuJoCo draws them.
            radii = np.where(model.geom_rbound > 0, model.geom_rbound, np.inf)  # A plane's is 0.
            model.geom_group[camera.cannot_see(data.geom_xpos, radii)] = _UNDRAWN_GROUP
        try:
            mujoco.mjv_updateScene(
                model, data, self._scene_options, None, self._free_camera, mujoco.mjtCatBit.mjCAT_ALL, self._scene
            )
        finally:
            model.geom_group[:] = original_groups
