"""The script that collects a world model's exploratory episodes of the maze."""

import numpy as np
from numpy.typing import NDArray

from pfp.sim.base import Frame

_NEW_FORCE_CHANCE = 0.2  # At each step.
_LARGEST_FORCE = 1.2  # Past the actions' limit of 1, so that full force is common.
_NOISE = 0.2


class MazeExplorer:
    """Holds a random force for a few steps, with noise on top."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng([seed, 1])
        self._force = self._rng.uniform(-1, 1, 2)

    def __call__(self, frame: Frame) -> NDArray:
        if self._rng.random() < _NEW_FORCE_CHANCE:
            self._force = self._rng.uniform(-_LARGEST_FORCE, _LARGEST_FORCE, 2)
        noisy_force = self._force + self._rng.normal(0, _NOISE, 2)
        return np.clip(noisy_force, -1, 1).astype(np.float32)
