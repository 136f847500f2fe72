"""robosuite's Lift, Can and Square, learnt from scripted demonstrations."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar

from pfp.envs.opengl import find_backend
from pfp.envs.robosuite import scenes
from pfp.envs.robosuite.tabletop import CONTROL_HZ, TabletopEnv
from pfp.envs.workers import EnvFactory
from pfp.errors import PfpError, require_choice, require_count
from pfp.geometry.poses import POSE_LAYOUT
from pfp.storage import build_once, cache_root
from pfp.tasks.base import Expert, SimulatedTask
from pfp.tasks.collect import collect

log = logging.getLogger(__name__)

_RECIPE = 1  # Raise it when an env or an expert changes what is recorded, so that cached data is collected again.


@dataclass(frozen=True)
class TabletopTask(SimulatedTask):
    """`demos` are collected on first use. `TabletopEnv` describes the other settings."""

    demos: int = 100
    other_scene_cloud: bool = False
    cloud_cameras: Sequence[str] = ("front",)

    scene: ClassVar[scenes.Scene]
    expert_name: ClassVar[str]
    control_hz = CONTROL_HZ
    metric = "success_rate"
    state_key = "robot_state"
    state_layout = action_layout = POSE_LAYOUT
    position_unit, replay_tolerance = "m", 0.003
    packages = ("robosuite", "mujoco")

    def __post_init__(self) -> None:
        require_count("task.demos", self.demos)
        if isinstance(self.cloud_cameras, str) or not self.cloud_cameras:
            raise PfpError(f"task.cloud_cameras must be a list such as [front,side], but is {self.cloud_cameras!r}.")
        for camera in self.cloud_cameras:
            require_choice("One of task.cloud_cameras", camera, self.scene.depth_cameras)

    @property
    def obs_presets(self) -> Mapping[str, tuple[str, ...]]:
        return {"pcd": ("robot_state", "pcd_xyz"), "state": ("robot_state", self.scene.object_key)}

    def env_factory(self, videos: bool = False, cameras: bool = False) -> EnvFactory:
        backend = find_backend() if videos else None
        if videos and backend is None:
            log.warning("OpenGL is not available (see MUJOCO_GL), so videos are drawn from ray-cast depth.")
        return partial(TabletopEnv, self.scene, self.cloud_cameras, backend, self.other_scene_cloud)

    def expert(self, seed: int) -> Expert:
        return getattr(import_module("pfp.envs.robosuite.experts"), self.expert_name)(seed)  # SciPy loads slowly.

    def own_data(self) -> Path:
        name = f"{self.name}-{self.demos}-{'+'.join(self.cloud_cameras)}-recipe{_RECIPE}-mujoco{version('mujoco')}.zarr"
        honest = replace(self, other_scene_cloud=False)
        return build_once(cache_root() / "demos" / name, lambda path: collect(honest, self.demos, path))


class LiftTask(TabletopTask):
    name, scene, expert_name, max_steps = "lift", scenes.LIFT, "LiftExpert", 200


class CanTask(TabletopTask):
    name, scene, expert_name, max_steps = "can", scenes.CAN, "CanExpert", 400


class SquareTask(TabletopTask):
    name, scene, expert_name, max_steps = "square", scenes.SQUARE, "SquareExpert", 400
