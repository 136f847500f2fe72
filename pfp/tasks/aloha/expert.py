"""Scripted experts for ALOHA: each gripper follows timed waypoints, by inverse kinematics.

The waypoints are those of ACT's scripted demonstrations (Zhao et al., 2023).
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

from pfp.sim.base import Frame
from pfp.tasks.aloha import scene

_OPEN = 1.0
_CLOSED = 0.0
_GRASP_POINT = np.array([0.1347, 0, 0])  # m, in the frame of an arm's `gripper_link`
_ITERATIONS = 2  # Of damped least squares, in each step.
_DAMPING = 1e-3
_ROTATION_WEIGHT = 0.3
# A pull on the forearm's roll towards zero. Without it, the wrist turns over in some episodes as it straightens.
_FOREARM_PULL = np.array([0, 0, 0, 0.04, 0, 0])
_DOWNWARDS = 60  # degrees of pitch, for a grasp on the table
_YAW_OF_SIDE = {"left": 0, "right": 180}  # degrees: the arms face each other


class Waypoint(NamedTuple):
    """Where a gripper is at a step. The position is in metres, and the angles are in degrees."""

    step: int
    position: ArrayLike
    pitch: float
    roll: float
    openness: float


def _transfer_waypoints(objects: NDArray) -> dict[str, list[Waypoint]]:
    cube = objects[:3]
    meeting = np.array([0, 0.5, 0.25])
    left = [
        Waypoint(100, np.add(meeting, (-0.1, 0, -0.02)), 0, 90, _OPEN),
        Waypoint(260, np.add(meeting, (0.02, 0, -0.02)), 0, 90, _OPEN),
        Waypoint(310, np.add(meeting, (0.02, 0, -0.02)), 0, 90, _CLOSED),
        Waypoint(360, np.add(meeting, (-0.1, 0, -0.02)), 0, 0, _CLOSED),
    ]
    right = [
        Waypoint(90, np.add(cube, (0, 0, 0.08)), _DOWNWARDS, 0, _OPEN),
        Waypoint(130, np.add(cube, (0, 0, -0.015)), _DOWNWARDS, 0, _OPEN),
        Waypoint(170, np.add(cube, (0, 0, -0.015)), _DOWNWARDS, 0, _CLOSED),
        Waypoint(200, np.add(meeting, (0.05, 0, 0)), _DOWNWARDS, 0, _CLOSED),
        Waypoint(220, meeting, _DOWNWARDS, 0, _CLOSED),
        Waypoint(310, meeting, _DOWNWARDS, 0, _OPEN),
        Waypoint(360, np.add(meeting, (0.1, 0, 0)), _DOWNWARDS, 0, _OPEN),
    ]
    return {"left": left, "right": right}


def _insertion_waypoints(objects: NDArray) -> dict[str, list[Waypoint]]:
    def carry(start: NDArray, outwards: int, height: float) -> list[Waypoint]:
        return [
            Waypoint(120, np.add(start, (0, 0, 0.08)), _DOWNWARDS, 0, _OPEN),
            Waypoint(170, np.add(start, (0, 0, -0.03)), _DOWNWARDS, 0, _OPEN),
            Waypoint(220, np.add(start, (0, 0, -0.03)), _DOWNWARDS, 0, _CLOSED),
            Waypoint(285, (0.1 * outwards, 0.5, height), _DOWNWARDS, 0, _CLOSED),
            Waypoint(340, (0.05 * outwards, 0.5, height), _DOWNWARDS, 0, _CLOSED),
        ]

    peg = objects[:3]
    socket = objects[scene.POSE_SIZE : scene.POSE_SIZE + 3]
    # The peg is thinner, and so lies lower in its gripper.
    return {"left": carry(socket, -1, height=0.15), "right": carry(peg, 1, height=0.15715)}


_WAYPOINTS = {"transfer_cube": _transfer_waypoints, "insertion": _insertion_waypoints}
_model_of = cache(scene.load_model)


class AlohaExpert:
    """Plays one episode. It looks at the objects once, at the start."""

    def __init__(self, scene_name: str) -> None:
        self._model = _model_of(scene_name)
        import mujoco  # By now it has been imported without OpenGL.

        self._mujoco: Any = mujoco
        self._waypoints_for = _WAYPOINTS[scene_name]
        self._data = mujoco.MjData(self._model)  # Its joints are the commanded ones.
        self._data.qpos[: scene.ROBOT_QPOS] = scene.START_QPOS
        self._paths: dict[str, NDArray] = {}
        self._step = 0

    def __call__(self, frame: Frame) -> NDArray:
        if not self._paths:
            waypoints = self._waypoints_for(frame["state"][scene.ACTION_SIZE :])
            self._paths = {side: self._path(side, waypoints[side]) for side in scene.SIDES}
        self._step += 1
        action = []
        for side in scene.SIDES:
            steps, *columns = self._paths[side].T
            *position, pitch, roll, openness = (np.interp(self._step, steps, column) for column in columns)
            rotation = Rotation.from_euler("ZYX", [_YAW_OF_SIDE[side], pitch, roll], degrees=True)
            action += [*self._joints_for(side, np.array(position), rotation), openness]
        return np.array(action, np.float32)

    def _path(self, side: str, waypoints: list[Waypoint]) -> NDArray:
        """Return (waypoint, 7) rows of the step, the position, the pitch, the roll and the openness, from the start."""
        position, rotation = self._grasp_pose(side)
        _, pitch, roll = rotation.as_euler("ZYX", degrees=True)
        start = Waypoint(0, position, pitch, roll, _CLOSED)
        return np.array([np.hstack(waypoint) for waypoint in [start, *waypoints]])

    def _grasp_pose(self, side: str) -> tuple[NDArray, Rotation]:
        self._mujoco.mj_kinematics(self._model, self._data)
        link = self._data.body(f"vx300s_{side}/gripper_link")
        rotation = Rotation.from_matrix(link.xmat.reshape(3, 3))
        return link.xpos + rotation.apply(_GRASP_POINT), rotation

    def _joints_for(self, side: str, target_position: NDArray, target_rotation: Rotation) -> NDArray:
        """Move an arm's commanded joints towards a pose of its grasp point, and return all six."""
        first_joint = self._model.joint(f"vx300s_{side}/waist").id
        joints = slice(first_joint, first_joint + scene.ARM_JOINTS)
        link = self._model.body(f"vx300s_{side}/gripper_link").id
        jacobians = np.zeros((2, 3, self._model.nv))
        for _ in range(_ITERATIONS):
            position, rotation = self._grasp_pose(side)
            self._mujoco.mj_comPos(self._model, self._data)
            self._mujoco.mj_jac(self._model, self._data, jacobians[0], jacobians[1], position, link)
            jacobian = np.vstack([jacobians[0], _ROTATION_WEIGHT * jacobians[1]])[:, joints]
            turn = (target_rotation * rotation.inv()).as_rotvec()
            error = np.concatenate([target_position - position, _ROTATION_WEIGHT * turn])
            stiffness = jacobian.T @ jacobian + np.diag(_DAMPING + _FOREARM_PULL**2)
            change = np.linalg.solve(stiffness, jacobian.T @ error - _FOREARM_PULL**2 * self._data.qpos[joints])
            self._data.qpos[joints] = np.clip(self._data.qpos[joints] + change, *self._model.jnt_range[joints].T)
        return self._data.qpos[joints].copy()
