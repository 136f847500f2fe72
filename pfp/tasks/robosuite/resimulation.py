"""A robomimic file with columns that are computed by putting its simulator into each recorded state."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.episodes import Column, Episodes
from pfp.data.views import EpisodesView
from pfp.sim.base import Frame
from pfp.sim.clouds import CLOUD_COLOR_KEY, CLOUD_KEY
from pfp.sim.scene_cameras import IMAGE_SUFFIX
from pfp.tasks.robosuite.robomimic_env import RecordedEnv

_RENDERED_SUFFIXES = (IMAGE_SUFFIX, "_depth", CLOUD_KEY, CLOUD_COLOR_KEY)
_MAX_QUOTED_ERROR = 300  # Characters.


class _ResimulatedEpisodes(EpisodesView):
    """A dataset with some columns added or replaced by simulated ones. A subclass supplies `_simulate`.

    Args:
        source: The file. It needs the column `states`.
        make_env: Builds the file's simulator, when a simulated column is first read.
        simulated: The columns that `_simulate` gives.
    """

    def __init__(self, source: Episodes, make_env: Callable[[], RecordedEnv], simulated: Mapping[str, Column]) -> None:
        super().__init__(source)
        if "states" not in source.columns or 0 in source.columns["states"].shape:
            raise PfpError(f"{source.path} has no simulator `states`, from which {', '.join(simulated)} would be made.")
        self.columns = {**source.columns, **simulated}
        self.unreadable = {key: reason for key, reason in source.unreadable.items() if key not in simulated}

        self._make_env = make_env
        self._simulated = simulated
        # An episode's columns are read one after another, and one simulation serves them all.
        self._cached_episode: int | None = None
        self._cached_frames: list[Frame] = []

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return self._source.files("states" if column in self._simulated else column, episode)

    def episode_stamps(self, column: str) -> list[str]:
        if column not in self._simulated:
            return super().episode_stamps(column)
        return self._derived_stamps((column, version("robosuite")), "states", "action")

    @cached_property
    def _env(self) -> RecordedEnv:
        return self._make_env()

    def _simulate(self, episode: int) -> list[Frame]:
        """Return the simulated columns of each step."""
        raise NotImplementedError

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        if column not in self._simulated:
            return self._source.read(column, episode, start, stop)
        if self._cached_episode != episode:
            try:
                self._cached_frames = self._simulate(episode)
            except PfpError:
                raise
            except ValueError as error:
                cause = " ".join(str(error).split())[:_MAX_QUOTED_ERROR]
                raise self.fault("states", episode, f"cannot be used: {cause}") from error
            self._cached_episode = episode
        return np.stack([frame[column] for frame in self._cached_frames[start:stop]])


class AbsoluteActions(_ResimulatedEpisodes):
    """A file whose delta actions are replaced by the goal poses that its controller made of them.

    Diffusion Policy converts actions in the same way.
    """

    def __init__(self, source: Episodes, make_env: Callable[[], RecordedEnv]) -> None:
        action_column = Column(source.require("action").shape, np.dtype(np.float64))
        super().__init__(source, make_env, {"action": action_column})

    def __reduce__(self) -> tuple:
        """Pickle it without its simulator."""
        return type(self), (self._source, self._make_env)

    def _simulate(self, episode: int) -> list[Frame]:
        if self._cached_episode is None:  # One model serves every episode, since only the robot matters.
            self._env.reset(seed=0)
        states = self._source.read("states", episode)
        deltas = self._source.read("action", episode)
        frames = []
        for state, delta in zip(states, deltas, strict=True):
            self._env.restore(state)
            frames.append({"action": self._env.to_absolute_action(delta)})
        return frames


class RegeneratedObservations(_ResimulatedEpisodes):
    """A file with observations that are made anew from its states.

    Args:
        source: The file.
        make_env: Builds a simulator that observes `keys`.
        keys: The columns to make.
        recorded_start: Given the file and an episode, returns the keywords of the `reset` that restores its scene.
    """

    def __init__(
        self,
        source: Episodes,
        make_env: Callable[[], RecordedEnv],
        keys: Sequence[str],
        recorded_start: Callable[[Episodes, int], dict[str, Any]],
    ) -> None:
        spaces: Any = make_env().observation_space
        super().__init__(source, make_env, {key: Column(spaces[key].shape, spaces[key].dtype) for key in keys})
        self._recorded_start = recorded_start

    def __reduce__(self) -> tuple:
        """Pickle it without its simulator."""
        return type(self), (self._source, self._make_env, list(self._simulated), self._recorded_start)

    def drop_stored_renderings(self) -> None:
        """Leave out the file's images and clouds that are not made anew."""
        for key in list(self.columns):
            if key not in self._simulated and key.endswith(_RENDERED_SUFFIXES):
                self.unreadable[key] = "it is not among the observations that are made anew"
                del self.columns[key]

    def close(self) -> None:
        self._env.close()

    def _simulate(self, episode: int) -> list[Frame]:
        self._env.wanted_keys = list(self._simulated)
        start = self._recorded_start(self._source, episode)
        return self._env.visit(start, self._source.read("states", episode))
