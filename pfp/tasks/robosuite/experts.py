"""Scripted experts, which read the object's true pose.

Each decides from the present frame alone, so a policy can imitate it without memory. Its path wanders where there is
room, so that the demonstrations also show how to come back from an error.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from pfp.geometry.poses import matrix_from_6d, pack_pose, unpack_pose
from pfp.sim.base import Frame
from pfp.sim.robosuite.base import FINGER_GAP
from pfp.tasks.robosuite.scenes import TABLE_HEIGHT

# Lengths are in metres.
_POINTING_DOWN = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, -1.0]])
_UP = np.array([0.0, 0.0, 1.0])
_MAX_LEAD = 0.06  # Between the gripper and its target, which sets the speed.
_MAX_TURN = 0.4  # rad, likewise
_HOVER = 0.08
_GRASP_TOLERANCE = 0.012
_WANDER = 0.012
_OPEN, _CLOSED = 1.0, 0.0


def _yawed(angle: float) -> NDArray:
    return Rotation.from_euler("z", angle).as_matrix()


def _wrapped(angle: float, period: float) -> float:
    return (angle + period / 2) % period - period / 2


def _angle_between(first: NDArray, second: NDArray) -> float:
    return float(Rotation.from_matrix(first @ second.T).magnitude())


def _distance(offset: NDArray) -> float:
    return float(np.linalg.norm(offset))


class _Expert:
    def __init__(self, seed: int) -> None:
        self._generator = np.random.default_rng([seed, 1])
        self._wander: NDArray = np.zeros(3)

    def __call__(self, frame: Frame) -> NDArray[np.float32]:
        self._position, self._rotation, openness = unpack_pose(frame["robot_state"])
        self._gap = openness * FINGER_GAP
        return self._decide(frame)

    def _decide(self, frame: Frame) -> NDArray[np.float32]:
        raise NotImplementedError

    def _command(self, goal: NDArray, rotation: NDArray, openness: float, room: float) -> NDArray[np.float32]:
        """A pose on the way to `goal` (3,). It wanders less when there is under 5 cm of `room`."""
        lead = 1.5 * (goal - self._position)
        lead *= min(1.0, _MAX_LEAD / max(_distance(lead), 1e-9))
        self._wander = 0.8 * self._wander + 0.6 * self._generator.normal(0, _WANDER, 3)
        return pack_pose(self._position + lead + self._wander * min(1.0, room / 0.05), rotation, openness)

    def _turn_towards(self, rotation: NDArray) -> NDArray:
        turn = Rotation.from_matrix(rotation @ self._rotation.T).as_rotvec()
        turn *= min(1.0, _MAX_TURN / max(_distance(turn), 1e-9))
        return Rotation.from_rotvec(turn).as_matrix() @ self._rotation

    def _is_closing_on(self, grasp: NDArray) -> bool:
        distance = _distance(grasp - self._position)
        return distance < _GRASP_TOLERANCE or (distance < 2 * _GRASP_TOLERANCE and self._gap < 0.9 * FINGER_GAP)

    def _approach(self, grasp: NDArray, rotation: NDArray, hover: float = _HOVER) -> NDArray:
        """Where to go: down a funnel onto `grasp` (3,), as the position and the (3, 3) `rotation` come right."""
        misalignment = _distance((grasp - self._position)[:2]) + 0.05 * _angle_between(rotation, self._rotation)
        return grasp + _UP * np.clip(3 * (misalignment - 0.015), 0, hover)


class LiftExpert(_Expert):
    """Aligns above the cube, descends, grasps and lifts."""

    _HOLDING_GAP = 0.048  # The widest cube is 0.044.

    def _decide(self, frame: Frame) -> NDArray[np.float32]:
        cube, axis = frame["cube_pose"][:3].astype(np.float64), matrix_from_6d(frame["cube_pose"][3:])[:, 0]
        # A cube looks the same every quarter turn, so the nearest of its four yaws will do.
        aligned = _yawed(_wrapped(np.arctan2(axis[1], axis[0]), np.pi / 2)) @ _POINTING_DOWN
        closing = self._is_closing_on(cube)
        if closing and self._gap < self._HOLDING_GAP:
            goal = np.array([*self._position[:2], TABLE_HEIGHT + 0.25])
        else:
            goal = cube if closing else self._approach(cube, aligned)
        return self._command(goal, aligned, _CLOSED if closing else _OPEN, _distance(cube - self._position))


class CanExpert(_Expert):
    """Grasps the can near its top, carries it over the walls, and lets it go in its compartment."""

    _COMPARTMENT = np.array([0.1975, 0.4025, 0.9])  # Where the gripper opens.
    _CARRY_HEIGHT = 1.01
    _HOLDING_GAP = 0.056  # The can is 0.05 wide.

    def _decide(self, frame: Frame) -> NDArray[np.float32]:
        can, position = frame["can_pose"][:3].astype(np.float64), self._position
        grasp, way_left = can + 0.02 * _UP, _distance((self._COMPARTMENT - can)[:2])
        if way_left < 0.06 and can[2] < 0.905:
            rise = 0.05 if self._gap > 0.065 else 0.0
            return self._command(position + rise * _UP, _POINTING_DOWN, _OPEN, 0.0)
        closing = self._is_closing_on(grasp)
        if closing and self._gap < self._HOLDING_GAP:
            goal = self._COMPARTMENT + _UP * np.clip(4 * (way_left - 0.03), 0, self._CARRY_HEIGHT - 0.9)
            if way_left > 0.1:  # It moves sideways only as the can clears the walls.
                across = (goal - position)[:2] * _MAX_LEAD / way_left
                goal[:2] = position[:2] + across * np.clip((can[2] - 0.89) / 0.07, 0, 1)
            return self._command(goal, _POINTING_DOWN, _CLOSED, 0.03)
        goal = grasp if closing else self._approach(grasp, _POINTING_DOWN, hover=0.1)
        return self._command(goal, _POINTING_DOWN, _CLOSED if closing else _OPEN, _distance(grasp - position))


class SquareExpert(_Expert):
    """Grasps the nut by its handle, squares it up above the peg, and lets it go part of the way down."""

    _PEG_TOP = np.array([0.23, 0.1, 0.95])
    _HANDLE = 0.06  # From the nut's centre.
    _HOLDING_GAP = 0.036  # The handle is 0.032 wide.
    _FINAL_HEADINGS = (np.pi, np.pi / 2, -np.pi / 2)  # A handle that points away from the robot is out of its reach.

    def _decide(self, frame: Frame) -> NDArray[np.float32]:
        nut, axes = frame["nut_pose"][:3].astype(np.float64), matrix_from_6d(frame["nut_pose"][3:].astype(np.float64))
        position, heading = self._position, np.arctan2(axes[1, 0], axes[0, 0])
        if _distance((self._PEG_TOP - nut)[:2]) < 0.015 and nut[2] < self._PEG_TOP[2] - 0.04:
            rise = 0.05 if self._gap > 0.05 else 0.0
            return self._command(position + rise * _UP, self._rotation, _OPEN, 0.0)
        grasp = nut + self._HANDLE * axes[:, 0]
        closing = self._is_closing_on(grasp)
        if closing and self._gap < self._HOLDING_GAP:
            return self._carry(nut, axes, heading)
        # The fingers are alike, so the nearer of two yaws will do.
        own_yaw = np.arctan2(self._rotation[1, 1], self._rotation[0, 1])
        aligned = _yawed(own_yaw + _wrapped(heading - own_yaw, np.pi)) @ _POINTING_DOWN
        goal = grasp if closing else self._approach(grasp, aligned)
        return self._command(
            goal, self._turn_towards(aligned), _CLOSED if closing else _OPEN, _distance(grasp - position)
        )

    def _carry(self, nut: NDArray, axes: NDArray, heading: float) -> NDArray[np.float32]:
        squared = _yawed(min(self._FINAL_HEADINGS, key=lambda final: abs(_wrapped(final - heading, 2 * np.pi))))
        across, height = (self._PEG_TOP - nut)[:2], nut[2] - self._PEG_TOP[2]
        misalignment = _distance(across) + 0.03 * _angle_between(squared, axes)
        is_on_peg = height < 0.005 and _distance(across) < 0.012
        wanted_height = -0.06 if is_on_peg else np.clip(8 * (misalignment - 0.008), -0.03, 0.04)
        if _distance(across) > 0.02:  # It nears the peg only as the nut clears it.
            across = across * min(1.0, _MAX_LEAD / _distance(across)) * np.clip((height + 0.09) / 0.11, 0, 1) ** 2
        goal = self._position + np.array([*across, wanted_height - height])
        rotation = self._turn_towards(squared @ axes.T @ self._rotation) if height > -0.1 else self._rotation
        return self._command(goal, rotation, _CLOSED, 0.4 * misalignment)


def as_deltas(expert: Callable[[Frame], NDArray]) -> Callable[[Frame], NDArray]:
    """`expert` with robomimic's actions (7,): a move in units of 5 cm, a turn in units of 0.5 rad, and 1 to grip."""

    def act(frame: Frame) -> NDArray[np.float32]:
        (position, rotation, _), (target, orientation, openness) = map(
            unpack_pose, (frame["robot_state"], expert(frame))
        )
        move, turn = (target - position) / 0.05, Rotation.from_matrix(orientation @ rotation.T).as_rotvec() / 0.5
        within_limits = [part / max(1.0, np.abs(part).max()) for part in (move, turn)]
        return np.concatenate([*within_limits, [1 - 2 * openness]]).astype(np.float32)

    return act
