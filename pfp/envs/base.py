"""What pfp asks of a simulator beyond gymnasium's interface."""

from collections.abc import Collection

import gymnasium
from numpy.typing import NDArray

Frame = dict[str, NDArray]


class Simulator(gymnasium.Env):
    """An env whose observations are keyed like a dataset's columns.

    The constructor only declares the spaces, because the training process calls it too; the first `reset` builds the
    simulation. The episode follows from `reset`'s seed alone. `step` reports `success` and `score` (0 to 1) in its
    info, beside any other numbers worth keeping, each as it stands for the episode so far.
    """

    observation_space: gymnasium.spaces.Dict
    action_space: gymnasium.spaces.Box
    render_mode = "rgb_array"
    # The keys that will be read from the next observation (None: all). Costly ones outside it may be left out.
    wanted_keys: Collection[str] | None = None

    def wants(self, key: str) -> bool:
        return self.wanted_keys is None or key in self.wanted_keys
