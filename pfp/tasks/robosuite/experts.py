"""The scripted experts of Lift, Can and Square, which read the object's true pose.

Lengths are in metres, in the world frame.
"""

import numpy as np
from numpy.typing import NDArray

from pfp.geometry.poses import matrix_from_6d
from pfp.sim.base import Frame
from pfp.tasks.robosuite.scenes import TABLE_HEIGHT
from pfp.tasks.robosuite.steering import (
    CLOSED,
    MAX_LEAD,
    OPEN,
    UP,
    ScriptedExpert,
    angle_between,
    length,
    wrap_angle,
    yaw_rotation,
)

_POINTING_DOWN = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, -1.0]])  # The gripper's rotation.
_RETREAT_HEIGHT = 0.05  # How far above itself the gripper aims once it has let go.


def pointing_down(yaw: float) -> NDArray:
    """Return the (3, 3) rotation of a gripper that points down, `yaw` radians from how it starts."""
    return yaw_rotation(yaw) @ _POINTING_DOWN


class LiftExpert(ScriptedExpert):
    """An expert that aligns above the cube, descends, grasps and lifts."""

    _HOLDING_GAP = 0.048  # The widest cube is 0.044.
    _LIFT_HEIGHT = TABLE_HEIGHT + 0.25

    def _decide(self, frame: Frame) -> NDArray[np.float32]:
        cube = frame["cube_pose"][:3].astype(np.float64)
        cube_x_axis = matrix_from_6d(frame["cube_pose"][3:])[:, 0]
        # A cube looks the same every quarter turn, so the nearest of its four yaws will do.
        yaw = wrap_angle(np.arctan2(cube_x_axis[1], cube_x_axis[0]), np.pi / 2)
        rotation = pointing_down(yaw)
        clearance = length(cube - self._gripper_position)

        if not self._is_closing_on(cube):
            return self._move_towards(self._approach_point(cube, rotation), rotation, OPEN, clearance)
        if self._finger_gap >= self._HOLDING_GAP:
            return self._move_towards(cube, rotation, CLOSED, clearance)
        overhead = np.array([*self._gripper_position[:2], self._LIFT_HEIGHT])
        return self._move_towards(overhead, rotation, CLOSED, clearance)


class CanExpert(ScriptedExpert):
    """An expert that grasps the can near its top, carries it over the walls, and lets it go in its compartment."""

    _GRASP_ABOVE_CENTRE = 0.02
    _HOVER_HEIGHT = 0.1
    _HOLDING_GAP = 0.056  # The can is 0.05 wide.
    _RELEASED_GAP = 0.065

    _RELEASE_POINT = np.array([0.1975, 0.4025, 0.9])
    _COMPARTMENT_RADIUS = 0.06
    _WALL_HEIGHT = 0.905

    # The gripper carries the can at this height, and comes down a funnel onto the release point.
    _CARRY_HEIGHT = 1.01
    _CARRY_CLEARANCE = 0.03
    _FUNNEL_RADIUS = 0.03
    _FUNNEL_SLOPE = 4
    # Further than this from the compartment, the can's speed sideways grows from nothing as it rises over the walls.
    _FAR_DISTANCE = 0.1
    _SIDEWAYS_FROM_HEIGHT = 0.89
    _SIDEWAYS_RAMP = 0.07

    def _decide(self, frame: Frame) -> NDArray[np.float32]:
        can = frame["can_pose"][:3].astype(np.float64)
        distance_left = length((self._RELEASE_POINT - can)[:2])
        if distance_left < self._COMPARTMENT_RADIUS and can[2] < self._WALL_HEIGHT:
            return self._release()

        grasp = can + self._GRASP_ABOVE_CENTRE * UP
        clearance = length(grasp - self._gripper_position)
        if not self._is_closing_on(grasp):
            above_can = self._approach_point(grasp, _POINTING_DOWN, self._HOVER_HEIGHT)
            return self._move_towards(above_can, _POINTING_DOWN, OPEN, clearance)
        if self._finger_gap >= self._HOLDING_GAP:
            return self._move_towards(grasp, _POINTING_DOWN, CLOSED, clearance)
        return self._carry(can[2], distance_left)

    def _carry(self, can_height: float, distance_left: float) -> NDArray[np.float32]:
        funnel_depth = self._CARRY_HEIGHT - self._RELEASE_POINT[2]
        height = np.clip(self._FUNNEL_SLOPE * (distance_left - self._FUNNEL_RADIUS), 0, funnel_depth)
        goal = self._RELEASE_POINT + UP * height
        if distance_left > self._FAR_DISTANCE:
            sideways = (goal - self._gripper_position)[:2] * MAX_LEAD / distance_left
            speed_share = np.clip((can_height - self._SIDEWAYS_FROM_HEIGHT) / self._SIDEWAYS_RAMP, 0, 1)
            goal[:2] = self._gripper_position[:2] + sideways * speed_share
        return self._move_towards(goal, _POINTING_DOWN, CLOSED, self._CARRY_CLEARANCE)

    def _release(self) -> NDArray[np.float32]:
        rise = _RETREAT_HEIGHT if self._finger_gap > self._RELEASED_GAP else 0.0
        return self._move_towards(self._gripper_position + rise * UP, _POINTING_DOWN, OPEN, clearance=0.0)


