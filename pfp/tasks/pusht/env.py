"""gym-pusht, with the start states and the score of the original Push-T benchmark."""

import os
import warnings
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.sim.base import Frame, Simulator
from pfp.tasks.pusht.geometry import ARENA_SIZE, GOAL_STATE, start_state, state_to_restore

VIDEO_SIZE = 384


class PushTEnv(Simulator):
    """Observes `state` (5,), its first two columns as `agent_pos`, and with `camera` `img` (96, 96, 3).
    It takes the agent's target (2,) in pixels.

    `reset(options={"state": ...})` restores a recorded state in place of the seed's.
    """

    def __init__(self, camera: bool = False) -> None:
        sizes = {"state": 5, "agent_pos": 2}
        self.observation_space = spaces.Dict(
            {key: spaces.Box(-np.inf, np.inf, (size,), np.float32) for key, size in sizes.items()}
        )
        if camera:
            self.observation_space["img"] = spaces.Box(0, 255, (96, 96, 3), np.uint8)
        self.action_space = spaces.Box(0, ARENA_SIZE, (2,), np.float32)
        self._env: Any = None
        self._best_reward = self._best_coverage = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        super().reset(seed=seed)
        if self._env is None:
            os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
            with warnings.catch_warnings(action="ignore"):  # pygame imports the deprecated pkg_resources.
                from gym_pusht.envs import PushTEnv as Original
            self._env = Original(obs_type="state", visualization_width=VIDEO_SIZE, visualization_height=VIDEO_SIZE)
            goal, _ = self._env.reset(options={"reset_to_state": state_to_restore(GOAL_STATE)})
            self._goal = self._observe(goal, whole=True)
        if options and "state" in options:
            state = state_to_restore(options["state"])
        else:
            state = start_state(int(self.np_random.integers(2**32)) if seed is None else seed)
        self._best_reward = self._best_coverage = 0.0
        observed, _ = self._env.reset(options={"reset_to_state": state})
        self._env._last_action = None  # Or the first video frame shows the last episode's target.
        return self._observe(observed), {"goal": self._goal}

    def step(self, action: NDArray) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        observed, reward, solved, _, info = self._env.step(np.asarray(action, dtype=np.float64))
        self._best_reward = max(self._best_reward, float(reward))
        self._best_coverage = max(self._best_coverage, info["coverage"])
        outcome = {
            "success": bool(solved),
            "score": self._best_reward,
            "max_coverage": self._best_coverage,
            "final_coverage": info["coverage"],
        }
        return self._observe(observed), float(reward), bool(solved), False, outcome

    def _observe(self, state: NDArray, whole: bool = False) -> Frame:
        frame: Frame = {"state": state.astype(np.float32), "agent_pos": state[:2].astype(np.float32)}
        if "img" in self.observation_space.spaces and (whole or self.wants("img")):
            frame["img"] = self.camera_image()
        return frame

    def camera_image(self) -> NDArray[np.uint8]:
        return self._env._render()

    def render(self) -> Any:
        return self._env.render()
