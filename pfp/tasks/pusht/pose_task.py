"""Push-T for world models: Chi et al.'s demonstrations as relative moves, beside exploratory episodes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_count
from pfp.data.episodes import Column, Episodes
from pfp.data.views import EpisodesView
from pfp.sim.footprint import Footprint
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert
from pfp.tasks.collect import collect_once
from pfp.tasks.pusht.env import IMAGE_KEY, IMAGE_SIZE
from pfp.tasks.pusht.explorer import PushTExplorer
from pfp.tasks.pusht.frames import has_pusht_state, stored_size, with_frames_of_size
from pfp.tasks.pusht.geometry import AGENT, STATE_SIZE
from pfp.tasks.pusht.pose_env import ACTION_UNIT, PushTPoseEnv
from pfp.tasks.pusht.task import PushTTask
from pfp.tasks.reaching import ReachingTask
from pfp.tasks.replays import USUAL_REPLAY_NOISE
from pfp.tasks.scripted import NOTHING_IS_COLLECTED

_DERIVED_COLUMNS = ("action", "agent_state")


@dataclass(frozen=True)
class PushTPoseTask(ReachingTask):
    """Push-T with a goal pose for the block and the agent in each episode.

    Attributes:
        replays: How many noisy replays of the human demonstrations join the task's own data.
    """

    replays: int = 0

    name = "pusht_pose"
    footprint = Footprint(first=80, further=2)
    control_hz = 10
    state_size = STATE_SIZE
    state_layout = PushTTask.state_layout
    agent_layout = ("position:2", "other:2")
    action_layout = ("delta_position:2",)
    image_keys = (IMAGE_KEY,)
    usual_image_size = IMAGE_SIZE
    position_unit = "px"
    replay_tolerance = 1.0
    packages = PushTTask.packages

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("task.replays", self.replays, minimum=0)

    def data_paths(self, keys: Collection[str]) -> list[Path]:
        human_demos = PushTTask().data_path()
        paths = [human_demos, self.data_path(keys)]
        if self.replays:
            replaying = self.replaying(human_demos, USUAL_REPLAY_NOISE)
            paths.append(collect_once(replaying, self.replays, self.recorded_keys(list(keys)), ".zarr"))
        return paths

    def unused_settings(self, obs_keys: Collection[str], has_data_path: bool) -> dict[str, str]:
        unused = super().unused_settings(obs_keys, has_data_path)
        if has_data_path:
            unused["replays"] = NOTHING_IS_COLLECTED
        return unused

    def fitted_to(self, episodes: Episodes) -> Self:
        return replace(self, image_size=self.image_size or stored_size(episodes))

    def adapt(self, episodes: Episodes) -> Episodes:
        """Convert data in the benchmark's form, whose actions are targets in pixels, to relative moves."""
        episodes = with_frames_of_size(episodes, self.image_size)
        if not (has_pusht_state(episodes) and episodes.has("action")) or episodes.has("agent_state"):
            return episodes
        if not _actions_are_targets(episodes):
            raise PfpError(
                f"{episodes.path} has no agent_state, so its actions must be targets in pixels, and they are not."
            )
        return _RelativeMoves(episodes)

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        return partial(PushTPoseEnv, self.goals(), IMAGE_KEY in keys, self.image_side)

    def explorer(self, seed: int) -> Expert:
        return PushTExplorer(seed)


def _actions_are_targets(episodes: Episodes) -> bool:
    """Tell targets from moves by the first episode: targets lie nearer to the agent than to zero."""
    actions = episodes.read("action", 0)
    agent = episodes.read("state", 0)[:, AGENT]
    if actions.shape != agent.shape:
        return False
    are_nearer_to_zero = np.nanmean(np.abs(actions - agent)) > np.nanmean(np.abs(actions))
    return not are_nearer_to_zero


class _RelativeMoves(EpisodesView):
    """The benchmark's data as `PushTPoseEnv` would record it: with `agent_state`, and actions relative to the agent."""

    def __init__(self, source: Episodes) -> None:
        super().__init__(source)
        self.metadata = {**source.metadata, "task": PushTPoseTask.name}
        self.columns = {**source.columns, "agent_state": Column((4,), np.dtype(np.float32))}

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        if column not in _DERIVED_COLUMNS:
            return self._source.read(column, episode, start, stop)
        agent = self._source.read("state", episode)[:, AGENT]
        if column == "action":
            targets = self._source.read("action", episode)
            rows = (targets - agent) / ACTION_UNIT
        else:
            last_moves = np.diff(agent, axis=0, prepend=agent[:1])
            rows = np.hstack([agent, last_moves])
        return rows[start:stop]

    def files(self, column: str, episode: int) -> Iterable[Path]:
        if column in _DERIVED_COLUMNS:
            return [*self._source.files("state", episode), *self._source.files("action", episode)]
        return list(self._source.files(column, episode))

    def episode_stamps(self, column: str) -> list[str]:
        if column in _DERIVED_COLUMNS:
            return self._derived_stamps(("relative", column), "state", "action")
        return super().episode_stamps(column)
