"""Lifting a cube in robosuite, learnt from scripted demonstrations."""

import logging
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from pfp.envs.lift import CONTROL_HZ, LiftEnv
from pfp.envs.opengl import find_backend
from pfp.envs.workers import EnvFactory
from pfp.errors import require_count
from pfp.geometry.poses import POSE_LAYOUT
from pfp.storage import build_once, cache_root
from pfp.tasks.base import Expert, SimulatedTask
from pfp.tasks.collect import collect

log = logging.getLogger(__name__)

_RECIPE = 1  # Raise it when the env or the expert changes what is recorded, so that cached data is collected again.


@dataclass(frozen=True)
class LiftTask(SimulatedTask):
    """`demos` are collected on first use. `other_scene_cloud` is the control that `LiftEnv` describes."""

    demos: int = 100
    other_scene_cloud: bool = False

    name = "lift"
    control_hz = CONTROL_HZ
    max_steps = 200
    metric = "success_rate"
    obs_presets = {"pcd": ("robot_state", "pcd_xyz"), "state": ("robot_state", "cube_pose")}  # noqa: RUF012
    state_key = "robot_state"
    state_layout = action_layout = POSE_LAYOUT
    position_unit, replay_tolerance = "m", 0.003
    packages = ("robosuite", "mujoco")

    def __post_init__(self) -> None:
        require_count("task.demos", self.demos)

    def env_factory(self, videos: bool = False, cameras: bool = False) -> EnvFactory:
        backend = find_backend() if videos else None
        if videos and backend is None:
            log.warning("OpenGL is not available (see MUJOCO_GL), so videos are drawn from ray-cast depth.")
        return partial(LiftEnv, backend, self.other_scene_cloud)

    def expert(self, seed: int) -> Expert:
        from pfp.envs.lift_expert import LiftExpert

        return LiftExpert(seed)

    def own_data(self) -> Path:
        name = f"lift-{self.demos}-recipe{_RECIPE}-mujoco{version('mujoco')}.zarr"
        return build_once(cache_root() / "demos" / name, lambda path: collect(LiftTask(), self.demos, path))
