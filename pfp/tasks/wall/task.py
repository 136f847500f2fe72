"""The task `wall`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from pfp.sim.footprint import Footprint
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert
from pfp.tasks.reaching import ReachingTask
from pfp.tasks.wall.env import IMAGE_KEY, STATE_SIZE, WallEnv
from pfp.tasks.wall.explorer import WallExplorer


@dataclass(frozen=True)
class WallTask(ReachingTask):
    """Move a dot through the door between two rooms, to the place that a goal frame shows.

    Attributes:
        other_room: Whether a drawn goal always lies in the room that the start does not.
    """

    other_room: bool = False

    name = "wall"
    footprint = Footprint(first=80, further=1)
    control_hz = 10  # The task has no time. This only paces its videos.
    state_size = STATE_SIZE
    state_layout = ("position:2",)
    agent_layout = state_layout
    action_layout = ("delta_position:2",)
    image_keys = (IMAGE_KEY,)
    position_unit = "units"
    replay_tolerance = 0.01
    packages = ("numpy",)

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        return partial(WallEnv, self.goals(), self.image_side if self.cameras_among(keys) else None, self.other_room)

    def for_recording(self) -> Self:
        return replace(super().for_recording(), other_room=False)

    def unused_settings(self, obs_keys: Collection[str], has_data_path: bool) -> dict[str, str]:
        unused = super().unused_settings(obs_keys, has_data_path)
        if self.goal_source != "state":
            unused["other_room"] = "it is for task.goal_source=state"
        return unused

    def explorer(self, seed: int) -> Expert:
        return WallExplorer(seed)
