"""Push-T's datasets, in whichever form they were stored, as `PushTPoseEnv` would have recorded them."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.episodes import Column, Episodes
from pfp.data.views import EpisodesView
from pfp.tasks.pusht.geometry import AGENT, STATE_SIZE, VELOCITY
from pfp.tasks.pusht.pose_env import ACTION_UNIT

_DERIVED_COLUMNS = ("state", "action", "agent_state")
_READ_COLUMNS = ("state", "action", "rel_actions", "velocities")

# The agent's PD controller.
_POSITION_GAIN = 100.0  # 1/s²
_VELOCITY_GAIN = 20.0  # 1/s
_SUBSTEP = 0.01  # s
_SUBSTEPS = 10
# A move in pixels is about three times the way that the agent goes in a step, and one in action units a thirtieth.
_LEAST_RATIO_IN_PIXELS = 0.3


def has_velocities(episodes: Episodes) -> bool:
    return episodes.has("velocities") or _state_has_velocity(episodes)


def _state_has_velocity(episodes: Episodes) -> bool:
    return "state" in episodes.columns and episodes.columns["state"].shape == (VELOCITY.stop,)


def as_recorded_by_pose_env(episodes: Episodes, with_velocity: bool) -> Episodes:
    """Give a dataset with Push-T's states and actions the pose task's `state`, `agent_state` and `action`."""
    if episodes.has("agent_state") and _state_has_velocity(episodes) == with_velocity:
        return episodes
    return _PoseColumns(episodes, with_velocity, _form_of_actions(episodes))


def actions_are_targets(episodes: Episodes) -> bool:
    """Tell targets from moves by the first episode: targets lie nearer to the agent than to zero."""
    actions = episodes.read("action", 0)
    agent = episodes.read("state", 0)[:, AGENT]
    return not np.nanmean(np.abs(actions - agent)) > np.nanmean(np.abs(actions))


def _form_of_actions(episodes: Episodes) -> str:
    """Tell what the actions are: `targets`, moves in `pixels`, or moves in action `units`."""
    if episodes.has("agent_state"):
        return "units"
    if actions_are_targets(episodes):
        return "targets"
    way = np.abs(np.diff(episodes.read("state", 0)[:, AGENT], axis=0)).sum()
    if not (has_velocities(episodes) and way > 0):
        raise PfpError(
            f"{episodes.path} has no agent_state, so its actions must be targets in pixels, and they are not."
        )
    are_pixels = np.abs(episodes.read("action", 0)[:-1]).sum() > _LEAST_RATIO_IN_PIXELS * way
    return "pixels" if are_pixels else "units"


def velocities_from(agent: NDArray, moves: NDArray) -> NDArray:
    """Work out the (step, 2) velocities in px/s of an agent that starts at rest.

    Nothing that the agent touches slows it, so they follow from its (step, 2) positions and its moves in pixels.
    """
    velocities = np.zeros(agent.shape)
    for step in range(len(agent) - 1):
        to_go = moves[step].astype(np.float64)
        velocity = velocities[step].copy()
        for _ in range(_SUBSTEPS):
            velocity += _SUBSTEP * (_POSITION_GAIN * to_go - _VELOCITY_GAIN * velocity)
            to_go -= _SUBSTEP * velocity
        velocities[step + 1] = velocity
    return velocities


class _PoseColumns(EpisodesView):
    def __init__(self, source: Episodes, with_velocity: bool, form_of_actions: str) -> None:
        super().__init__(source)
        self._with_velocity = with_velocity
        self._form_of_actions = form_of_actions
        self.metadata = {**source.metadata, "task": "pusht_pose"}
        self.columns["state"] = Column((VELOCITY.stop if with_velocity else STATE_SIZE,), np.dtype(np.float32))
        self.columns["agent_state"] = Column((4,), np.dtype(np.float32))
        self._read_columns = [column for column in _READ_COLUMNS if source.has(column)]

    def __reduce__(self) -> tuple:
        return type(self), (self._source, self._with_velocity, self._form_of_actions)

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        if column not in _DERIVED_COLUMNS:
            return self._source.read(column, episode, start, stop)
        state = self._source.read("state", episode)
        agent = state[:, AGENT]
        if column == "action":
            rows = self._actions(episode, agent)
        elif self._with_velocity:
            pose = agent if column == "agent_state" else state[:, :STATE_SIZE]
            rows = np.hstack([pose, self._velocities(episode, state)])
        elif column == "agent_state":
            rows = np.hstack([agent, np.diff(agent, axis=0, prepend=agent[:1])])
        else:
            rows = state[:, :STATE_SIZE]
        return rows[start:stop]

    def _actions(self, episode: int, agent: NDArray) -> NDArray:
        if self._source.has("rel_actions"):  # The papers train on these, where a folder has both.
            return self._source.read("rel_actions", episode) / ACTION_UNIT
        actions = self._source.read("action", episode)
        if self._form_of_actions == "units":
            return actions
        return (actions - agent if self._form_of_actions == "targets" else actions) / ACTION_UNIT

    def _velocities(self, episode: int, state: NDArray) -> NDArray:
        if self._source.has("velocities"):
            return self._source.read("velocities", episode)
        if _state_has_velocity(self._source):
            return state[:, VELOCITY]
        agent = state[:, AGENT]
        return velocities_from(agent, ACTION_UNIT * self._actions(episode, agent))

    def files(self, column: str, episode: int) -> Iterable[Path]:
        columns = self._read_columns if column in _DERIVED_COLUMNS else [column]
        return [file for stored in columns for file in self._source.files(stored, episode)]

    def episode_stamps(self, column: str) -> list[str]:
        if column not in _DERIVED_COLUMNS:
            return super().episode_stamps(column)
        return self._derived_stamps((column, self._with_velocity, self._form_of_actions), *self._read_columns)
