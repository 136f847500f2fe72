"""Stretches of recorded episodes, to be played again with noise on their actions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_NOISE_MEMORY = 0.7  # The correlation of one step's noise with the last one's. White noise would cancel itself.


@dataclass(frozen=True)
class Replays:
    """Draws a start and the actions that follow it. Both depend on the seed alone, so env and script agree.

    Attributes:
        recorded: The (step, state) states and (step, action) actions of episodes of at least `steps` steps.
        digests: Of those episodes' actions, by which training knows them.
        steps: The length of a stretch.
        most_noise: (action,) Each stretch draws its noise's standard deviation evenly from 0 to this.
    """

    recorded: Sequence[tuple[NDArray, NDArray]]
    digests: Sequence[str]
    steps: int
    most_noise: NDArray

    def draw(self, seed: int) -> tuple[NDArray, NDArray]:
        """Return a (state,) start and (steps, action) noisy actions."""
        rng = np.random.default_rng([seed, 2])
        states, actions = self.recorded[int(rng.integers(len(self.recorded)))]
        first_step = rng.integers(len(states) - self.steps + 1)
        stretch = actions[first_step : first_step + self.steps]

        noise = rng.normal(size=stretch.shape)
        for step in range(1, self.steps):
            noise[step] = _NOISE_MEMORY * noise[step - 1] + math.sqrt(1 - _NOISE_MEMORY**2) * noise[step]
        noisy_actions = stretch + rng.random() * self.most_noise * noise
        return states[first_step], noisy_actions.astype(np.float32)
