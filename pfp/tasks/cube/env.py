"""OGBench's cube-double (Park et al., 2025) on its fifth task, which is to stack the two cubes."""

import warnings
from itertools import permutations
from typing import Any

import numpy as np
from einops import rearrange
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.sim.base import Frame, Simulator, image_spaces, vector_spaces
from pfp.sim.completions import Completions, name_order
from pfp.sim.mujoco_camera import VIDEO_SIZE, MujocoCamera
from pfp.sim.opengl import using_opengl

# The column `state`. Positions are in metres, and each angle is given as its cosine and sine. A cube's angles are
# multiplied by four first, since a quarter turn changes nothing.
GRIPPER_POSITION = slice(0, 3)
CUBE_POSITIONS = slice(3, 9)  # The red one, then the blue one.
GRIPPER_YAW = slice(9, 11)
GRIPPER_CLOSURE = 11
GRIPPER_CONTACT = 12
CUBE_YAWS = slice(13, 17)  # The same yaws follow once more, measured from the gripper's.
GOAL_HEIGHTS = slice(21, 23)  # Of each cube.
STATE_SIZE = 23
STATE_LAYOUT = ("position", "position", "position", "other:14")
AGENT_LAYOUT = ("position", "other:4")  # The column `agent_state`: the gripper's position, yaw, closure and contact.

IMAGE_KEY = "front_image"
SUCCESS_RADIUS = 0.04  # m between a cube and its target, as in OGBench
_COLORS = ("red", "blue")
ORDERS = tuple(name_order([(bottom, "bottom"), (top, "top")]) for bottom, top in permutations(_COLORS))

_STACKING_TASK_ID = 5
_CUBE_SIDE = 0.04
_UNROTATED = (1, 0, 0, 0)  # Quaternions are w, x, y, z.


def cube_positions(state: NDArray) -> NDArray:
    """Return the cubes' (2, 3) positions in a (23,) state."""
    return rearrange(state[CUBE_POSITIONS], "(cube xyz) -> cube xyz", xyz=3)


def _cos_and_sin(angles: NDArray) -> NDArray:
    return rearrange([np.cos(angles), np.sin(angles)], "cos_sin angle -> (angle cos_sin)")


class CubeEnv(Simulator):
    """An arm must stack two cubes at the middle of the table. The goal says which is to be on top.

    It observes `state` (23,), `agent_state` (7,) and, with an `image_size`, `front_image`. An action is (5,), from -1
    to 1: a move of up to 5 cm along x, y and z, a turn of up to 0.3 rad, and the change of the gripper's closure.
    `backend` is the OpenGL backend, without which only videos can be drawn.
    """

    def __init__(self, backend: str | None, image_size: int | None) -> None:
        columns = vector_spaces({"state": (STATE_SIZE,), "agent_state": (7,)})
        if image_size:
            columns |= image_spaces({IMAGE_KEY: (image_size, image_size)})
        self.observation_space = spaces.Dict(columns)
        self.action_space = spaces.Box(-1, 1, (5,), np.float32)
        self._image_size = image_size
        self._camera = MujocoCamera(backend, image_size or 0)
        self._env: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        if self._env is None:
            with using_opengl("disable"):
                from ogbench.manipspace.envs.cube_env import CubeEnv as OGBenchCubeEnv
            self._env = OGBenchCubeEnv("double", terminate_at_goal=False, visualize_info=False)
        with warnings.catch_warnings(action="ignore"):  # OGBench warns about the precision of its spaces.
            self._env.reset(seed=seed, options={"task_id": _STACKING_TASK_ID})
        start_qpos = self._env.data.qpos.copy()
        self._targets = self._env.data.mocap_pos.copy()  # (cube, xyz)

        self._restore(start_qpos, stacked=True)
        goal = self._observe(self._env.compute_ob_info(), whole=True)
        self._restore(start_qpos, stacked=False)
        frame = self._observe(self._env.compute_ob_info())
        self._completions = Completions(cube_positions(frame["state"])[:, :2])
        return frame, {"goal": goal}

    def _restore(self, qpos: NDArray, stacked: bool) -> None:
        """Put the scene at rest at the joint positions `qpos`. If `stacked`, the cubes are put on their targets."""
        import mujoco  # By now OGBench has imported it, without OpenGL.

        model = self._env.model
        data = self._env.data
        # OGBench's reset takes unseeded random steps, whose traces in the solver are wiped here.
        mujoco.mj_resetData(model, data)
        data.qpos[:] = qpos
        data.mocap_pos[:] = self._targets
        if stacked:
            for cube, target in enumerate(self._targets):
                data.joint(f"object_joint_{cube}").qpos[:] = [*target, *_UNROTATED]
        mujoco.mj_forward(model, data)

    def step(self, action: NDArray) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        *_, info = self._env.step(np.clip(action, -1, 1).astype(np.float64))
        frame = self._observe(info)
        cubes = cube_positions(frame["state"])
        placed = self._placed_cubes(cubes)
        outcome = self._completions.update(cubes[:, :2], placed)
        reward = float(len(placed) - len(cubes))  # As in OGBench: -1 for each cube that is not in place.
        return frame, reward, outcome["success"], False, outcome

    def _placed_cubes(self, cubes: NDArray) -> list[tuple[str, str]]:
        """List the colour and the level of each cube that is at its target."""
        placed = []
        for color, cube, target in zip(_COLORS, cubes, self._targets, strict=True):
            if np.linalg.norm(cube - target) <= SUCCESS_RADIUS:
                level = "top" if target[2] > _CUBE_SIDE else "bottom"
                placed.append((color, level))
        return placed

    def _observe(self, info: dict[str, NDArray], whole: bool = False) -> Frame:
        """Make a frame of OGBench's `info`. Unless `whole`, the image is rendered only if it is wanted."""
        gripper_position = info["proprio/effector_pos"]
        gripper_yaw = info["proprio/effector_yaw"]
        hand = [*_cos_and_sin(gripper_yaw), *info["proprio/gripper_opening"], *info["proprio/gripper_contact"]]
        cube_yaws = np.concatenate([info["privileged/block_0_yaw"], info["privileged/block_1_yaw"]])
        state = [
            *gripper_position,
            *info["privileged/block_0_pos"],
            *info["privileged/block_1_pos"],
            *hand,
            *_cos_and_sin(4 * cube_yaws),
            *_cos_and_sin(4 * (cube_yaws - gripper_yaw)),
            *self._targets[:, 2],
        ]
        agent_state = [*gripper_position, *hand]
        frame: Frame = {"state": np.array(state, np.float32), "agent_state": np.array(agent_state, np.float32)}
        if self._image_size and (whole or self.wants(IMAGE_KEY)):
            frame[IMAGE_KEY] = self._picture(self._image_size)
        return frame

    def _picture(self, size: int) -> NDArray[np.uint8]:
        from pfp.sim.views import named_camera  # It imports MuJoCo.

        model = self._env.model
        data = self._env.data
        return self._camera.picture(model, data, named_camera(model, data, "front_pixels", (size, size)))

    def render(self) -> Any:
        return self._picture(VIDEO_SIZE)

    def close(self) -> None:
        self._camera.close()
