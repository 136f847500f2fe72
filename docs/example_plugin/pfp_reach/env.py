"""A plain gymnasium env: a point must reach a ball that it sees as a cloud."""

import gymnasium
import numpy as np
from gymnasium import spaces

MAX_MOVE = 0.1  # m a step
RADIUS = 0.06  # m


class ReachEnv(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        shapes = {"state": (3,), "cloud": (32, 3)}
        self.observation_space = spaces.Dict({key: spaces.Box(-9, 9, shape) for key, shape in shapes.items()})
        self.action_space = spaces.Box(-MAX_MOVE, MAX_MOVE, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._position, self._ball = self.np_random.uniform(-0.5, 0.5, (2, 3))
        frame = self._observe()
        goal = {**frame, "state": self._ball.astype(np.float32)}  # Only a model that works towards goals reads it.
        return frame, {"goal": goal}

    def step(self, action):
        self._position = self._position + action
        reached = bool(np.linalg.norm(self._position - self._ball) < RADIUS)
        return self._observe(), float(reached), reached, False, {"success": reached}

    def render(self):
        picture = np.zeros((64, 64, 3), np.uint8)
        for channel, place in enumerate([self._ball, self._position]):
            row, column = (30 + 50 * place[:2]).clip(0, 60).astype(int)
            picture[row : row + 4, column : column + 4, channel] = 255
        return picture

    def _observe(self):
        directions = self.np_random.normal(size=(32, 3))
        cloud = self._ball + RADIUS * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        return {"state": self._position.astype(np.float32), "cloud": cloud.astype(np.float32)}
