"""robosuite's Lift, Can and Square, learnt from scripted demonstrations."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from pfp.core.errors import require_choice, require_count
from pfp.data.episodes import Episodes
from pfp.geometry.poses import POSE_LAYOUT
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert, with_recorded_settings
from pfp.tasks.cameras import CameraTask, require_names
from pfp.tasks.collect import collect_once
from pfp.tasks.robosuite import scenes
from pfp.tasks.robosuite.env import CONTROL_HZ, TabletopEnv

_MODEL_CAMERAS = ("agentview", "birdview", "frontview", "robot0_eye_in_hand", "robot0_robotview")


@dataclass(frozen=True)
class TabletopTask(CameraTask):
    """`demos` are collected on first use. `cloud_source` is `rays` or `depth`. `TabletopEnv` describes the rest."""

    demos: int = 100
    cloud_cameras: Sequence[str] | None = None
    cloud_source: str | None = None
    other_scene_cloud: bool = False

    scene: ClassVar[scenes.Scene]
    usual_cloud_cameras: ClassVar[tuple[str, ...]] = ("front", "side", "wrist")
    control_hz = CONTROL_HZ
    state_key = "robot_state"
    state_layout = action_layout = POSE_LAYOUT

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("task.demos", self.demos)
        require_choice("task.cloud_source", self.cloud_source or "rays", ("rays", "depth"))
        require_names("task.cloud_cameras", self.cloud_cameras)
        for camera in self.cloud_cameras or ():
            require_choice("One of task.cloud_cameras", camera, self.scene.depth_cameras)
        for camera in self.cameras or ():
            require_choice("One of task.cameras", camera, _MODEL_CAMERAS)

    @property
    def obs_presets(self) -> Mapping[str, tuple[str, ...]]:
        return {
            "pcd": ("robot_state", "pcd_xyz"),
            "state": ("robot_state", self.scene.object_key),
            "rgb": ("robot_state", *self.image_keys),
        }

    @property
    def _cloud_settings(self) -> dict[str, Any]:
        return {
            "cloud_cameras": list(self.cloud_cameras or self.usual_cloud_cameras),
            "cloud_source": self.cloud_source or "rays",
        }

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        from_depth, cameras = self.cloud_source == "depth", self._cloud_settings["cloud_cameras"]
        return partial(
            TabletopEnv,
            self.scene,
            self.rendering(keys, videos, from_depth),
            cameras,
            from_depth,
            self.other_scene_cloud,
        )

    def expert(self, seed: int) -> Expert:
        return self.scene.expert(seed)

    def recorded_keys(self, keys: Sequence[str] | None) -> Sequence[str]:
        keys = super().recorded_keys(keys)
        return list(
            dict.fromkeys([*keys, *(["pcd_color"] if "pcd_xyz" in keys and self.cloud_source == "depth" else [])])
        )

    def recording_metadata(self) -> dict[str, Any]:
        metadata = super().recording_metadata()
        return {**metadata, "task_settings": {**metadata["task_settings"], **self._cloud_settings}}

    def fitted_to(self, episodes: Episodes) -> Self:
        return with_recorded_settings(self, episodes, {**self.seen_cameras(episodes), **self._cloud_settings})

    def own_data(self, keys: Collection[str]) -> Path:
        source = self.cloud_source or ("depth" if "pcd_color" in keys else "rays")
        task = replace(self, other_scene_cloud=False, cloud_source=source)
        return collect_once(
            task, self.demos, [*task.recorded_keys(None), *(key for key in self.image_keys if key in keys)], ".zarr"
        )


class LiftTask(TabletopTask):
    name, scene, max_steps, usual_cloud_cameras = "lift", scenes.LIFT, 200, ("front",)


class CanTask(TabletopTask):
    name, scene, max_steps = "can", scenes.CAN, 400


class SquareTask(TabletopTask):
    name, scene, max_steps = "square", scenes.SQUARE, 400
