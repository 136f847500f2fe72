"""robosuite's Lift, Can and Square, learnt from scripted demonstrations."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.data.episodes import Episodes
from pfp.geometry.poses import POSE_LAYOUT
from pfp.sim.clouds import CLOUD_COLOR_KEY, CLOUD_KEY
from pfp.sim.expert_goals import ExpertGoals
from pfp.sim.footprint import Footprint
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert, with_recorded_settings
from pfp.tasks.cameras import CameraTask, infer_camera_settings, require_names
from pfp.tasks.collect import collect_once
from pfp.tasks.compatibility import require_recorded_in
from pfp.tasks.robosuite import scenes
from pfp.tasks.robosuite.env import CONTROL_HZ, CloudSettings, TabletopEnv
from pfp.tasks.robosuite.failed_grasps import FailedGraspEnv

_ROBOSUITE_CAMERAS = ("agentview", "birdview", "frontview", "robot0_eye_in_hand", "robot0_robotview")


@dataclass(frozen=True)
class TabletopTask(CameraTask):
    """A task in which a Panda moves one object, and whose demonstrations are collected on first use.

    Attributes:
        demos: How many demonstrations to collect.
        cloud_cameras: The scene's depth cameras that the cloud is fused from. None takes the dataset's.
        cloud_source: `rays` casts rays. `depth` renders with OpenGL, and gives colours. None takes the dataset's.
        other_scene_cloud: A control experiment, in which the rollouts' clouds show the object of another scene.
    """

    demos: int = 100
    cloud_cameras: Sequence[str] | None = None
    cloud_source: str | None = None
    other_scene_cloud: bool = False

    scene: ClassVar[scenes.Scene]
    default_cloud_cameras: ClassVar[tuple[str, ...]] = ("front", "side", "wrist")
    cloud_settings = ("cloud_cameras", "cloud_source", "other_scene_cloud")
    collection_settings: ClassVar[tuple[str, ...]] = ("demos",)
    has_goals = True
    expert_corrects = True
    footprint = Footprint(first=810, further=160)
    control_hz = CONTROL_HZ
    state_key = "robot_state"
    state_layout = POSE_LAYOUT
    action_layout = POSE_LAYOUT

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("task.demos", self.demos)
        require_choice("task.cloud_source", self.cloud_source or "rays", ("rays", "depth"))
        require_names("task.cloud_cameras", self.cloud_cameras)
        for camera in self.cloud_cameras or ():
            require_choice("One of task.cloud_cameras", camera, self.scene.depth_cameras)
        for camera in self.cameras or ():
            require_choice("One of task.cameras", camera, _ROBOSUITE_CAMERAS)

    @property
    def obs_presets(self) -> Mapping[str, tuple[str, ...]]:
        return {
            "pcd": ("robot_state", CLOUD_KEY),
            "state": ("robot_state", self.scene.object_key),
            "rgb": ("robot_state", *self.image_keys),
        }

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        cloud = CloudSettings(
            cameras=self.cloud_cameras or self.default_cloud_cameras,
            from_depth=self.cloud_source == "depth",
            from_other_scene=self.other_scene_cloud,
        )
        return partial(self._simulator(), self.scene, self.rendering(keys, videos, cloud.from_depth), cloud)

    def _simulator(self) -> Callable[..., TabletopEnv]:
        return TabletopEnv

    def env_factory_with_goals(self, keys: Collection[str], videos: bool) -> EnvFactory:
        return partial(ExpertGoals, self.env_factory(keys, videos), self.expert, self.max_steps)

    def renders_cloud(self, obs_keys: Collection[str], has_data_path: bool) -> bool:
        if self.cloud_source is None:  # A dataset that has not been read yet may still choose depth.
            return has_data_path or CLOUD_COLOR_KEY in obs_keys
        return self.cloud_source == "depth"

    def expert(self, seed: int) -> Expert:
        return self.scene.expert(seed)

    def recorded_keys(self, keys: Sequence[str] | None) -> Sequence[str]:
        """Record a rendered cloud's colours too, since they come for free."""
        recorded = list(super().recorded_keys(keys))
        if CLOUD_KEY in recorded and self.cloud_source == "depth":
            recorded.append(CLOUD_COLOR_KEY)
        return list(dict.fromkeys(recorded))

    def recording_metadata(self) -> dict[str, Any]:
        metadata = super().recording_metadata()
        metadata["task_settings"].update(self._cloud_settings_or_defaults())
        return metadata

    def fitted_to(self, episodes: Episodes) -> Self:
        require_recorded_in(episodes, self.name)  # Another task's settings need not be valid here.
        inferred = infer_camera_settings(self.adapt(episodes))
        # Other cameras are not this scene's. If the data does not fit without them, `check_data` says so.
        inferred["cameras"] = [camera for camera in inferred["cameras"] or () if camera in _ROBOSUITE_CAMERAS] or None
        return with_recorded_settings(self, episodes, {**inferred, **self._cloud_settings_or_defaults()})

    def default_data(self, keys: Collection[str]) -> Path:
        """Collect the poses and the cloud, and those images that are among `keys`."""
        default_source = "depth" if CLOUD_COLOR_KEY in keys else "rays"
        task = replace(self, other_scene_cloud=False, cloud_source=self.cloud_source or default_source)
        image_keys = [key for key in self.image_keys if key in keys]
        return collect_once(task, self.demos, [*task.recorded_keys(None), *image_keys], ".zarr")

    def _cloud_settings_or_defaults(self) -> dict[str, Any]:
        return {
            "cloud_cameras": list(self.cloud_cameras or self.default_cloud_cameras),
            "cloud_source": self.cloud_source or "rays",
        }


class LiftTask(TabletopTask):
    """Lifting a cube off the table."""

    name = "lift"
    scene = scenes.LIFT
    max_steps = 200
    default_cloud_cameras = ("front",)


class CanTask(TabletopTask):
    """Carrying a can from one bin to its compartment in another."""

    name = "can"
    scene = scenes.CAN
    max_steps = 400


@dataclass(frozen=True)
class SquareTask(TabletopTask):
    """Putting a square nut onto its peg.

    Attributes:
        mishaps: The chance that a demonstration starts from a failed grasp. None is 0.
        is_recording: Whether episodes start as the demonstrations do.
    """

    mishaps: float | None = None
    is_recording: bool = False

    name = "square"
    scene = scenes.SQUARE
    max_steps = 400
    collection_settings = ("demos", "mishaps")
    internal_fields = ("is_recording",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= (self.mishaps or 0) <= 1:
            raise PfpError(f"task.mishaps must be a share from 0 to 1, but is {self.mishaps}.")

    def for_recording(self) -> Self:
        return replace(self, is_recording=True)

    def _simulator(self) -> Callable[..., TabletopEnv]:
        if self.is_recording:
            return partial(FailedGraspEnv, share=self.mishaps or 0)
        return super()._simulator()

    def recording_metadata(self) -> dict[str, Any]:
        metadata = super().recording_metadata()
        if self.mishaps:  # The metadata names the cache's entry, which stays the same for demonstrations without any.
            metadata["task_settings"]["mishaps"] = self.mishaps
        return metadata

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        """Start with the dataset's own chance of a mishap, whatever this task would collect."""
        share = episodes.metadata.get("task_settings", {}).get("mishaps", 0)
        return {**super().recorded_start(episodes, episode), "options": {"mishaps": share}}
