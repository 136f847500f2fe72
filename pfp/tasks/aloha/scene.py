"""gym-aloha's scenes, and the 14 numbers in which its arms are observed and commanded.

They are the left arm's six joints in radians and its gripper from 0 (closed) to 1 (open), and then the right arm's.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.sim.opengl import using_opengl

SIDES = ("left", "right")
ARM_JOINTS = 6
ACTION_SIZE = 14
ROBOT_QPOS = 16  # MuJoCo has a joint and an actuator for each finger. The objects' poses follow.
POSE_SIZE = 7  # A position in metres, and a quaternion as w, x, y, z.
START_QPOS = np.tile([0, -0.96, 1.16, 0, -0.3, 0, 0.02239, -0.02239], len(SIDES))
CAMERAS = ("top", "angle", "front_close", "left_pillar", "right_pillar", "left_wrist", "right_wrist")

# For each object, the lowest and the highest position at which it is dropped on the table.
START_BOXES = {
    "transfer_cube": [((0.0, 0.4, 0.05), (0.2, 0.6, 0.05))],
    "insertion": [((0.1, 0.4, 0.05), (0.2, 0.6, 0.05)), ((-0.2, 0.4, 0.05), (-0.1, 0.6, 0.05))],  # Peg, socket.
}

_CLOSED_FINGER = 0.01844  # m from the gripper's middle
_FINGER_TRAVEL = 0.058 - _CLOSED_FINGER


def load_model(scene: str) -> Any:
    """Build the `MjModel` of one of `START_BOXES`' scenes. gym-aloha's own code is not imported."""
    with using_opengl("disable"):
        import mujoco

    package: Any = find_spec("gym_aloha")
    return mujoco.MjModel.from_xml_path(str(Path(package.origin).parent / "assets" / f"bimanual_viperx_{scene}.xml"))


def start_poses(scene: str, seed: int | None) -> NDArray:
    """Draw the objects' poses, end to end. They are those that gym-aloha draws for the same seed."""
    generator = np.random.RandomState(seed)
    unrotated = (1, 0, 0, 0)
    return np.concatenate([[*generator.uniform(low, high), *unrotated] for low, high in START_BOXES[scene]])


def to_controls(action: NDArray) -> NDArray:
    """Turn a (14,) action into the (16,) targets of MuJoCo's actuators."""
    arms = rearrange(action.astype(np.float64), "(side joint) -> side joint", side=len(SIDES))
    finger = _CLOSED_FINGER + _FINGER_TRAVEL * arms[:, ARM_JOINTS:]
    return np.hstack([arms[:, :ARM_JOINTS], finger, -finger]).ravel()


def to_robot_state(qpos: NDArray) -> NDArray:
    """Turn MuJoCo's joint positions into the robot's (14,) state."""
    arms = rearrange(qpos[:ROBOT_QPOS], "(side joint) -> side joint", side=len(SIDES))
    openness = (arms[:, [ARM_JOINTS]] - _CLOSED_FINGER) / _FINGER_TRAVEL
    return np.hstack([arms[:, :ARM_JOINTS], openness]).ravel()
