"""The script that collects a world model's exploratory episodes of Push-T."""

import numpy as np
from numpy.typing import NDArray

from pfp.sim.base import Frame
from pfp.tasks.pusht.geometry import AGENT, ARENA_SIZE, block_centre
from pfp.tasks.pusht.pose_env import ACTION_UNIT

_NEW_AIM_CHANCE = 0.2  # At each step.
_AIM_SPREAD = 70  # px about the block's centre
_AIM_MARGIN = 40  # px from the walls
_SPEED_RANGE = (0.05, 0.45)  # In action units, as is the noise.
_NOISE = 0.03
_RESPONSE = 0.5  # The share of the way to the wanted move that one step makes up.


class PushTExplorer:
    """Heads for a random point on or about the block for a few steps, at a random speed."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng([seed, 1])
        self._move = np.zeros(2)
        self._wanted_move: NDArray | None = None

    def __call__(self, frame: Frame) -> NDArray:
        state = frame["state"].astype(np.float64)
        if self._wanted_move is None or self._rng.random() < _NEW_AIM_CHANCE:
            self._wanted_move = self._draw_move(state)
        self._move += _RESPONSE * (self._wanted_move - self._move) + self._rng.normal(0, _NOISE, 2)

        agent = state[AGENT]
        target = np.clip(agent + ACTION_UNIT * self._move, 1, ARENA_SIZE - 1)
        return ((target - agent) / ACTION_UNIT).astype(np.float32)

    def _draw_move(self, state: NDArray) -> NDArray:
        aim = block_centre(state) + self._rng.normal(0, _AIM_SPREAD, 2)
        offset = np.clip(aim, _AIM_MARGIN, ARENA_SIZE - _AIM_MARGIN) - state[AGENT]
        direction = offset / (np.linalg.norm(offset) + 1e-6)
        return direction * self._rng.uniform(*_SPEED_RANGE)
