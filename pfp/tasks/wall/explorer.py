"""The script that collects a world model's exploratory episodes of the two rooms."""

import numpy as np
from numpy.typing import NDArray

from pfp.sim.base import Frame
from pfp.tasks.wall.env import DOOR, LARGEST_ACTION, draw_place

_NEW_AIM_CHANCE = 0.15  # At each step.
_DOOR_CHANCE = 0.35  # Of a new aim. Few random ones would lead through it.
_DOOR_SPREAD = 3.0
_SLOWEST_ACTION = 0.2
_NOISE = 0.3


class WallExplorer:
    """Keeps a heading for a few steps, at a random speed: towards a random place, or towards the door."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng([seed, 1])
        self._move: NDArray | None = None

    def __call__(self, frame: Frame) -> NDArray:
        rng = self._rng
        if self._move is None or rng.random() < _NEW_AIM_CHANCE:
            aim = rng.normal(DOOR, _DOOR_SPREAD) if rng.random() < _DOOR_CHANCE else draw_place(rng)
            offset = aim - frame["state"]
            self._move = offset / np.linalg.norm(offset) * rng.uniform(_SLOWEST_ACTION, LARGEST_ACTION)
        return rng.normal(self._move, _NOISE).astype(np.float32)
