"""Telling an angle that passes its seam from a gripper that snaps between two ends about a turn apart.

An angle arrives at the seam and goes on beyond it at the same speed, or trembles across it. A gripper rests on both
sides of its jump. The functions take `steps`, (jump, 2 * REACH + 1): the changes with each jump in their middle.
"""

import numpy as np
from numpy.typing import NDArray

REACH = 8
_TREMBLING_REACH = 3


def wrapped(angles: NDArray, turn: float) -> NDArray:
    """Wrap angles to within half a turn of zero. `turn` is a full turn in their unit."""
    return angles - turn * np.round(angles / turn)


def passes_the_seam(steps: NDArray, turn: float) -> NDArray[np.bool_]:
    """Tell which jumps are the steps of an angle with this period."""
    moves = wrapped(steps, turn)
    fastest = _fastest_beside(moves)
    is_continuous = np.abs(moves[:, REACH]) <= 2 * fastest
    near_jumps = np.abs(steps[:, REACH - _TREMBLING_REACH : REACH + _TREMBLING_REACH + 1]) > turn / 2
    trembles = near_jumps.sum(axis=1) > 1
    return is_continuous & (trembles | (_travel(steps, moves).sum(axis=0) > 2 * fastest))


def step_size(steps: NDArray, turn: float) -> float:
    """Return the typical largest move at a jump and around it, taken the short way round."""
    return float(np.median(np.abs(wrapped(steps, turn)).max(axis=1)))


def measured_period(steps: NDArray) -> tuple[float, float] | None:
    """Estimate the period of a number that moves steadily through three or more jumps, and the error of that."""
    speeds = (steps[:, REACH - 1] + steps[:, REACH + 1]) / 2
    period = float(np.median(np.abs(steps[:, REACH] - speeds))) if len(steps) >= 3 else 0.0
    if not period:
        return None
    moves = wrapped(steps, period)
    is_steady = (_travel(steps, moves) > 2 * _fastest_beside(moves)).all(axis=0)
    return (period, float(np.median(np.abs(speeds)))) if is_steady.mean() >= 0.6 else None


def _fastest_beside(moves: NDArray) -> NDArray:
    return np.abs(np.delete(moves, REACH, axis=1)).max(axis=1)


def _travel(steps: NDArray, moves: NDArray) -> NDArray:
    """Return (2, jump): how far the number came towards the seam before each jump, and went on from it after."""
    onwards = moves * -np.sign(steps[:, REACH, None])  # An angle that rises jumps down.
    sides = (onwards[:, REACH - 1 :: -1], onwards[:, REACH + 1 :])
    return np.array([side.cumsum(axis=1).max(axis=1, initial=0) for side in sides])
