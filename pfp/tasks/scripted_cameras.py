"""The base of the tasks with a scripted expert and a choice of their scene's cameras."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from pfp.core.errors import require_choice, require_count
from pfp.data.episodes import Episodes
from pfp.data.settings import DatasetSettings
from pfp.sim.scene_cameras import IMAGE_SUFFIX
from pfp.tasks.base import with_recorded_settings
from pfp.tasks.cameras import CameraTask, infer_camera_settings
from pfp.tasks.collect import collect_once


@dataclass(frozen=True)
class ScriptedCameraTask(CameraTask):
    """A task whose `demos` demonstrations are collected on first use.

    A model observes either `state`, which describes the whole scene, or images and `agent_state`, the robot's own.
    """

    demos: int = 50

    state_key = "state"
    collection_settings = ("demos",)
    scene_cameras: ClassVar[tuple[str, ...]]
    agent_layout: ClassVar[tuple[str, ...]]  # The parts of the column `agent_state`.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("task.demos", self.demos)
        for camera in self.cameras or ():
            require_choice("Each of task.cameras", camera, self.scene_cameras)

    @property
    def obs_presets(self) -> Mapping[str, tuple[str, ...]]:
        return {"state": ("state",), "rgb": ("agent_state", *self.image_keys)}

    def complete_dataset_settings(self, settings: DatasetSettings, obs_keys: Sequence[str]) -> DatasetSettings:
        if "agent_state" in obs_keys and "state" not in obs_keys:
            settings = replace(settings, state_layout=settings.state_layout or list(self.agent_layout))
        return super().complete_dataset_settings(settings, obs_keys)

    def recorded_keys(self, keys: Sequence[str] | None) -> Sequence[str]:
        return ["state", "agent_state", *(key for key in self.image_keys if key in (keys or ()))]

    def fitted_to(self, episodes: Episodes) -> Self:
        adapted = self.adapt(episodes)
        if not any(key.endswith(IMAGE_SUFFIX) for key in adapted.columns):
            return self
        return with_recorded_settings(self, adapted, infer_camera_settings(adapted))

    @property
    def episodes_to_collect(self) -> int:
        return self.demos

    def default_data(self, keys: Collection[str]) -> Path:
        return collect_once(self, self.episodes_to_collect, self.recorded_keys(list(keys)), ".zarr")
