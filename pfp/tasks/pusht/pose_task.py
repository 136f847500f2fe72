"""Push-T for world models: Chi et al.'s demonstrations as relative moves, beside exploratory episodes."""

from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.episodes import Column, Episodes
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert
from pfp.tasks.pusht.pose_env import ACTION_UNIT, PushTExplorer, PushTPoseEnv
from pfp.tasks.pusht.task import PushTTask
from pfp.tasks.reaching import ReachingTask


class _RelativeMoves(Episodes):
    """Push-T's own data, with `action` measured from the agent, and `agent_state`."""

    def __init__(self, source: Episodes) -> None:
        super().__init__(source.path, source.options)
        self._source, self.format_name, self.lengths = source, source.format_name, source.lengths
        self.metadata = {**source.metadata, "task": PushTPoseTask.name}
        self.columns = {**source.columns, "agent_state": Column((4,), np.dtype(np.float32))}

    def __reduce__(self) -> tuple:
        return type(self), (self._source,)

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        if column not in ("action", "agent_state"):
            return self._source.read(column, episode, start, stop)
        agent = self._source.read("state", episode)[:, :2]
        if column == "action":
            return ((self._source.read("action", episode) - agent) / ACTION_UNIT)[start:stop]
        return np.hstack([agent, np.diff(agent, axis=0, prepend=agent[:1])])[start:stop]

    def files(self, column: str, episode: int) -> Iterable[Path]:
        stored = ("state", "action") if column in ("action", "agent_state") else (column,)
        return [file for name in stored for file in self._source.files(name, episode)]

    def stamp(self, column: str) -> str:
        return (
            f"relative {super().stamp(column)}" if column in ("action", "agent_state") else self._source.stamp(column)
        )


class PushTPoseTask(ReachingTask):
    name, control_hz, image_keys, state_size, usual_image_size = "pusht_pose", 10, ("img",), 5, 96
    state_layout, agent_layout, action_layout = PushTTask.state_layout, ("position:2", "other:2"), ("delta_position:2",)
    position_unit, replay_tolerance, packages = "px", 1.0, PushTTask.packages

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.side != self.usual_image_size:
            raise PfpError(f"Push-T's images have 96 pixels, not {self.side}. To resize them, set model.images.size.")

    def data_paths(self, keys: Collection[str]) -> list[Path]:
        return [PushTTask().data_path(), self.data_path(keys)]

    def adapt(self, episodes: Episodes) -> Episodes:
        is_original = not episodes.has("agent_state") and episodes.has("state") and episodes.has("action")
        if not (is_original and episodes.require("state").shape == (5,)):
            return episodes
        actions, agent = episodes.read("action", 0), episodes.read("state", 0)[:, :2]
        if actions.shape != agent.shape or np.nanmean(np.abs(actions - agent)) > np.nanmean(np.abs(actions)):
            raise PfpError(
                f"{episodes.path} has no agent_state, so its actions must be targets in pixels, and they are not."
            )
        return _RelativeMoves(episodes)

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        return partial(PushTPoseEnv, self.goals(), "img" in keys)

    def expert(self, seed: int) -> Expert:
        return PushTExplorer(seed)
