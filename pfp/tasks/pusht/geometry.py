"""Push-T's geometry.

A state is (5,): the agent's x and y and the block's x and y, in pixels, then the block's angle in radians.
"""

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

STATE_SIZE = 5
AGENT = slice(0, 2)
BLOCK = slice(2, 4)
ANGLE = 4
VELOCITY = slice(5, 7)  # The agent's, in px/s, where a state goes on to hold it.

ARENA_SIZE = 512.0
# In the block's frame: the bar's corners, then the stem's.
BLOCK_CORNERS = ((-60, 0), (60, 0), (60, 30), (-60, 30), (-15, 30), (15, 30), (15, 120), (-15, 120))
CENTRE_OF_MASS = np.array([0.0, 45.0])  # In the block's frame too.
GOAL_STATE = np.array([300.0, 212.0, 256.0, 256.0, np.pi / 4])  # The agent stands behind the bar.


def start_state(seed: int) -> NDArray[np.float64]:
    """Draw the (5,) state that the original benchmark passes to its simulator. gym-pusht draws another from a seed."""
    rng = np.random.RandomState(seed)
    agent = [rng.randint(50, 450), rng.randint(50, 450)]
    block = [rng.randint(100, 400), rng.randint(100, 400)]
    angle = rng.randn() * 2 * np.pi - np.pi
    return np.array([*agent, *block, angle])


def state_to_restore(recorded: NDArray) -> NDArray[np.float64]:
    """Return the (5,) state to pass to the simulator so that it ends up in the (5,) state `recorded`.

    The simulator places the block and then turns it about its centre of mass, which moves the block's origin.
    """
    state = np.array(recorded[:STATE_SIZE], dtype=np.float64)
    cos = np.cos(state[ANGLE])
    sin = np.sin(state[ANGLE])
    rotation = np.array([[cos, -sin], [sin, cos]])
    state[BLOCK] += rotation @ CENTRE_OF_MASS - CENTRE_OF_MASS
    return state


def block_centre(state: NDArray) -> NDArray:
    """Locate the block's centre of mass in a (5,) state, as (2,) pixels."""
    return state_to_restore(state)[BLOCK] + CENTRE_OF_MASS


def mirror_points(points: NDArray) -> NDArray:
    """Reflect (..., 2) pixels across the goal's axis of symmetry, the diagonal x + y = 512."""
    return ARENA_SIZE - points[..., ::-1]


def mirror_states(states: NDArray) -> NDArray:
    """Reflect (..., 5) states across the goal's axis of symmetry."""
    agents = mirror_points(states[..., AGENT])
    blocks = mirror_points(states[..., BLOCK])
    angles = (np.pi / 2 - states[..., ANGLE:]) % (2 * np.pi)
    return np.concatenate([agents, blocks, angles], axis=-1)


def mirror_images(images: NDArray) -> NDArray:
    """Reflect square (..., h, w, c) pictures of the arena across the goal's axis of symmetry."""
    half_turned = images[..., ::-1, ::-1, :]
    return rearrange(half_turned, "... h w c -> ... w h c")
