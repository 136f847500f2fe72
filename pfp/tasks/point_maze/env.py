"""Gymnasium-Robotics' U-shaped point maze, seen from above."""

from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.geometry.cameras import Camera
from pfp.sim.base import Frame, image_spaces, vector_spaces
from pfp.sim.mujoco_camera import VIDEO_SIZE, MujocoCamera
from pfp.sim.opengl import using_opengl
from pfp.sim.reaching import Goals, ReachingEnv

IMAGE_KEY, CONTROL_HZ = "top_image", 20
_REPEATS = 5  # Of the library's steps of 0.01 s.
_NEAR = 0.5  # m, in a maze of cells of 1 m


class PointMazeEnv(ReachingEnv):
    """`state` and `agent_state` are both x, y and their speeds. It takes a (2,) force from -1 to 1."""

    def __init__(self, goals: Goals, backend: str | None, image_size: int | None) -> None:
        super().__init__(goals)
        images = image_spaces({IMAGE_KEY: (image_size, image_size)} if image_size else {})
        self.observation_space = spaces.Dict({**vector_spaces({"state": (4,), "agent_state": (4,)}), **images})
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self._image_size, self._camera = image_size, MujocoCamera(backend, image_size or 0)
        self._built: Any = None

    @property
    def _env(self) -> Any:
        if self._built is None:
            with using_opengl("disable"), redirect_stderr(StringIO()):  # It prints news of its other envs.
                from gymnasium_robotics.envs.maze.point_maze import PointMazeEnv as Original
            self._built = Original()
            Path(self._built.tmp_xml_file_path).unlink(missing_ok=True)
            self._built.model.site("target").rgba[3] = 0  # A goal is shown by a frame of its own.
        return self._built

    def draw_state(self) -> NDArray:
        cells = self._env.maze.unique_goal_locations
        return np.array([*(cells[self.np_random.integers(len(cells))] + self.np_random.uniform(-0.35, 0.35, 2)), 0, 0])

    def restore(self, state: NDArray) -> None:
        self._env.point_env.reset()
        self._env.point_env.set_state(state[:2].astype(np.float64), state[2:].astype(np.float64))

    def advance(self, action: NDArray) -> None:
        for _ in range(_REPEATS):
            self._env.point_env.step(action.astype(np.float64))
        data = self._env.data
        self._env.point_env.set_state(data.qpos.copy(), data.qvel.copy())  # Or it is drawn where it was a step ago.

    def observe(self, whole: bool = False) -> Frame:
        state = np.concatenate([self._env.data.qpos, self._env.data.qvel], dtype=np.float32)
        frame: Frame = {"state": state, "agent_state": state.copy()}
        if self._image_size and (whole or self.wants(IMAGE_KEY)):
            frame[IMAGE_KEY] = self._picture(self._image_size)
        return frame

    def distance(self, state: NDArray, goal: NDArray) -> float:
        return float(np.linalg.norm(state[:2] - goal[:2])) / _NEAR

    def describe(self, start: NDArray, goal: NDArray) -> dict[str, str]:
        is_across = min(start[1], goal[1]) < -0.5 and max(start[1], goal[1]) > 0.5 and min(start[0], goal[0]) < 0.5
        return {"goal": "behind the wall" if is_across else "nearer"}

    def _picture(self, size: int) -> NDArray[np.uint8]:
        above = Camera(np.array([0, 0, 9.0]), np.diag([1.0, -1, -1]), 21.0, (size, size))
        return self._camera.picture(self._env.model, self._env.data, above)

    def render(self) -> Any:
        return self._picture(VIDEO_SIZE)

    def close(self) -> None:
        self._camera.close()


class MazeExplorer:
    """Holds a random force for a few steps, with noise on top."""

    def __init__(self, seed: int) -> None:
        self._generator = np.random.default_rng([seed, 1])
        self._force = self._generator.uniform(-1, 1, 2)

    def __call__(self, frame: Frame) -> NDArray:
        if self._generator.random() < 0.2:
            self._force = self._generator.uniform(-1.2, 1.2, 2)
        return np.clip(self._force + self._generator.normal(0, 0.2, 2), -1, 1).astype(np.float32)
