"""What the simulators on robosuite share: seeding, cameras and videos."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.geometry.cameras import Camera
from pfp.geometry.clouds import is_inside, resize_evenly
from pfp.geometry.poses import pack_pose
from pfp.sim.base import Frame, Simulator, image_spaces, vector_spaces
from pfp.sim.robosuite.startup import global_numpy_seed, import_robosuite

FINGER_GAP = 0.08  # m, of a fully open Panda
IMAGE_SUFFIX = "_image"
_VIDEO_SIZE = 320


@dataclass(frozen=True)
class Rendering:
    """`images` are the (height, width) of each column `<camera>_image`. With no `backend`, videos come from rays."""

    backend: str | None = None
    fast: bool = True
    images: Mapping[str, tuple[int, int]] = field(default_factory=dict)


class RobosuiteEnv(Simulator):
    """A subclass supplies `_make`, `_video_camera`, `reset` and `step`."""

    def __init__(self, observed: Mapping[str, spaces.Space], rendering: Rendering) -> None:
        self.observation_space = spaces.Dict({**observed, **image_spaces(rendering.images)})
        self._rendering = rendering
        self._env: Any = None
        self._painter: Any = None

    def _make(self, robosuite: Any) -> Any:
        raise NotImplementedError

    def _video_camera(self, size: int) -> Camera:
        raise NotImplementedError

    def _build_once(self) -> None:
        if self._env is None:
            robosuite = import_robosuite()
            from pfp.sim import views

            with global_numpy_seed(0):
                self._views, self._env = views, self._make(robosuite)
            self._model: Any = None

    def _adopt_model(self) -> None:
        """After a reset, in which robosuite may have built a new model."""
        if self._env.sim.model._model is not self._model:
            self._close_painter()
        self._model, self._data = self._env.sim.model._model, self._env.sim.data._data

    def _paint(self) -> Any:
        if self._painter is None:
            largest = max([_VIDEO_SIZE, *(side for size in self._rendering.images.values() for side in size)])
            self._painter = self._views.Painter(
                self._model, str(self._rendering.backend), largest, self._rendering.fast
            )
        return self._painter

    def _named_camera(self, name: str, size: tuple[int, int]) -> Camera:
        if name not in (known := self._env.sim.model.camera_names):
            raise ValueError(f"robosuite's scene has no camera {name!r}, only {', '.join(known)}")
        return self._views.named_camera(self._model, self._data, name, size)

    def _images(self) -> Frame:
        return {
            key: self._paint().picture(self._data, self._named_camera(key.removesuffix(IMAGE_SUFFIX), size))
            for key, size in self._rendering.images.items()
            if self.wants(key)
        }

    def _poses(self, object_key: str, object_body: int) -> Frame:
        """What the scripted experts read: `robot_state` (10,), and the object's pose (9,)."""
        robot, item = self._env.robots[0], self._data.body(object_body)
        gripper = self._data.site(robot.eef_site_id["right"])
        gap = sum(abs(self._data.joint(name).qpos[0]) for name in robot.gripper["right"].joints)
        return {
            "robot_state": pack_pose(gripper.xpos, gripper.xmat.reshape(3, 3), gap / FINGER_GAP),
            object_key: pack_pose(item.xpos, item.xmat.reshape(3, 3), 0)[:9],
        }

    def render(self) -> Any:
        if self._rendering.backend is None:
            return self._views.cast_picture(self._model, self._data, self._video_camera(_VIDEO_SIZE))
        return self._paint().picture(self._data, self._video_camera(_VIDEO_SIZE))

    def close(self) -> None:
        self._close_painter()
        if self._env is not None:
            self._env.close()
            self._env = None

    def _close_painter(self) -> None:
        if self._painter is not None:
            self._painter.close()
            self._painter = None


def cloud_spaces(points: int, colored: bool) -> dict[str, spaces.Space]:
    colors = {"pcd_color": spaces.Box(0, 255, (points, 3), np.uint8)} if colored else {}
    return {**vector_spaces({"pcd_xyz": (points, 3)}), **colors}


def cloud_columns(seen: NDArray, workspace: tuple[tuple[float, ...], ...], points: int) -> Frame:
    """`points` of the (N, 3 or 6) `seen` ones that lie in any box of `workspace`."""
    inside = seen[np.any([is_inside(seen[:, :3], box) for box in workspace], axis=0)]
    # With both the arm and the object gone from the workspace, the cameras still see the table.
    cloud = resize_evenly(inside if len(inside) else seen, points)
    colors = {"pcd_color": cloud[:, 3:].astype(np.uint8)} if cloud.shape[1] == 6 else {}
    return {"pcd_xyz": cloud[:, :3].astype(np.float32), **colors}
