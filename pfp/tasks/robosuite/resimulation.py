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
from pfp.sim.base import Frame
from pfp.tasks.robosuite.robomimic_env import RecordedEnv


class _Resimulated(Episodes):
    """`source`, with the columns `computed` in place of any of the same names."""

    def __init__(self, source: Episodes, make_env: Callable[[], RecordedEnv], computed: Mapping[str, Column]) -> None:
        super().__init__(source.path, source.options)
        if "states" not in source.columns or 0 in source.columns["states"].shape:
            raise PfpError(f"{source.path} has no simulator `states`, from which {', '.join(computed)} would be made.")
        self._source, self._make_env, self._computed = source, make_env, computed
        self.format_name, self.lengths, self.metadata = source.format_name, source.lengths, dict(source.metadata)
        self.columns = {**source.columns, **computed}
        self.unreadable = {name: reason for name, reason in source.unreadable.items() if name not in computed}
        self._latest: tuple[int, list[Frame]] = -1, []

    @cached_property
    def _env(self) -> RecordedEnv:
        return self._make_env()

    def _simulate(self, episode: int) -> list[Frame]:
        """The computed columns, for each step."""
        raise NotImplementedError

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        if column not in self._computed:
            return self._source.read(column, episode, start, stop)
        if self._latest[0] != episode:
            try:
                self._latest = episode, self._simulate(episode)
            except ValueError as error:
                raise self.fault("states", episode, f"cannot be used: {' '.join(str(error).split())[:300]}") from error
        return np.stack([frame[column] for frame in self._latest[1][start:stop]])

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return self._source.files("states" if column in self._computed else column, episode)

    def stamp(self, column: str) -> str:
        if column not in self._computed:
            return self._source.stamp(column)
        return repr((column, self._source.stamp("states"), self._source.stamp("action"), version("robosuite")))

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        return self._source.episode_metadata(episode)

    def _known_as(self, episode: int) -> str:
        return self._source._known_as(episode)


class AbsoluteActions(_Resimulated):
    """Each delta action as the goal that the file's controller made of it, as Diffusion Policy converts them."""

    def __init__(self, source: Episodes, make_env: Callable[[], RecordedEnv]) -> None:
        super().__init__(source, make_env, {"action": Column(source.require("action").shape, np.dtype(np.float64))})

    def __reduce__(self) -> tuple:
        return type(self), (self._source, self._make_env)

    def _simulate(self, episode: int) -> list[Frame]:
        if self._latest[0] < 0:  # One model serves every episode, since only the robot matters.
            self._env.reset(seed=0)
        frames = []
        for state, action in zip(
            self._source.read("states", episode), self._source.read("action", episode), strict=True
        ):
            self._env.restore(state)
            frames.append({"action": self._env.goal_poses(action)})
        return frames


class Regenerated(_Resimulated):
    """With the observations `keys`. `start_of(source, episode)` gives the keywords of the simulator's `reset`."""

    def __init__(
        self, source: Episodes, make_env: Callable[[], RecordedEnv], keys: Sequence[str], start_of: Callable[..., dict]
    ) -> None:
        spaces: Any = make_env().observation_space
        super().__init__(source, make_env, {key: Column(spaces[key].shape, spaces[key].dtype) for key in keys})
        self._start_of = start_of

    def _simulate(self, episode: int) -> list[Frame]:
        self._env.wanted_keys = list(self._computed)
        return self._env.visit(self._start_of(self._source, episode), self._source.read("states", episode))

    def close(self) -> None:
        self._env.close()
