"""OGBench's cube-double (Park et al., 2025) on its fifth task, stacking, and its oracle."""

import warnings
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.sim.base import Frame, Simulator, image_spaces, vector_spaces
from pfp.sim.completions import Completions, name_order
from pfp.sim.mujoco_camera import VIDEO_SIZE, MujocoCamera
from pfp.sim.opengl import using_opengl
from pfp.sim.robosuite.startup import global_numpy_seed

IMAGE_KEY = "front_image"
ORDERS = tuple(name_order([(first, "bottom"), (second, "top")]) for first, second in (("red", "blue"), ("blue", "red")))
# The gripper's and each cube's position; the gripper's heading (cosine and sine), closure and contact; each cube's
# heading and its heading from the gripper's, both as cosine and sine of four times the angle; each cube's goal height.
STATE_LAYOUT = ("position", "position", "position", "other:14")
AGENT_LAYOUT = ("position", "other:4")
_STACKING, _NEAR = 5, 0.04  # OGBench's task, and its radius of success in metres.
_STACK_PLACE, _SIDE = (0.425, 0.0), 0.04


def _circle(angles: NDArray) -> NDArray:
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1).ravel()


class CubeEnv(Simulator):
    """It takes (5,) from -1 to 1: a move of up to 5 cm, a turn of up to 0.3 rad, and the gripper's change of closure.

    `agent_state` is the gripper's part of `state`. With `image_size`, it observes `front_image`.
    """

    def __init__(self, backend: str | None, image_size: int | None) -> None:
        images = {IMAGE_KEY: (image_size, image_size)} if image_size else {}
        self.observation_space = spaces.Dict(
            {**vector_spaces({"state": (23,), "agent_state": (7,)}), **image_spaces(images)}
        )
        self.action_space = spaces.Box(-1, 1, (5,), np.float32)
        self._image_size, self._camera = image_size, MujocoCamera(backend, image_size or 0)
        self._env: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        with using_opengl("disable"):
            import mujoco
            from ogbench.manipspace.envs.cube_env import CubeEnv as Original
        if self._env is None:
            self._env = Original("double", terminate_at_goal=False, visualize_info=False)
        with warnings.catch_warnings(action="ignore"):  # Of its own spaces' precision.
            self._env.reset(seed=seed, options={"task_id": _STACKING})
        model, data = self._env.model, self._env.data
        start, self._targets = data.qpos.copy(), data.mocap_pos.copy()

        def restore(stacked: bool) -> None:
            # OGBench's reset takes unseeded random steps, whose traces in the solver are wiped here.
            mujoco.mj_resetData(model, data)
            data.qpos[:], data.mocap_pos[:] = start, self._targets
            for index, target in enumerate(self._targets if stacked else []):
                data.joint(f"object_joint_{index}").qpos[:] = [*target, 1, 0, 0, 0]
            mujoco.mj_forward(model, data)

        restore(stacked=True)
        goal = self._observe(self._env.compute_ob_info(), whole=True)
        restore(stacked=False)
        frame = self._observe(self._env.compute_ob_info())
        self._completions = Completions(frame["state"][3:9].reshape(2, 3)[:, :2])
        return frame, {"goal": goal}

    def step(self, action: NDArray) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        frame = self._observe(self._env.step(np.clip(action, -1, 1).astype(np.float64))[-1])
        cubes = frame["state"][3:9].reshape(2, 3)
        inside = [
            (color, "top" if target[2] > _SIDE else "bottom")
            for color, cube, target in zip(("red", "blue"), cubes, self._targets, strict=True)
            if np.linalg.norm(cube - target) <= _NEAR
        ]
        outcome = self._completions.update(cubes[:, :2], inside)
        return frame, len(inside) - 2.0, outcome["success"], False, outcome

    def _observe(self, info: dict[str, NDArray], whole: bool = False) -> Frame:
        gripper, heading = info["proprio/effector_pos"], info["proprio/effector_yaw"]
        hand = [*_circle(heading), *info["proprio/gripper_opening"], *info["proprio/gripper_contact"]]
        cubes, turns = (
            np.concatenate([info[f"privileged/block_{index}_{name}"] for index in (0, 1)]) for name in ("pos", "yaw")
        )
        state = [*gripper, *cubes, *hand, *_circle(4 * turns), *_circle(4 * (turns - heading)), *self._targets[:, 2]]
        frame: Frame = {"state": np.array(state, np.float32), "agent_state": np.array([*gripper, *hand], np.float32)}
        if self._image_size and (whole or self.wants(IMAGE_KEY)):
            frame[IMAGE_KEY] = self._picture(self._image_size)
        return frame

    def _picture(self, size: int) -> NDArray[np.uint8]:
        from pfp.sim.views import named_camera

        model, data = self._env.model, self._env.data
        return self._camera.picture(model, data, named_camera(model, data, "front_pixels", (size, size)))

    def render(self) -> Any:
        return self._picture(VIDEO_SIZE)

    def close(self) -> None:
        self._camera.close()


class CubeExpert:
    """OGBench's Markov oracle, pointed at the bottom cube and then at the top one, with a little noise."""

    def __init__(self, seed: int) -> None:
        from ogbench.manipspace.oracles.markov.cube_markov import CubeMarkovOracle

        self._generator, self._bottom_is_done = np.random.default_rng([seed, 1]), False
        # All that it asks of an env is where to go when it has finished, which is never reached here.
        above = SimpleNamespace(_arm_sampling_bounds=[[*_STACK_PLACE, 0.3]] * 2)
        self._oracle = CubeMarkovOracle(env=SimpleNamespace(unwrapped=above), min_norm=0.1)
        with global_numpy_seed(0):
            self._oracle.reset(None, None)

    def __call__(self, frame: Frame) -> NDArray:
        state = frame["state"].astype(np.float64)
        cubes, heights, heading = state[3:9].reshape(2, 3), state[21:], np.arctan2(state[10], state[9])
        bottom = int(heights.argmin())
        is_placed = np.linalg.norm(cubes[bottom] - [*_STACK_PLACE, heights[bottom]]) <= _NEAR / 2
        self._bottom_is_done = bool(is_placed and (self._bottom_is_done or state[2] > 0.12))
        index = 1 - bottom if self._bottom_is_done else bottom
        turn = np.arctan2(state[14 + 2 * index], state[13 + 2 * index]) / 4
        self._oracle._final_yaw = heading
        info = {
            "proprio/effector_pos": state[:3],
            "proprio/effector_yaw": [heading],
            "proprio/gripper_opening": state[11],
            "proprio/gripper_contact": state[12],
            "privileged/target_block": 0,
            "privileged/block_0_pos": cubes[index],
            "privileged/block_0_yaw": [turn],
            "privileged/target_block_pos": np.array([*_STACK_PLACE, heights[index]]),
            "privileged/target_block_yaw": [turn],  # The task does not mind how a cube is turned.
        }
        action = self._oracle.select_action(None, info) + self._generator.normal(0, 0.05, 5) * [1, 1, 1, 1, 0]
        return np.clip(action, -1, 1).astype(np.float32)
