"""A user's own gymnasium env."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from pfp.core.errors import PfpError, require_choice, require_count, suggest
from pfp.data.columns import kind_of
from pfp.data.episodes import Column, Episodes
from pfp.data.inference import choose_state_key
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import SimulatedTask, with_recorded_settings
from pfp.tasks.gym.env import GymEnv

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GymTask(SimulatedTask):
    """The env that is registered as `id`, made with `kwargs`. `horizon` replaces its registered limit of steps.

    A subclass may set `state_layout`, `action_layout`, `obs_presets` and `metric`, and supply `expert`.
    """

    id: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    horizon: int | None = None

    name: ClassVar[str] = "gym"
    metric = "success_rate"
    state_layout = action_layout = ()
    position_unit, replay_tolerance = "units", 1e-3
    has_goals = True
    packages = ("gymnasium",)

    def __post_init__(self) -> None:
        if not isinstance(self.kwargs, Mapping):
            raise PfpError(f"task.kwargs must hold keys, as in +task.kwargs.size=3, but is {self.kwargs!r}.")
        require_choice("A task's metric", self.metric, ("success_rate", "score"))
        require_count(f"task.horizon, or else the max_episode_steps of {self.id},", self.max_steps)

    @property
    def _spec(self) -> EnvSpec:
        # Not gymnasium's own lookup, which imports the module in "module:Name": an id may come from a bundle.
        if self.id not in gymnasium.registry:
            hint = suggest(str(self.id), gymnasium.registry) if self.id else ""
            raise PfpError(
                f"task.id={self.id} is not a registered gymnasium env. Name the module that registers it with "
                f"plugins=[module]. {hint if hint.startswith('Did') else ''}"
            )
        return gymnasium.registry[self.id]

    @cached_property
    def _described(self) -> tuple[dict[str, str], Mapping[str, Any]]:
        """The kind of each column, and the env's metadata."""
        try:
            with closing(self.env_factory()()) as env:
                spaces = env.observation_space.items()
                return {key: kind_of(Column(own.shape or (), np.dtype(own.dtype))) for key, own in spaces}, env.metadata
        except TypeError as error:
            raise PfpError(f"{self.id} cannot be made with task.kwargs={self.kwargs}: {error}") from error

    @property
    def max_steps(self) -> int | None:
        return self._spec.max_episode_steps if self.horizon is None else self.horizon

    @property
    def control_hz(self) -> float | None:
        return self._described[1].get("render_fps")

    @property
    def state_key(self) -> str | None:
        return choose_state_key(self._keys_of("vector"))

    @property
    def obs_presets(self) -> Mapping[str, Sequence[str]]:
        vectors, sensors = self._keys_of("vector"), {"pcd": self._keys_of("cloud"), "rgb": self._keys_of("image")}
        return {**{mode: vectors + keys for mode, keys in sensors.items() if keys}, "state": vectors}

    def recording_metadata(self) -> dict[str, Any]:
        return {
            **super().recording_metadata(),
            "task_identity": {"id": self.id, "horizon": self.horizon},
            "task_settings": {"id": self.id, "kwargs": self.kwargs},
        }

    def fitted_to(self, episodes: Episodes) -> Self:
        recorded = episodes.metadata.get("task_settings", {}).get("kwargs", {})
        return with_recorded_settings(
            replace(self, kwargs=self.kwargs or recorded), episodes, {"id": None, "kwargs": {}}
        )

    def _keys_of(self, kind: str) -> list[str]:
        return [key for key, own in self._described[0].items() if own == kind]

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        if videos and "rgb_array" not in self._described[1].get("render_modes", ()):
            log.warning("%s has no render mode rgb_array, so there are no videos.", self.id)
            videos = False
        # -1 leaves out gymnasium's own time limit, which would override `rollout.max_steps`.
        return partial(GymEnv, self._spec, {**self.kwargs, "max_episode_steps": -1}, videos)
