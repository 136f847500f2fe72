"""A scripted expert for block pushing."""

import numpy as np
from numpy.typing import NDArray

from pfp.sim.base import Frame
from pfp.tasks.blockpush.env import NEAR, STEP

_TOUCH, _ORBIT, _BERTH = 0.03, 0.06, 0.075  # m from a block's centre: pushing it, going round it, passing it.
_TRAVEL, _PUSH, _NOISE = 0.024, 0.016, 0.002  # m a step
_SLIP, _SLIP_CHANCE = 0.02, 0.08


def _unit(vector: NDArray) -> NDArray:
    return vector / max(float(np.linalg.norm(vector)), 1e-9)


def _left_of(direction: NDArray) -> NDArray:
    return np.array([-direction[1], direction[0]])


class BlockPushExpert:
    """Its seed decides which block goes first, and to which target."""

    def __init__(self, seed: int) -> None:
        self._generator = np.random.default_rng([seed, 1])
        self._plan = list(zip(self._generator.permutation(2), self._generator.permutation(2), strict=True))
        self._stage = 0

    def __call__(self, frame: Frame) -> NDArray:
        pusher, sent, *places = frame["state"][:12].astype(np.float64).reshape(6, 2)
        first = np.linalg.norm(places[self._plan[0][0]] - places[2 + self._plan[0][1]])
        self._stage = int(first < (NEAR if self._stage else NEAR / 2))
        block, target = self._plan[self._stage]
        move = _move(pusher, places[block], places[2 + target], places[1 - block])
        move += 0.5 * (pusher - sent) + self._generator.normal(0, _NOISE, 2)
        if self._generator.random() < _SLIP_CHANCE:  # So that the data shows how to recover.
            move += _left_of(_unit(move)) * self._generator.normal(0, _SLIP)
        return np.clip(move / STEP, -1, 1).astype(np.float32)


def _move(pusher: NDArray, block: NDArray, target: NDArray, other: NDArray) -> NDArray:
    ahead, offset = _unit(target - block), pusher - block
    distance, outwards = float(np.linalg.norm(offset)), _unit(offset)
    if outwards @ ahead < -0.8 and distance < _ORBIT + 0.02:  # Behind the block.
        aside = offset @ _left_of(ahead)
        return _PUSH * ahead * (1 - abs(aside) / distance) - aside * _left_of(ahead) * (
            1.0 if distance < 2 * _TOUCH else 0.6
        )
    behind = block - _ORBIT * ahead
    direction = _around(pusher, _unit(behind - pusher), block, _ORBIT, behind)
    direction = _around(pusher, direction, other, _BERTH, behind)
    return direction * min(_TRAVEL, float(np.linalg.norm(behind - pusher)))


def _around(pusher: NDArray, direction: NDArray, obstacle: NDArray, radius: float, end: NDArray) -> NDArray:
    """`direction`, or the tangent to the obstacle's circle if it would cut that before the `end`."""
    towards, distance = _unit(obstacle - pusher), float(np.linalg.norm(obstacle - pusher))
    radius = min(radius, float(np.linalg.norm(end - obstacle)))
    clear = np.arcsin(min(1.0, radius / distance)) + 10 * max(0.0, radius - distance)
    angle = np.arctan2(direction @ _left_of(towards), direction @ towards)
    if abs(angle) >= clear or np.linalg.norm(end - pusher) ** 2 < distance**2 - radius**2:
        return direction
    return np.cos(clear) * towards + np.copysign(np.sin(clear), angle) * _left_of(towards)
