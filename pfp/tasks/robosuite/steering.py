"""How a scripted expert steers the gripper. Lengths are in metres, in the world frame."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from pfp.geometry.poses import pack_pose, unpack_pose
from pfp.sim.base import Frame
from pfp.sim.robosuite.base import FINGER_GAP

UP = np.array([0.0, 0.0, 1.0])
# The gripper's openness.
OPEN = 1.0
CLOSED = 0.0

# The commanded pose leads the gripper, and the controller pulls the gripper after it. So the lead sets the speed.
MAX_LEAD = 0.06
_MAX_TURN = 0.4  # rad
_LEAD_GAIN = 1.5

# The wander is correlated noise. The squares of its two weights add up to 1, so it settles at this spread.
_WANDER_STD = 0.012
_WANDER_KEPT = 0.8
_WANDER_RENEWED = 0.6
_FULL_WANDER_CLEARANCE = 0.05

_GRASP_TOLERANCE = 0.012
_STARTED_CLOSING_GAP = 0.9 * FINGER_GAP

# The funnel that leads down to a grasp.
_HOVER_HEIGHT = 0.08
_FUNNEL_RADIUS = 0.015  # At its bottom.
_FUNNEL_SLOPE = 3
_MISALIGNMENT_PER_RADIAN = 0.05

# What an action of 1 means in robomimic's files.
_DELTA_POSITION_UNIT = 0.05
_DELTA_ROTATION_UNIT = 0.5  # rad


def yaw_rotation(angle: float) -> NDArray:
    """Return the (3, 3) rotation by `angle` radians about the vertical."""
    return Rotation.from_euler("z", angle).as_matrix()


def wrap_angle(angle: float, period: float) -> float:
    """Shift `angle` by whole periods, to within half a period of zero."""
    return (angle + period / 2) % period - period / 2


def angle_between(rotation: NDArray, other_rotation: NDArray) -> float:
    """Return the angle in radians between two (3, 3) rotations."""
    return float(Rotation.from_matrix(rotation @ other_rotation.T).magnitude())


def length(vector: NDArray) -> float:
    return float(np.linalg.norm(vector))


def _limit_length(vector: NDArray, max_length: float) -> NDArray:
    return vector * min(1.0, max_length / max(length(vector), 1e-9))


class ScriptedExpert:
    """A function from a frame to the gripper's next target, a 10-D pose. A subclass supplies `_decide`.

    It decides from the present frame alone, so a policy can imitate it without memory. Its path wanders where there is
    room, so that the demonstrations also show how to come back from an error.
    """

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng([seed, 1])  # The 1 sets it apart from the simulator's generator.
        self._wander: NDArray = np.zeros(3)

    def __call__(self, frame: Frame) -> NDArray[np.float32]:
        self._gripper_position, self._gripper_rotation, openness = unpack_pose(frame["robot_state"])
        self._finger_gap = openness * FINGER_GAP
        return self._decide(frame)

    def _decide(self, frame: Frame) -> NDArray[np.float32]:
        """Choose the action, given that the gripper's position, rotation and finger gap have been read."""
        raise NotImplementedError

    def _move_towards(self, goal: NDArray, rotation: NDArray, openness: float, clearance: float) -> NDArray[np.float32]:
        """Return a 10-D target pose on the way to `goal`.

        Args:
            goal: (3,) where the gripper should end up.
            rotation: (3, 3) the rotation to command.
            openness: `OPEN` or `CLOSED`.
            clearance: How much room there is to stray. The wander shrinks with it.
        """
        lead = _limit_length(_LEAD_GAIN * (goal - self._gripper_position), MAX_LEAD)
        self._wander = _WANDER_KEPT * self._wander + _WANDER_RENEWED * self._rng.normal(0, _WANDER_STD, 3)
        wander = self._wander * min(1.0, clearance / _FULL_WANDER_CLEARANCE)
        return pack_pose(self._gripper_position + lead + wander, rotation, openness)

    def _turn_towards(self, rotation: NDArray) -> NDArray:
        """Return a (3, 3) rotation on the way from the gripper's to `rotation`."""
        turn = Rotation.from_matrix(rotation @ self._gripper_rotation.T).as_rotvec()
        turn = _limit_length(turn, _MAX_TURN)
        return Rotation.from_rotvec(turn).as_matrix() @ self._gripper_rotation

    def _is_closing_on(self, grasp: NDArray) -> bool:
        """Tell whether to close the fingers on the point `grasp`. Once they have begun, it takes more to stop them."""
        has_begun = self._finger_gap < _STARTED_CLOSING_GAP
        tolerance = 2 * _GRASP_TOLERANCE if has_begun else _GRASP_TOLERANCE
        return length(grasp - self._gripper_position) < tolerance

    def _approach_point(self, grasp: NDArray, rotation: NDArray, hover_height: float = _HOVER_HEIGHT) -> NDArray:
        """Return a point above `grasp` (3,), which sinks onto it as the gripper lines up and turns to `rotation`."""
        sideways_error = length((grasp - self._gripper_position)[:2])
        misalignment = sideways_error + _MISALIGNMENT_PER_RADIAN * angle_between(rotation, self._gripper_rotation)
        height = np.clip(_FUNNEL_SLOPE * (misalignment - _FUNNEL_RADIUS), 0, hover_height)
        return grasp + UP * height


def as_deltas(expert: Callable[[Frame], NDArray]) -> Callable[[Frame], NDArray]:
    """Make an expert give robomimic's (7,) actions, each from -1 to 1: a move, an axis-angle turn, and 1 to grip."""

    def act(frame: Frame) -> NDArray[np.float32]:
        position, rotation, _ = unpack_pose(frame["robot_state"])
        target_position, target_rotation, openness = unpack_pose(expert(frame))
        move = (target_position - position) / _DELTA_POSITION_UNIT
        turn = Rotation.from_matrix(target_rotation @ rotation.T).as_rotvec() / _DELTA_ROTATION_UNIT
        grip = 1 - 2 * openness
        return np.concatenate([_shrink_into_limits(move), _shrink_into_limits(turn), [grip]]).astype(np.float32)

    return act


def _shrink_into_limits(delta: NDArray) -> NDArray:
    """Scale `delta` to within ±1. Clipping would change its direction."""
    return delta / max(1.0, np.abs(delta).max())
