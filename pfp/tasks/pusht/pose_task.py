"""Push-T for world models: Chi et al.'s demonstrations as relative moves, beside exploratory episodes."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from pfp.core.errors import PfpError, require_count
from pfp.data.episodes import Episodes
from pfp.data.sampling.split import Source, require_split_to_fit_replays
from pfp.data.settings import DatasetSettings
from pfp.data.table import REPLAYED_EPISODES
from pfp.sim.footprint import Footprint
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import Expert
from pfp.tasks.collect import collect_once
from pfp.tasks.pusht.env import IMAGE_KEY, IMAGE_SIZE
from pfp.tasks.pusht.explorer import PushTExplorer
from pfp.tasks.pusht.frames import has_pusht_state, stored_size, with_frames_of_size
from pfp.tasks.pusht.geometry import STATE_SIZE, VELOCITY
from pfp.tasks.pusht.pose_data import as_recorded_by_pose_env, has_velocities
from pfp.tasks.pusht.pose_env import PushTPoseEnv
from pfp.tasks.pusht.task import PushTTask, require_only_t_blocks
from pfp.tasks.reaching import ReachingTask
from pfp.tasks.releases import release_of
from pfp.tasks.replays import USUAL_REPLAY_NOISE

log = logging.getLogger(__name__)

_COLLECTED = ("demos", "demo_steps", "replays")


@dataclass(frozen=True)
class PushTPoseTask(ReachingTask):
    """Push-T with a goal pose for the block and the agent in each episode.

    Attributes:
        replays: How many noisy replays of the demonstrations are trained on beside them. With any, `data_path` stands
            in for the demonstrations only, unless it holds replays already.
        with_velocity: As in `PushTPoseEnv`. None is true if the dataset records velocities.
        has_replays: Whether the datasets that it was fitted to hold replays. It is not stored with the task.
    """

    replays: int = 0
    with_velocity: bool | None = None
    has_replays: bool = False

    name = "pusht_pose"
    internal_fields = (*ReachingTask.internal_fields, "has_replays")
    footprint = Footprint(first=80, further=2)
    control_hz = 10
    least_demos = 0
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
        if self.with_velocity not in (None, True, False):
            raise PfpError(f"task.with_velocity must be true, false or null, but is {self.with_velocity!r}.")

    @property
    def state_size(self) -> int:
        return VELOCITY.stop if self.with_velocity else STATE_SIZE

    @property
    def state_layout(self) -> Sequence[str]:
        return (*PushTTask.state_layout, "other:2") if self.with_velocity else PushTTask.state_layout

    def data_paths(self, keys: Collection[str]) -> list[Path]:
        human_demos = PushTTask().data_path()
        paths = [human_demos, *self._exploration(keys)]
        if self.replays:
            paths.append(self._collect_replays(self.replaying(human_demos, USUAL_REPLAY_NOISE), self.replays, keys))
        return paths

    def further_data(self, sources: Sequence[Source], keys: Collection[str], settings: DatasetSettings) -> list[Path]:
        if not self.replays:
            if not self.has_replays and not any("demonstrator" in source.train.metadata for source in sources):
                log.info("With task.replays=0, no exploratory episodes are added to data_path either.")
            return []
        if self.has_replays:
            log.info("data_path holds noisy replays already, so task.replays=%d adds none.", self.replays)
            return []
        if settings.weights:
            raise PfpError(f"task.replays={self.replays} adds datasets to data_path. Leave dataset.weights out.")
        shares = [len(range(index, self.replays, len(sources))) for index in range(len(sources))]
        replayers = [self.replaying_source(source, USUAL_REPLAY_NOISE) for source in sources]
        for source, task, n in zip(sources, replayers, shares, strict=True):
            if n and task.replayed:
                require_split_to_fit_replays(source, len(task.replayed.digests), settings)
        replays = [self._collect_replays(task, n, keys) for task, n in zip(replayers, shares, strict=True) if n]
        return [*self._exploration(keys), *replays]

    def _exploration(self, keys: Collection[str]) -> list[Path]:
        return [self.data_path(keys)] if self.demos or self.provided_data() else []

    def _collect_replays(self, replaying: Self, count: int, keys: Collection[str]) -> Path:
        return collect_once(replaying, count, self.recorded_keys(list(keys)), ".zarr")

    def recording_metadata(self) -> dict[str, Any]:
        metadata = super().recording_metadata()
        if self.with_velocity:  # Only then, so that the cache still serves what was collected without it.
            metadata["task_settings"]["with_velocity"] = True
        return metadata

    def unused_settings(self, obs_keys: Collection[str], has_data_path: bool) -> dict[str, str]:
        unused = super().unused_settings(obs_keys, has_data_path=has_data_path and not self.replays)
        if has_data_path and self.replays and self.has_replays and not self.provided_data():
            unused.update(dict.fromkeys(_COLLECTED, "data_path holds noisy replays already, so nothing is collected"))
        return unused

    def fitted_to(self, episodes: Episodes) -> Self:
        with_velocity = has_velocities(episodes) if self.with_velocity is None else self.with_velocity
        return replace(self, image_size=self.image_size or stored_size(episodes), with_velocity=with_velocity)

    def fitted_to_all(self, datasets: Sequence[Episodes], settings: DatasetSettings) -> Self:
        has_replays = any(REPLAYED_EPISODES in data.metadata or release_of(data) == "pusht_noise" for data in datasets)
        return replace(super().fitted_to_all(datasets, settings), has_replays=has_replays)

    def adapt(self, episodes: Episodes) -> Episodes:
        """Convert the benchmark's targets in pixels, and the papers' forms, to what the simulator records."""
        episodes = with_frames_of_size(episodes, self.image_size)
        has_actions = "action" in episodes.columns and episodes.columns["action"].shape == (2,)
        if not (has_actions and has_pusht_state(episodes, allow_velocity=True)):
            return episodes
        return as_recorded_by_pose_env(episodes, bool(self.with_velocity))

    def check_data(self, episodes: Episodes, obs_keys: Sequence[str]) -> None:
        require_only_t_blocks(episodes)
        super().check_data(episodes, obs_keys)

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        return partial(PushTPoseEnv, self.goals(), IMAGE_KEY in keys, self.image_side, bool(self.with_velocity))

    def explorer(self, seed: int) -> Expert:
        return PushTExplorer(seed)
