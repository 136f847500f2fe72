"""What pfp asks of a simulator beyond gymnasium's interface."""

from collections.abc import Collection, Mapping

import gymnasium
import numpy as np
from numpy.typing import NDArray

Frame = dict[str, NDArray]


def vector_spaces(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, gymnasium.Space]:
    return {key: gymnasium.spaces.Box(-np.inf, np.inf, shape, np.float32) for key, shape in shapes.items()}


def image_spaces(sizes: Mapping[str, tuple[int, int]]) -> dict[str, gymnasium.Space]:
    return {key: gymnasium.spaces.Box(0, 255, (*size, 3), np.uint8) for key, size in sizes.items()}


class Simulator(gymnasium.Env):
    """An env whose observations are keyed like a dataset's columns.

    The constructor only declares the spaces, because the training process calls it too; the first `reset` builds the
    simulation. The episode follows from `reset`'s seed alone. `step` reports `success` and `score` (0 to 1) in its
    info, beside any other numbers or labels worth keeping, each as it stands for the episode so far.
    """

    observation_space: gymnasium.spaces.Dict
    action_space: gymnasium.spaces.Box
    render_mode = "rgb_array"
    # The keys that will be read from the next observation (None: all). Costly ones outside it may be left out.
    wanted_keys: Collection[str] | None = None

    def wants(self, key: str) -> bool:
        return self.wanted_keys is None or key in self.wanted_keys
