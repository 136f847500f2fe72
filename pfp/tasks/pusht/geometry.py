"""Push-T's geometry. A state is agent x, y and block x, y in pixels, then the block's angle in radians."""

import numpy as np
from numpy.typing import NDArray

ARENA_SIZE = 512.0
# In the block's frame: the bar's corners, then the stem's.
BLOCK_CORNERS = ((-60, 0), (60, 0), (60, 30), (-60, 30), (-15, 30), (15, 30), (15, 120), (-15, 120))
GOAL_STATE = np.array([300.0, 212.0, 256.0, 256.0, np.pi / 4])  # The agent stands behind the bar.
_CENTRE_OF_MASS = np.array([0.0, 45.0])


def start_state(seed: int) -> NDArray[np.float64]:
    """(5,): what the original benchmark passes to its simulator for this seed. gym-pusht's own seeds differ."""
    generator = np.random.RandomState(seed)
    agent = [generator.randint(50, 450) for _ in range(2)]
    block = [generator.randint(100, 400) for _ in range(2)]
    return np.array([*agent, *block, generator.randn() * 2 * np.pi - np.pi])


def state_to_restore(recorded: NDArray) -> NDArray[np.float64]:
    """(5,): what to pass to the simulator so that it ends up in the (5,) `recorded` state.

    The simulator places the block and then turns it about its centre of mass, which moves the block's origin.
    """
    state = np.array(recorded, dtype=np.float64)
    cos, sin = np.cos(state[4]), np.sin(state[4])
    state[2:4] += np.array([[cos, -sin], [sin, cos]]) @ _CENTRE_OF_MASS - _CENTRE_OF_MASS
    return state


def block_centre(state: NDArray) -> NDArray:
    """(2,): the block's centre of mass in a (5,) state."""
    return state_to_restore(state)[2:4] + _CENTRE_OF_MASS


def mirror_points(points: NDArray) -> NDArray:
    """Reflect (..., 2) pixels across the goal's axis of symmetry, the diagonal x + y = 512."""
    return ARENA_SIZE - points[..., ::-1]


def mirror_states(states: NDArray) -> NDArray:
    """Reflect (..., 5) states likewise."""
    angles = (np.pi / 2 - states[..., 4:]) % (2 * np.pi)
    return np.concatenate([mirror_points(states[..., :2]), mirror_points(states[..., 2:4]), angles], axis=-1)


def mirror_images(images: NDArray) -> NDArray:
    """Reflect (..., side, side, 3) pictures of the arena likewise."""
    return images[..., ::-1, ::-1, :].swapaxes(-3, -2)
