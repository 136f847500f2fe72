"""Any gymnasium env with array observations and actions."""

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
    """A Dict's Boxes are columns, and a lone Box is the column `state`.

    An episode succeeds once the info's `success` or `is_success` is true. Its score is the info's latest `score`, or
    else 1 for success. The sum of the rewards is the metric `return`. `reset`'s info may hold a `goal`, in the
    form of an observation.
    """

    def __init__(self, spec: EnvSpec, arguments: Mapping[str, Any], videos: bool) -> None:
        self._env = gymnasium.make(spec, **({**arguments, "render_mode": "rgb_array"} if videos else arguments))
        observed, acted = self._env.observation_space, self._env.action_space
        self._is_dict = isinstance(observed, spaces.Dict)
        columns = dict(observed.spaces) if isinstance(observed, spaces.Dict) else {"state": observed}
        if not (
            isinstance(acted, spaces.Box)
            and len(acted.shape) == 1
            and all(isinstance(own, spaces.Box) for own in columns.values())
        ):
            raise PfpError(
                f"{spec.id} must take a flat Box and observe a Box or a Dict of them, "
                f"but takes {acted} and observes {observed}."
            )
        self.observation_space, self.action_space, self._name = spaces.Dict(columns), acted, spec.id
        self.metadata = self._env.metadata

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        self._succeeded, self._return = False, 0.0
        observed, info = self._env.reset(seed=seed, options=options)
        return self._frame(observed), {"goal": self._frame(info["goal"])} if isinstance(
            info.get("goal"), type(observed)
        ) else {}

    def step(self, action: NDArray) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        limits = self.action_space
        action = action if np.issubdtype(limits.dtype, np.floating) else np.rint(action)
        action = np.clip(action, limits.low, limits.high).astype(limits.dtype)
        observed, reward, terminated, truncated, info = self._env.step(action)
        flags = [info[key] for key in _SUCCESS_KEYS if key in info]
        if not flags:
            raise PfpError(
                f"{self._name} must report `success` or `is_success` in each step's info, and has {list(info)}."
            )
        self._succeeded, self._return = self._succeeded or bool(flags[0]), self._return + float(reward)
        score = float(info.get("score", self._succeeded))
        if not 0 <= score <= 1:
            raise PfpError(f"{self._name} must keep its `score` between 0 and 1, and gave {score}.")
        outcome = {"success": self._succeeded, "score": score, "return": self._return}
        return self._frame(observed), float(reward), terminated, truncated, outcome

    def _frame(self, observed: Any) -> Frame:
        """Copied, since an env may reuse its arrays."""
        return {key: np.array(values) for key, values in (observed if self._is_dict else {"state": observed}).items()}

    def render(self) -> Any:
        return self._env.render() if self._env.render_mode else None

    def close(self) -> None:
        self._env.close()
