"""Push-T as DINO-WM poses it: bring the block and the agent to a goal's poses, by relative moves."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.sim.base import Frame, vector_spaces
from pfp.sim.reaching import Goals, ReachingEnv
from pfp.tasks.pusht.env import PushTEnv
from pfp.tasks.pusht.geometry import ARENA_SIZE, block_centre

ACTION_UNIT = 100.0  # px from the agent to its target
_NEAR, _NEAR_ANGLE = 20.0, np.pi / 9


def _turn(first: NDArray, second: NDArray) -> float:
    return float(abs((first[4] - second[4] + np.pi) % (2 * np.pi) - np.pi))


class PushTPoseEnv(ReachingEnv):
    """`state` is Push-T's. `agent_state` is the agent's position and its move in the last step, in pixels."""

    random_spread = 0.2

    def __init__(self, goals: Goals, camera: bool) -> None:
        super().__init__(goals)
        self._env = PushTEnv(camera)
        images = {"img": self._env.observation_space["img"]} if camera else {}
        self.observation_space = spaces.Dict({**vector_spaces({"state": (5,), "agent_state": (4,)}), **images})
        self.action_space = spaces.Box(-3, 3, (2,), np.float32)
        self._env.wanted_keys = ()

    def draw_state(self) -> NDArray:
        state = np.array([0, 0, *self.np_random.uniform(130, 380, 2), self.np_random.uniform(0, 2 * np.pi)])
        heading = self.np_random.uniform(0, 2 * np.pi)
        state[:2] = block_centre(state) + self.np_random.uniform(100, 150) * np.array(
            [np.cos(heading), np.sin(heading)]
        )
        return np.array([*state[:2].clip(20, ARENA_SIZE - 20), *state[2:]])

    def restore(self, state: NDArray) -> None:
        self._state, self._move = self._env.reset(options={"state": state})[0]["state"], np.zeros(2)

    def advance(self, action: NDArray) -> None:
        state = self._env.step(np.clip(self._state[:2] + ACTION_UNIT * action, 0, ARENA_SIZE))[0]["state"]
        self._state, self._move = state, state[:2] - self._state[:2]

    def observe(self, whole: bool = False) -> Frame:
        frame = {"state": self._state, "agent_state": np.array([*self._state[:2], *self._move], np.float32)}
        if "img" in self.observation_space.spaces and (whole or self.wants("img")):
            frame["img"] = self._env.camera_image()
        return frame

    def distance(self, state: NDArray, goal: NDArray) -> float:
        return max(float(np.linalg.norm(state[:4] - goal[:4])) / _NEAR, _turn(state, goal) / _NEAR_ANGLE)

    def describe(self, start: NDArray, goal: NDArray) -> dict[str, str]:
        stays = np.linalg.norm(start[2:4] - goal[2:4]) < _NEAR and _turn(start, goal) < _NEAR_ANGLE
        return {"goal": "block may stay" if stays else "block must move"}

    def render(self) -> Any:
        return self._env.render()


class PushTExplorer:
    """Heads for a random point on or about the block for a few steps, at a random speed."""

    def __init__(self, seed: int) -> None:
        self._generator, self._move = np.random.default_rng([seed, 1]), np.zeros(2)
        self._wanted: NDArray | None = None

    def __call__(self, frame: Frame) -> NDArray:
        state, generator = frame["state"].astype(np.float64), self._generator
        if self._wanted is None or generator.random() < 0.2:
            away = np.clip(block_centre(state) + generator.normal(0, 70, 2), 40, ARENA_SIZE - 40) - state[:2]
            self._wanted = away / (np.linalg.norm(away) + 1e-6) * generator.uniform(0.05, 0.45)
        self._move += 0.5 * (self._wanted - self._move) + generator.normal(0, 0.03, 2)
        return ((np.clip(state[:2] + ACTION_UNIT * self._move, 1, ARENA_SIZE - 1) - state[:2]) / ACTION_UNIT).astype(
            np.float32
        )