class SquareExpert(ScriptedExpert):
    """An expert that grasps the nut by its handle, squares it up above the peg, and lets it go part of the way down.

    The nut's x axis points along its handle. Its heights are measured from the top of the peg.
    """

    _HANDLE_OFFSET = 0.06  # From the nut's centre.
    _HOLDING_GAP = 0.036  # The handle is 0.032 wide.
    _RELEASED_GAP = 0.05

    _PEG_TOP = np.array([0.23, 0.1, 0.95])
    _FINAL_YAWS = (np.pi, np.pi / 2, -np.pi / 2)  # A handle that points away from the robot is out of its reach.
    _TURN_FROM_HEIGHT = -0.1  # Below it, the nut is still near the table.

    # Further than this from the peg, the nut's speed sideways grows from nothing as it rises above the peg.
    _FAR_DISTANCE = 0.02
    _SIDEWAYS_FROM_HEIGHT = -0.09
    _SIDEWAYS_RAMP = 0.11

    # The nut comes down a funnel as it lines up with the peg.
    _FUNNEL_TOP = 0.04
    _FUNNEL_BOTTOM = -0.03
    _FUNNEL_RADIUS = 0.008
    _FUNNEL_SLOPE = 8
    _MISALIGNMENT_PER_RADIAN = 0.03
    _CLEARANCE_PER_MISALIGNMENT = 0.4

    # Once the nut is on the peg it is pushed down, and let go on the way.
    _ON_PEG_HEIGHT = 0.005
    _ON_PEG_RADIUS = 0.012
    _PUSH_TO_HEIGHT = -0.06
    _RELEASE_HEIGHT = -0.04
    _RELEASE_RADIUS = 0.015

    @classmethod
    def grasp_of(cls, nut_pose: NDArray, gripper_rotation: NDArray) -> tuple[NDArray, float]:
        """Return the (3,) position and the yaw at which to grasp a nut at the 9-D `nut_pose`."""
        nut_pose = nut_pose.astype(np.float64)
        along_handle = matrix_from_6d(nut_pose[3:])[:, 0]
        nut_yaw = np.arctan2(along_handle[1], along_handle[0])
        gripper_yaw = np.arctan2(gripper_rotation[1, 1], gripper_rotation[0, 1])
        yaw = gripper_yaw + wrap_angle(nut_yaw - gripper_yaw, np.pi)  # The fingers are alike, so the nearer will do.
        return nut_pose[:3] + cls._HANDLE_OFFSET * along_handle, yaw

    def _decide(self, frame: Frame) -> NDArray[np.float32]:
        nut_pose = frame["nut_pose"].astype(np.float64)
        nut = nut_pose[:3]
        nut_rotation = matrix_from_6d(nut_pose[3:])
        nut_yaw = np.arctan2(nut_rotation[1, 0], nut_rotation[0, 0])
        is_around_peg = length((self._PEG_TOP - nut)[:2]) < self._RELEASE_RADIUS
        if is_around_peg and nut[2] < self._PEG_TOP[2] + self._RELEASE_HEIGHT:
            return self._release()

        grasp, grasp_yaw = self.grasp_of(nut_pose, self._gripper_rotation)
        is_closing = self._is_closing_on(grasp)
        if is_closing and self._finger_gap < self._HOLDING_GAP:
            return self._carry(nut, nut_rotation, nut_yaw)

        grasp_rotation = pointing_down(grasp_yaw)
        rotation = self._turn_towards(grasp_rotation)
        clearance = length(grasp - self._gripper_position)
        if is_closing:
            return self._move_towards(grasp, rotation, CLOSED, clearance)
        return self._move_towards(self._approach_point(grasp, grasp_rotation), rotation, OPEN, clearance)

    def _carry(self, nut: NDArray, nut_rotation: NDArray, nut_yaw: float) -> NDArray[np.float32]:
        final_yaw = min(self._FINAL_YAWS, key=lambda yaw: abs(wrap_angle(yaw - nut_yaw, 2 * np.pi)))
        final_rotation = yaw_rotation(final_yaw)
        sideways = (self._PEG_TOP - nut)[:2]
        distance_left = length(sideways)
        height = nut[2] - self._PEG_TOP[2]
        misalignment = distance_left + self._MISALIGNMENT_PER_RADIAN * angle_between(final_rotation, nut_rotation)

        if height < self._ON_PEG_HEIGHT and distance_left < self._ON_PEG_RADIUS:
            wanted_height = self._PUSH_TO_HEIGHT
        else:
            funnel_height = self._FUNNEL_SLOPE * (misalignment - self._FUNNEL_RADIUS)
            wanted_height = np.clip(funnel_height, self._FUNNEL_BOTTOM, self._FUNNEL_TOP)
        if distance_left > self._FAR_DISTANCE:
            speed_share = np.clip((height - self._SIDEWAYS_FROM_HEIGHT) / self._SIDEWAYS_RAMP, 0, 1) ** 2
            sideways = sideways * min(1.0, MAX_LEAD / distance_left) * speed_share
        goal = self._gripper_position + np.array([*sideways, wanted_height - height])

        rotation = self._gripper_rotation
        if height > self._TURN_FROM_HEIGHT:
            rotation = self._turn_towards(final_rotation @ nut_rotation.T @ self._gripper_rotation)
        return self._move_towards(goal, rotation, CLOSED, self._CLEARANCE_PER_MISALIGNMENT * misalignment)

    def _release(self) -> NDArray[np.float32]:
        rise = _RETREAT_HEIGHT if self._finger_gap > self._RELEASED_GAP else 0.0
        return self._move_towards(self._gripper_position + rise * UP, self._gripper_rotation, OPEN, clearance=0.0)
