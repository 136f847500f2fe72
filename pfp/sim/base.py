"""What pfp asks of a simulator beyond gymnasium's interface."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
from numpy.typing import NDArray

# The observation of one step, keyed like a dataset's columns.
Frame = dict[str, NDArray]
# What gymnasium's `step` returns: the frame, the reward, terminated, truncated and the info.
StepResult = tuple[Frame, float, bool, bool, dict[str, Any]]


class Simulator(gymnasium.Env):
    """A gymnasium env whose observations are keyed like a dataset's columns.

    A subclass keeps three promises:

    - The constructor only declares the spaces, because the training process calls it too. The first `reset` builds
      the simulation.
    - An episode depends on nothing but the seed of `reset` and the actions.
    - The info of `step` holds `success` and `score` (0 to 1), and any other numbers or labels worth keeping. Each
      describes the whole episode so far.

    Attributes:
        wanted_keys: The columns that will be read from the next frame, or None for all. A simulator may leave out
            costly columns that are not among them.
        restores_states: Whether it has `visit`, which goes to the states in a dataset's column `states`.
    """

    observation_space: gymnasium.spaces.Dict
    action_space: gymnasium.spaces.Box
    render_mode = "rgb_array"
    wanted_keys: Collection[str] | None = None
    restores_states: ClassVar[bool] = False

    def wants(self, key: str) -> bool:
        """Tell whether the next frame must hold the column `key`."""
        return self.wanted_keys is None or key in self.wanted_keys

    def visit(self, start: Mapping[str, Any], states: NDArray) -> list[Frame]:
        """Reset with the keywords `start`, and return the frame in each of the recorded (step, state) `states`."""
        raise NotImplementedError


def vector_spaces(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, gymnasium.Space]:
    """Declare an unbounded float32 space for each column, given its shape."""
    return {key: gymnasium.spaces.Box(-np.inf, np.inf, shape, np.float32) for key, shape in shapes.items()}


def image_spaces(sizes: Mapping[str, tuple[int, int]]) -> dict[str, gymnasium.Space]:
    """Declare an (h, w, 3) uint8 space for each column, given its height and width."""
    return {key: gymnasium.spaces.Box(0, 255, (*size, 3), np.uint8) for key, size in sizes.items()}


def sparse_reward_step(frame: Frame, success: bool) -> StepResult:
    """Build the result of `step` for a task that ends at its first success and gives no partial credit."""
    return frame, float(success), success, False, {"success": success, "score": float(success)}
