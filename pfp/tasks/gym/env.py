"""Any gymnasium env with array observations and actions, as a pfp simulator."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.sim.base import Frame, Simulator

_SUCCESS_KEYS = ("success", "is_success")


class GymEnv(Simulator):
    """A wrapper that names the env's observations as columns, and reports its outcome in pfp's terms.

    Each Box of a Dict is a column, and a lone Box is the column `state`. An episode succeeds once the info's `success`
    or `is_success` is true. Its score is the info's latest `score`, or else 1 for success. The sum of the rewards is
    the metric `return`. `reset`'s info may hold a `goal`, in the form of an observation.
    """

    def __init__(self, spec: EnvSpec, arguments: Mapping[str, Any], videos: bool) -> None:
        if videos:
            arguments = {**arguments, "render_mode": "rgb_array"}
        self._env = gymnasium.make(spec, **arguments)
        self._name = spec.id
        observation_space = self._env.observation_space
        action_space = self._env.action_space
        self._observes_dict = isinstance(observation_space, spaces.Dict)
        columns = self._by_column(observation_space)

        observes_boxes = all(isinstance(space, spaces.Box) for space in columns.values())
        if not (observes_boxes and isinstance(action_space, spaces.Box) and len(action_space.shape) == 1):
            raise PfpError(
                f"{spec.id} must take a flat Box and observe a Box or a Dict of them, "
                f"but takes {action_space} and observes {observation_space}."
            )
        self.observation_space = spaces.Dict(columns)
        self.action_space = action_space
        self.metadata = self._env.metadata

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        self._succeeded = False
        self._return = 0.0
        obs, info = self._env.reset(seed=seed, options=options)
        goal = info.get("goal")
        if isinstance(goal, type(obs)):
            return self._to_frame(obs), {"goal": self._to_frame(goal)}
        return self._to_frame(obs), {}

    def step(self, action: NDArray) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self._env.step(self._fit_to_action_space(action))
        if self._reports_success(info):
            self._succeeded = True
        self._return += float(reward)
        score = float(info.get("score", self._succeeded))
        if not 0 <= score <= 1:
            raise PfpError(f"{self._name} must keep its `score` between 0 and 1, and gave {score}.")
        outcome = {"success": self._succeeded, "score": score, "return": self._return}
        return self._to_frame(obs), float(reward), terminated, truncated, outcome

    def _fit_to_action_space(self, action: NDArray) -> NDArray:
        space = self.action_space
        if not np.issubdtype(space.dtype, np.floating):
            action = np.rint(action)
        return np.clip(action, space.low, space.high).astype(space.dtype)

    def _reports_success(self, info: Mapping[str, Any]) -> bool:
        for key in _SUCCESS_KEYS:
            if key in info:
                return bool(info[key])
        raise PfpError(f"{self._name} must report `success` or `is_success` in each step's info, and has {list(info)}.")

    def _by_column(self, obs_or_space: Any) -> dict[str, Any]:
        return dict(obs_or_space.items()) if self._observes_dict else {"state": obs_or_space}

    def _to_frame(self, obs: Any) -> Frame:
        """Copy an observation, since an env may reuse its arrays."""
        return {key: np.array(array) for key, array in self._by_column(obs).items()}

    def render(self) -> Any:
        return self._env.render() if self._env.render_mode else None

    def close(self) -> None:
        self._env.close()
