"""A scripted Lift expert, which reads the cube's true pose."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from pfp.envs.base import Frame
from pfp.envs.lift import FINGER_GAP, TABLE_HEIGHT
from pfp.geometry.poses import matrix_from_6d, pack_pose, unpack_pose

_POINTING_DOWN = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, -1.0]])
_MAX_LEAD = 0.06  # m between the gripper and its target, which sets the speed
_HOVER = 0.08  # m
_GRASP_TOLERANCE = 0.012  # m
_HOLDING_GAP = 0.048  # m; the widest cube is 0.044
_WANDER = 0.012  # m


class LiftExpert:
    """Aligns above the cube, descends, grasps and lifts.

    It decides from the present frame alone, so a policy can imitate it without memory. Its path wanders on the way
    in, so that the demonstrations also show how to come back from an error.
    """

    def __init__(self, seed: int) -> None:
        self._generator = np.random.default_rng([seed, 1])
        self._wander: NDArray = np.zeros(3)

    def __call__(self, frame: Frame) -> NDArray[np.float32]:
        position, rotation, openness = unpack_pose(frame["robot_state"])
        cube = frame["cube_pose"][:3].astype(np.float64)
        cube_axis = matrix_from_6d(frame["cube_pose"][3:])[:, 0]
        # A cube looks the same every quarter turn, so the nearest of its four yaws will do.
        yaw = (np.arctan2(cube_axis[1], cube_axis[0]) + np.pi / 4) % (np.pi / 2) - np.pi / 4
        aligned = Rotation.from_euler("z", yaw).as_matrix() @ _POINTING_DOWN

        distance, gap = np.linalg.norm(cube - position), openness * FINGER_GAP
        closing = distance < _GRASP_TOLERANCE or (distance < 2 * _GRASP_TOLERANCE and gap < 0.9 * FINGER_GAP)
        if closing and gap < _HOLDING_GAP:
            goal = np.array([position[0], position[1], TABLE_HEIGHT + 0.25])
        elif closing:
            goal = cube
        else:
            turn_left = Rotation.from_matrix(aligned @ rotation.T).magnitude()
            misalignment = np.linalg.norm((cube - position)[:2]) + 0.05 * turn_left
            goal = cube + np.array([0, 0, np.clip(3 * (misalignment - 0.015), 0, _HOVER)])

        lead = 1.5 * (goal - position)
        lead *= min(1.0, _MAX_LEAD / max(float(np.linalg.norm(lead)), 1e-9))
        self._wander = 0.8 * self._wander + 0.6 * self._generator.normal(0, _WANDER, 3)
        wander = self._wander * min(1.0, float(distance) / 0.05)
        return pack_pose(position + lead + wander, aligned, 0.0 if closing else 1.0)
