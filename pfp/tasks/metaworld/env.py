"""The simulator of `task=metaworld`: one of its scenes for each episode, with starts that follow the seed."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.sim.base import Frame, Simulator, StepResult, image_spaces, sparse_reward_step, vector_spaces
from pfp.sim.clouds import CLOUD_COLOR_KEY, CLOUD_KEY, cloud_columns, cloud_spaces
from pfp.sim.opengl import using_opengl
from pfp.sim.scene_cameras import Rendering, SceneCameras

CAMERAS = ("corner", "corner2", "corner3", "topview", "behindGripper", "gripperPOV")
_STATE_SIZE = 39
_ROBOT_SIZE = 4  # The hand's position, and the gripper's openness.
_KEPT_SCENES = 10  # Each holds its textures, in MuJoCo and in OpenGL.
_UPSIDE_DOWN_CAMERAS = ("corner", "corner2", "corner3")
_HALF_ROLL = np.array([0.0, 0.0, 0.0, 1.0])  # A quaternion, about the axis that a camera looks along.
_CORNER2_POSITION = (0.75, 0.075, 0.7)  # m. Nearer than the stock one, as in LeRobot.

CLOUD_POINTS = 512
_DEPTH_SIZE = (128, 128)
# In metres, the same in every task: what stands on the table, and what lies in a hole in it.
_WORKSPACE = ((-0.6, 0.3, 0.003, 0.6, 0.97, 0.5), (-0.3, 0.5, -0.2, 0.3, 0.97, -0.003))


def task_of(seed: int, tasks: Sequence[str]) -> str:
    """Name the task of an episode. They take turns."""
    return tasks[seed % len(tasks)]


def metaworld_table(module: str, table: str, task: str) -> Any:
    """Look a task up in one of Meta-World's tables of classes."""
    with using_opengl("disable"):
        return getattr(import_module(f"metaworld.{module}"), table)[f"{task}-v3"]


class _Scene:
    """One task's own env, which shows its goal and draws a new start at every reset, and its cameras."""

    def __init__(self, task: str, rendering: Rendering) -> None:
        env = metaworld_table("env_dict", "ALL_V3_ENVIRONMENTS", task)()
        import mujoco  # By now Meta-World has imported it, without OpenGL.

        env._set_task_called = True
        env._freeze_rand_vec = False
        env.seeded_rand_vec = True
        env._partially_observable = False
        vars(env).pop("sawyer_observation_space", None)  # The cached bounds would clip the goal to zero.
        env.model.camera("corner2").pos[:] = _CORNER2_POSITION
        for name in _UPSIDE_DOWN_CAMERAS:
            rotation = env.model.camera(name).quat
            mujoco.mju_mulQuat(rotation, rotation.copy(), _HALF_ROLL)
        self.env = env
        self.cameras = SceneCameras(rendering, env.model, env.data)

    def reset(self, seed: int) -> NDArray:
        """Start an episode, and return its (39,) state."""
        import mujoco

        # Some tasks measure their start from the last episode's. After one reset, that follows from the seed too.
        for _ in range(2):
            mujoco.mj_resetData(self.env.model, self.env.data)
            self.env.seed(seed)
            state, _ = self.env.reset()
        mujoco.mj_forward(self.env.model, self.env.data)  # Or the first image would show the marker's last place.
        return state


class MetaWorldEnv(Simulator):
    """A Sawyer arm does one of `tasks`, which the seed chooses.

    It observes Meta-World's `state` (39,) with the goal, its first four numbers as `agent_state`, the images of
    `rendering`, and with `has_cloud` a cloud from the depths of `corner2`. An action is (4,), from -1 to 1: a move of
    up to 1 cm along x, y and z, and the gripper's effort.
    """

    def __init__(self, tasks: Sequence[str], rendering: Rendering, has_cloud: bool) -> None:
        vectors = vector_spaces({"state": (_STATE_SIZE,), "agent_state": (_ROBOT_SIZE,)})
        cloud = cloud_spaces(CLOUD_POINTS, colored=True) if has_cloud else {}
        self.observation_space = spaces.Dict(vectors | image_spaces(rendering.images) | cloud)
        self.action_space = spaces.Box(-1, 1, (4,), np.float32)
        self._tasks = tasks
        self._rendering = rendering
        self._scenes: dict[str, _Scene] = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        task = task_of(seed, self._tasks)
        if task not in self._scenes:
            if len(self._scenes) == _KEPT_SCENES:  # The tasks take turns, so the newest is needed last.
                _, newest = self._scenes.popitem()
                newest.cameras.close()
            self._scenes[task] = _Scene(task, self._rendering)
        self._scene = self._scenes[task]
        return self._observe(self._scene.reset(seed)), {}

    def step(self, action: NDArray) -> StepResult:
        state, _, _, is_cut_off, info = self._scene.env.step(np.clip(action, -1, 1))
        frame, reward, success, _, outcome = sparse_reward_step(self._observe(state), bool(info["success"]))
        return frame, reward, success, is_cut_off, outcome

    def _observe(self, state: NDArray) -> Frame:
        vectors = {"state": state.astype(np.float32), "agent_state": state[:_ROBOT_SIZE].astype(np.float32)}
        frame = {**vectors, **self._scene.cameras.images(self.wants)}
        if CLOUD_KEY in self.observation_space.spaces and (self.wants(CLOUD_KEY) or self.wants(CLOUD_COLOR_KEY)):
            seen_points = self._scene.cameras.colored_points("corner2", _DEPTH_SIZE)
            frame |= cloud_columns(seen_points, _WORKSPACE, CLOUD_POINTS, spread=True)
        return frame

    def render(self) -> Any:
        return self._scene.cameras.picture("corner2")

    def close(self) -> None:
        for scene in self._scenes.values():
            scene.cameras.close()
