"""A scripted expert for block pushing. Positions, directions and moves are (2,), in metres on the table."""

import numpy as np
from numpy.typing import NDArray

from pfp.sim.base import Frame
from pfp.tasks.blockpush.env import ACTION_UNIT, BLOCKS, PUSHER, SETPOINT, TARGETS, positions_in
from pfp.tasks.blockpush.scene import TARGET_RADIUS

# The pusher's distance from a block's centre, in metres.
_CONTACT_DISTANCE = 0.03  # When it pushes the block.
_ORBIT_RADIUS = 0.06  # When it goes round the block.
_PASSING_RADIUS = 0.075  # When it passes the other block.
_PUSHING_DISTANCE = _ORBIT_RADIUS + 0.02  # Within this it starts to push, if it is behind the block.
_BEHIND_COSINE = -0.8  # Of the angle at the block between the pusher and the target.

# In metres a step.
_TRAVEL_SPEED = 0.024
_PUSH_SPEED = 0.016
_NOISE = 0.002
_SLIP_SPREAD = 0.02

_SLIP_CHANCE = 0.08  # Of a sudden sideways move at a step, so that the data shows how to recover.
_LAG_CORRECTION = 0.5  # The share of the setpoint's lead over the pusher that each step takes back.
_RETREAT_GAIN = 10  # rad a metre, by which a pusher inside an obstacle's circle turns further away.


class BlockPushExpert:
    """Pushes one block into a target, and then the other. Its seed decides which goes first, and to which target."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng([seed, 1])
        self._block_order = self._rng.permutation(2)
        self._target_order = self._rng.permutation(2)
        self._first_is_placed = False

    def __call__(self, frame: Frame) -> NDArray:
        state = frame["state"].astype(np.float64)
        pusher = state[PUSHER]
        first_block, second_block = positions_in(state, BLOCKS)[self._block_order]
        first_target, second_target = positions_in(state, TARGETS)[self._target_order]

        # The first block is pushed well inside, and is returned to only if it has left its target.
        tolerance = TARGET_RADIUS if self._first_is_placed else TARGET_RADIUS / 2
        self._first_is_placed = _length(first_block - first_target) < tolerance
        if self._first_is_placed:
            move = _plan_move(pusher, second_block, second_target, other_block=first_block)
        else:
            move = _plan_move(pusher, first_block, first_target, other_block=second_block)

        move += _LAG_CORRECTION * (pusher - state[SETPOINT]) + self._rng.normal(0, _NOISE, 2)
        if self._rng.random() < _SLIP_CHANCE:
            move += _left_of(_unit(move)) * self._rng.normal(0, _SLIP_SPREAD)
        return np.clip(move / ACTION_UNIT, -1, 1).astype(np.float32)


def _plan_move(pusher: NDArray, block: NDArray, target: NDArray, other_block: NDArray) -> NDArray:
    """Push `block` towards `target` or, if the pusher is not behind it yet, go there round both blocks."""
    forward = _unit(target - block)
    offset = pusher - block
    if _unit(offset) @ forward < _BEHIND_COSINE and _length(offset) < _PUSHING_DISTANCE:
        return _push(offset, forward)

    behind_block = block - _ORBIT_RADIUS * forward
    direction = _unit(behind_block - pusher)
    direction = _steer_around(pusher, direction, block, _ORBIT_RADIUS, behind_block)
    direction = _steer_around(pusher, direction, other_block, _PASSING_RADIUS, behind_block)
    return direction * min(_TRAVEL_SPEED, _length(behind_block - pusher))


def _push(offset: NDArray, forward: NDArray) -> NDArray:
    """Advance, and steer back to the line from the target through the block. `offset` leads from block to pusher."""
    distance = _length(offset)
    left = _left_of(forward)
    sideways_error = offset @ left
    steering_gain = 1.0 if distance < 2 * _CONTACT_DISTANCE else 0.6
    advance = _PUSH_SPEED * forward * (1 - abs(sideways_error) / distance)
    return advance - sideways_error * left * steering_gain


def _steer_around(
    pusher: NDArray, direction: NDArray, obstacle: NDArray, radius: float, destination: NDArray
) -> NDArray:
    """Return `direction` or, if that cuts the obstacle's circle before the destination, the circle's nearer tangent."""
    to_obstacle = _unit(obstacle - pusher)
    left = _left_of(to_obstacle)
    distance = _length(obstacle - pusher)
    radius = min(radius, _length(destination - obstacle))  # The destination must stay outside the circle.

    tangent_angle = np.arcsin(min(1.0, radius / distance)) + _RETREAT_GAIN * max(0.0, radius - distance)
    angle = np.arctan2(direction @ left, direction @ to_obstacle)
    passes_by = abs(angle) >= tangent_angle
    stops_short = np.linalg.norm(destination - pusher) ** 2 < distance**2 - radius**2
    if passes_by or stops_short:
        return direction
    return np.cos(tangent_angle) * to_obstacle + np.copysign(np.sin(tangent_angle), angle) * left


def _length(vector: NDArray) -> float:
    return float(np.linalg.norm(vector))


def _unit(vector: NDArray) -> NDArray:
    return vector / max(_length(vector), 1e-9)


def _left_of(direction: NDArray) -> NDArray:
    return np.array([-direction[1], direction[0]])
