"""The task `gym`, for a user's own gymnasium env."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, cast

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from pfp.core.errors import PfpError, require_choice, require_count, suggest
from pfp.data.columns import Reading, classify_column
from pfp.data.episodes import Episodes
from pfp.data.infer_spec import choose_state_key
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import SimulatedTask, with_recorded_settings
from pfp.tasks.compatibility import observed_columns
from pfp.tasks.gym.env import GymEnv

log = logging.getLogger(__name__)

_NO_TIME_LIMIT = -1  # gymnasium's own limit would override `rollout.max_steps`.


@dataclass(frozen=True)
class _EnvDescription:
    readings: dict[str, Reading]  # Of each observed column.
    metadata: Mapping[str, Any]


@dataclass(frozen=True)
class GymTask(SimulatedTask):
    """A registered gymnasium env, whose columns and control rate are read from the env itself.

    A subclass may set `state_layout`, `action_layout`, `obs_presets` and `metric`, and supply `expert`.

    Attributes:
        id: The name under which the env is registered.
        kwargs: The keywords for its constructor.
        horizon: The number of steps in an episode. None stands for its registered `max_episode_steps`.
    """

    id: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    horizon: int | None = None

    name: ClassVar[str] = "gym"
    metric = "success_rate"
    other_metrics = ("return",)
    state_layout = ()
    action_layout = ()
    position_unit = "units"
    replay_tolerance = 1e-3
    has_goals = True
    packages = ("gymnasium",)

    def __post_init__(self) -> None:
        if not isinstance(self.kwargs, Mapping):
            raise PfpError(f"task.kwargs must hold keys, as in +task.kwargs.size=3, but is {self.kwargs!r}.")
        require_choice("A task's metric", self.metric, ("success_rate", "score"))
        require_count(f"task.horizon, or else the max_episode_steps of {self.id},", self.max_steps)

    @property
    def max_steps(self) -> int:
        if self.horizon is not None:
            return self.horizon
        return cast(int, self._env_spec.max_episode_steps)  # `__post_init__` refuses None.

    @property
    def control_hz(self) -> float | None:
        return self._description.metadata.get("render_fps")

    @property
    def state_key(self) -> str | None:  # type: ignore[override]  # An env may observe no state.
        return choose_state_key(self._keys_of_kind("vector"))

    @property
    def obs_presets(self) -> Mapping[str, Sequence[str]]:
        # A column of unknown kind is in every preset, so that the user is asked what it is.
        unsettled = [key for key, reading in self._description.readings.items() if reading.may_be(("cloud", "image"))]
        vector_keys = self._keys_of_kind("vector") + unsettled
        presets = {}
        for mode, kind in (("pcd", "cloud"), ("rgb", "image")):
            sensor_keys = self._keys_of_kind(kind)
            if sensor_keys:
                presets[mode] = vector_keys + sensor_keys
        presets["state"] = vector_keys
        if depth_keys := self._keys_of_kind("depth"):
            presets["depth"] = vector_keys + depth_keys
        return presets

    def recording_metadata(self) -> dict[str, Any]:
        return {
            **super().recording_metadata(),
            "task_identity": {"id": self.id, "horizon": self.horizon},
            "task_settings": {"id": self.id, "kwargs": self.kwargs},
        }

    def fitted_to(self, episodes: Episodes) -> Self:
        recorded_kwargs = episodes.metadata.get("task_settings", {}).get("kwargs", {})
        task = replace(self, kwargs=self.kwargs or recorded_kwargs)
        return with_recorded_settings(task, episodes, {"id": None, "kwargs": {}})

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        if videos and "rgb_array" not in self._description.metadata.get("render_modes", ()):
            log.warning("%s has no render mode rgb_array, so there are no videos.", self.id)
            videos = False
        arguments = {**self.kwargs, "max_episode_steps": _NO_TIME_LIMIT}
        return partial(GymEnv, self._env_spec, arguments, videos)

    @property
    def _env_spec(self) -> EnvSpec:
        # Not gymnasium's own lookup, which imports the module in "module:Name": an id may come from a bundle.
        if self.id not in gymnasium.registry:
            suggestion = suggest(str(self.id), gymnasium.registry) if self.id else ""
            close_match = suggestion if suggestion.startswith("Did") else ""  # The whole registry is too long to list.
            raise PfpError(
                f"task.id={self.id} is not a registered gymnasium env. Name the module that registers it with "
                f"plugins=[module]. {close_match}"
            )
        return gymnasium.registry[self.id]

    @cached_property
    def _description(self) -> _EnvDescription:
        """What building the env once tells of it."""
        try:
            with closing(self.env_factory()()) as env:
                readings = {  # A frame of -1 is evidence of no kind.
                    key: classify_column(key, column, partial(np.full, column.shape, -1.0))
                    for key, column in observed_columns(env).items()
                }
                return _EnvDescription(readings, env.metadata)
        except TypeError as error:
            raise PfpError(f"{self.id} cannot be made with task.kwargs={self.kwargs}: {error}") from error

    def _keys_of_kind(self, kind: str) -> list[str]:
        readings = self._description.readings
        return [key for key, reading in readings.items() if reading.kind and reading.kind.value == kind]
