"""The base of the tasks that collect their own data with a scripted expert."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from pfp.core.errors import PfpError, require_count
from pfp.data.episodes import Episodes
from pfp.data.kinds.image import image_shape
from pfp.data.settings import DatasetSettings
from pfp.sim.footprint import Footprint
from pfp.tasks.base import SimulatedTask, with_recorded_settings
from pfp.tasks.collect import collect_once

NOTHING_IS_COLLECTED = "data_path is given, so no episodes are collected"
NO_IMAGE_IS_OBSERVED = "none of the task's images is observed (obs_mode=rgb observes them)"

_SMALLEST_IMAGE = 8
_LARGEST_IMAGE = 2048


def require_image_size(side: int) -> None:
    require_count("task.image_size", side, minimum=_SMALLEST_IMAGE)
    if side > _LARGEST_IMAGE:
        raise PfpError(f"task.image_size must be at most {_LARGEST_IMAGE}, but is {side}.")


@dataclass(frozen=True)
class ScriptedTask(SimulatedTask):
    """A task whose data is collected on first use.

    A model observes either `state`, which describes the whole scene, or square images and `agent_state`, which
    describes only the robot.

    Attributes:
        demos: The number of episodes to collect.
        image_size: The side of an image in pixels. None stands for the dataset's, or else `usual_image_size`.
    """

    demos: int = 100
    image_size: int | None = None

    state_key = "state"
    image_keys: ClassVar[tuple[str, ...]]  # A column for each camera.
    agent_layout: ClassVar[tuple[str, ...]]  # The parts of the column `agent_state`.
    usual_image_size: ClassVar[int] = 224
    least_demos: ClassVar[int] = 1  # 0 in a task that has other data too.
    uses_opengl: ClassVar[bool] = False  # To render its images.

    def __post_init__(self) -> None:
        require_count("task.demos", self.demos, self.least_demos)
        require_image_size(self.image_side)

    @property
    def image_side(self) -> int:
        """The side in pixels at which images are rendered."""
        return self.usual_image_size if self.image_size is None else self.image_size

    @property
    def obs_presets(self) -> Mapping[str, tuple[str, ...]]:
        return {"state": ("state",), "rgb": ("agent_state", *self.image_keys)}

    def cameras_among(self, keys: Collection[str]) -> list[str]:
        """List those of `keys` that are this task's images."""
        return [key for key in self.image_keys if key in keys]

    def footprint_with(self, keys: Collection[str]) -> Footprint | None:
        return None if self.uses_opengl and self.cameras_among(keys) else self.footprint

    def complete_dataset_settings(self, settings: DatasetSettings, obs_keys: Sequence[str]) -> DatasetSettings:
        if "agent_state" in obs_keys and "state" not in obs_keys:
            settings = replace(settings, state_layout=settings.state_layout or list(self.agent_layout))
        return super().complete_dataset_settings(settings, obs_keys)

    def recorded_keys(self, keys: Sequence[str] | None) -> Sequence[str]:
        return ["state", "agent_state", *self.cameras_among(keys or ())]

    def recording_metadata(self) -> dict[str, Any]:
        return {**super().recording_metadata(), "task_settings": {"image_size": self.image_side}}

    def fitted_to(self, episodes: Episodes) -> Self:
        stored_width = None
        cameras = self.cameras_among(episodes.columns)
        if cameras:
            stored_width = image_shape(episodes.columns[cameras[0]])[-2]
        return with_recorded_settings(self, episodes, {"image_size": stored_width})

    def unused_settings(self, obs_keys: Collection[str], has_data_path: bool) -> dict[str, str]:
        unused = super().unused_settings(obs_keys, has_data_path)
        if has_data_path:
            unused["demos"] = NOTHING_IS_COLLECTED
        if not self.cameras_among(obs_keys):
            # Videos have a fixed size, and a goal frame holds only the columns that are observed.
            unused["image_size"] = NO_IMAGE_IS_OBSERVED
        return unused

    def default_data(self, keys: Collection[str]) -> Path:
        return collect_once(self, self.demos, self.recorded_keys(list(keys)), ".zarr")
