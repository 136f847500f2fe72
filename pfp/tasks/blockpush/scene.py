"""The physics of block pushing in PyBullet: a table, two blocks, two target zones, and an xArm that holds a rod.

A position is (2,): x and y on the table, in metres.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

COLORS = {"red": (0.9, 0.15, 0.15, 1), "green": (0.15, 0.7, 0.2, 1)}  # Each has one block and one target.
CAMERA_POSITIONS = {"front_image": (1.05, 0.0, 0.75), "side_image": (0.42, 0.75, 0.7)}
PUSHER_START = (0.3, -0.4)
TARGET_RADIUS = 0.05  # m. A block has entered a target once their centres are this near.

_CAMERA_AIM = (0.42, -0.05, 0)
_TABLE_COLOR = (0.85, 0.85, 0.82, 1)
_ROD_COLOR = (0.15, 0.15, 0.2, 1)
_BLOCK_HALF_SIDE = 0.02
_ROD_RADIUS = 0.0127
_ROD_LENGTH = 0.135
_FLANGE_HEIGHT = 0.145

_ARM_JOINTS = range(1, 7)
_FLANGE_LINK = 6
_BASE_LINK = -1
_NO_SHAPE = -1
_POINTING_DOWN = (1, 0, 0, 0)  # Quaternions are x, y, z, w.
_UNROTATED = (0, 0, 0, 1)
_READY_JOINTS = (-0.93, 0.3, -1.1, 0.0, 0.8, -0.93)  # rad: near the start, so that the solver finds the elbow-up pose.
_JOINT_GAINS = [0.2] * len(_ARM_JOINTS)

# A move is made in a few hops, or the rod would strike the blocks and not push them.
_HOPS = 4
_SUBSTEPS_PER_HOP = 6  # Of PyBullet's 1/240 s, so that a move takes 0.1 s.


@dataclass(frozen=True)
class Arrangement:
    """Where an episode starts. The first axis follows `COLORS`."""

    block_positions: NDArray  # (2, 2)
    block_yaws: NDArray  # (2,) rad
    target_positions: NDArray  # (2, 2)


class PushingScene:
    """One PyBullet simulation of the table."""

    def __init__(self) -> None:
        self._bullet = _connect_quietly()
        self._bullet.setGravity(0, 0, -9.8)
        self._bullet.setPhysicsEngineParameter(deterministicOverlappingPairs=1)

        self._add_box((2, 2, 0.05), _TABLE_COLOR, height=-0.051)
        self._blocks = [self._add_box((_BLOCK_HALF_SIDE,) * 3, color, mass=0.01) for color in COLORS.values()]
        zone_half_sides = (TARGET_RADIUS, TARGET_RADIUS, 0.0005)
        self._zones = [self._add_box(zone_half_sides, _paler(color), solid=False) for color in COLORS.values()]
        self._add_arm()
        self._add_rod()

        # Let the arm settle with the blocks out of its way. Every episode starts from this saved state.
        self._place_blocks(np.array([(0.4, 0.0), (0.5, 0.0)]), np.zeros(2))
        self.move_pusher(np.array(PUSHER_START), np.array(PUSHER_START))
        self._state_at_rest = self._bullet.saveState()

    def _add_box(
        self, half_sides: tuple, color: tuple, mass: float = 0.0, solid: bool = True, height: float = 0.0
    ) -> int:
        """Add a box, and return its body's id. A box without mass never moves."""
        bullet = self._bullet
        collision = bullet.createCollisionShape(bullet.GEOM_BOX, halfExtents=half_sides) if solid else _NO_SHAPE
        visual = bullet.createVisualShape(bullet.GEOM_BOX, halfExtents=half_sides, rgbaColor=color)
        return bullet.createMultiBody(mass, collision, visual, (0, 0, height))

    def _add_arm(self) -> None:
        import pybullet_data

        urdf = Path(pybullet_data.getDataPath(), "xarm/xarm6_robot_white.urdf")
        self._arm = self._bullet.loadURDF(str(urdf), useFixedBase=True)
        joint_angles: tuple[float, ...] = _READY_JOINTS
        for _ in range(10):  # The solver takes small steps from where the arm is.
            for joint, angle in zip(_ARM_JOINTS, joint_angles, strict=True):
                self._bullet.resetJointState(self._arm, joint, angle)
            joint_angles = self._inverse_kinematics(np.array(PUSHER_START))

    def _add_rod(self) -> None:
        """Add the pusher, and weld its end to the arm's flange."""
        bullet = self._bullet
        collision = bullet.createCollisionShape(bullet.GEOM_CYLINDER, radius=_ROD_RADIUS, height=_ROD_LENGTH)
        visual = bullet.createVisualShape(
            bullet.GEOM_CYLINDER, radius=_ROD_RADIUS, length=_ROD_LENGTH, rgbaColor=_ROD_COLOR
        )
        mass = 0.1
        centre = (*PUSHER_START, _FLANGE_HEIGHT - _ROD_LENGTH / 2)
        self._rod = bullet.createMultiBody(mass, collision, visual, centre, _POINTING_DOWN)
        bullet.createConstraint(
            self._arm,
            _FLANGE_LINK,
            self._rod,
            _BASE_LINK,
            jointType=bullet.JOINT_FIXED,
            jointAxis=(0, 0, 0),
            parentFramePosition=(0, 0, _ROD_LENGTH / 2),
            childFramePosition=(0, 0, 0),
        )
        bullet.setCollisionFilterPair(self._arm, self._rod, _FLANGE_LINK, _BASE_LINK, enableCollision=0)

    def _inverse_kinematics(self, position: NDArray) -> tuple[float, ...]:
        """Find the joint angles that hold the rod upright at `position`."""
        flange_position = (*position, _FLANGE_HEIGHT)
        return self._bullet.calculateInverseKinematics(
            self._arm, _FLANGE_LINK, flange_position, _POINTING_DOWN, maxNumIterations=30, residualThreshold=1e-5
        )

    def _place_blocks(self, positions: NDArray, yaws: NDArray) -> None:
        for block, position, yaw in zip(self._blocks, positions, yaws, strict=True):
            rotation = self._bullet.getQuaternionFromEuler((0, 0, yaw))
            self._bullet.resetBasePositionAndOrientation(block, (*position, _BLOCK_HALF_SIDE - 0.001), rotation)

    def reset(self, arrangement: Arrangement) -> None:
        """Put the arm back at its start, and the blocks and targets where `arrangement` says."""
        self._bullet.restoreState(self._state_at_rest)
        for zone, position in zip(self._zones, arrangement.target_positions, strict=True):
            self._bullet.resetBasePositionAndOrientation(zone, (*position, 0), _UNROTATED)
        self._place_blocks(arrangement.block_positions, arrangement.block_yaws)

    def move_pusher(self, start: NDArray, end: NDArray) -> None:
        """Simulate one control step, in which the rod's setpoint goes from `start` to `end`."""
        bullet = self._bullet
        for waypoint in np.linspace(start, end, _HOPS + 1)[1:]:
            joint_angles = self._inverse_kinematics(waypoint)
            bullet.setJointMotorControlArray(
                self._arm, _ARM_JOINTS, bullet.POSITION_CONTROL, joint_angles, positionGains=_JOINT_GAINS
            )
            for _ in range(_SUBSTEPS_PER_HOP):
                bullet.stepSimulation()

    def pusher_position(self) -> NDArray:
        position, _ = self._bullet.getBasePositionAndOrientation(self._rod)
        return np.array(position[:2])

    def block_poses(self) -> tuple[NDArray, NDArray]:
        """Return the blocks' (2, 2) positions, and their (2,) yaws in radians."""
        positions = []
        yaws = []
        for block in self._blocks:
            position, rotation = self._bullet.getBasePositionAndOrientation(block)
            _, _, yaw = self._bullet.getEulerFromQuaternion(rotation)
            positions.append(position[:2])
            yaws.append(yaw)
        return np.array(positions), np.array(yaws)

    def picture(self, camera: str, size: int) -> NDArray[np.uint8]:
        """Render (size, size, 3) from one of `CAMERA_POSITIONS`. It needs no OpenGL."""
        bullet = self._bullet
        view = bullet.computeViewMatrix(CAMERA_POSITIONS[camera], _CAMERA_AIM, cameraUpVector=(0, 0, 1))
        projection = bullet.computeProjectionMatrixFOV(fov=48, aspect=1, nearVal=0.05, farVal=4)
        _, _, pixels, _, _ = bullet.getCameraImage(
            size, size, view, projection, renderer=bullet.ER_TINY_RENDERER, flags=bullet.ER_NO_SEGMENTATION_MASK
        )
        # PyBullet gives a flat tuple if it was built without NumPy.
        rgba = rearrange(np.array(pixels, np.uint8).ravel(), "(h w c) -> h w c", h=size, w=size)
        return rgba[..., :3].copy()

    def close(self) -> None:
        self._bullet.disconnect()


def _paler(color: tuple) -> tuple:
    pale_rgb = [0.5 + 0.5 * channel for channel in color[:3]]
    return (*pale_rgb, 1)


def _connect_quietly() -> Any:
    """Start PyBullet. Its C code prints its build time and arguments, which every worker would repeat."""
    stdout_and_stderr = (1, 2)
    saved_copies = {descriptor: os.dup(descriptor) for descriptor in stdout_and_stderr}
    try:
        with Path(os.devnull).open("w") as null:
            for descriptor in stdout_and_stderr:
                os.dup2(null.fileno(), descriptor)
            import pybullet
            from pybullet_utils.bullet_client import BulletClient

            return BulletClient(pybullet.DIRECT)
    finally:
        for descriptor, copy in saved_copies.items():
            os.dup2(copy, descriptor)
            os.close(copy)
