"""The task `aloha`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from pfp.core.errors import PfpError, require_choice
from pfp.data.episodes import Episodes
from pfp.data.mapping import MappedEpisodes
from pfp.sim.footprint import Footprint
from pfp.sim.scene_cameras import IMAGE_SUFFIX
from pfp.sim.workers import EnvFactory
from pfp.tasks.aloha.env import CONTROL_HZ, AlohaEnv
from pfp.tasks.aloha.expert import AlohaExpert
from pfp.tasks.aloha.scene import CAMERAS, POSE_SIZE, START_BOXES
from pfp.tasks.base import Expert, with_recorded_settings
from pfp.tasks.scripted_cameras import ScriptedCameraTask

_ROBOT_LAYOUT = ("joints:6", "gripper", "joints:6", "gripper")
_INSTRUCTIONS = {
    "transfer_cube": "Pick up the cube with the right arm and hand it to the left arm.",
    "insertion": "Pick up the peg and the socket, and slide the peg into the socket.",
}
# What ACT's files and LeRobot's datasets call each column.
_OTHER_NAMES = {
    "agent_state": ("qpos", "observation.state"),
    **{camera + IMAGE_SUFFIX: (camera, f"observation.images.{camera}") for camera in CAMERAS},
}


@dataclass(frozen=True)
class AlohaTask(ScriptedCameraTask):
    """Two arms hand over a cube, or slide a peg into a socket.

    Attributes:
        scene: `transfer_cube` or `insertion`. None stands for the dataset's, or else the first.
    """

    scene: str | None = None

    name = "aloha"
    footprint = Footprint(first=250, further=35)
    control_hz = CONTROL_HZ
    max_steps = 400  # gym-aloha's 300 end before a scripted insertion does.
    other_metrics = ("stock_success",)
    action_layout = _ROBOT_LAYOUT
    agent_layout = _ROBOT_LAYOUT
    scene_cameras = CAMERAS
    usual_cameras = ("top",)
    usual_image_size = (120, 160)
    packages = ("gym-aloha", "mujoco")
    extra = ("gym_aloha", "aloha")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("task.scene", self.scene_name, START_BOXES)

    @property
    def scene_name(self) -> str:
        return self.scene or "transfer_cube"

    @property
    def state_layout(self) -> Sequence[str]:
        object_layout = ("position", f"other:{POSE_SIZE - 3}")
        return _ROBOT_LAYOUT + object_layout * len(START_BOXES[self.scene_name])

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        return partial(AlohaEnv, self.scene_name, self.rendering(keys, videos, cloud_from_depth=False))

    def expert(self, seed: int) -> Expert:
        return AlohaExpert(self.scene_name)

    def instruction_of(self, seed: int) -> str:
        return _INSTRUCTIONS[self.scene_name]

    def adapt(self, episodes: Episodes) -> Episodes:
        episodes = super().adapt(episodes)
        stored_names = {
            key: name
            for key, names in _OTHER_NAMES.items()
            for name in names
            if episodes.has(name) and not episodes.has(key)
        }
        return MappedEpisodes(episodes, stored_names) if stored_names else episodes

    def recording_metadata(self) -> dict[str, Any]:
        metadata = super().recording_metadata()
        metadata["task_settings"]["scene"] = self.scene_name
        return metadata

    def fitted_to(self, episodes: Episodes) -> Self:
        fitted = with_recorded_settings(super().fitted_to(episodes), episodes, {"scene": None})
        if fitted.scene is not None:
            return fitted
        # ACT's files name no scene, but its folders do, as in sim_transfer_cube_scripted.
        named = [scene for scene in START_BOXES if f"sim_{scene}_" in episodes.path.resolve().name]
        if len(named) != 1:
            raise PfpError(f"{episodes.path} does not say which scene it shows. Set task.scene: {list(START_BOXES)}.")
        return replace(fitted, scene=named[0])
