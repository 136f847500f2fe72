"""Gymnasium-Robotics' U-shaped point maze, seen from above."""

from contextlib import redirect_stderr
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.geometry.cameras import Camera
from pfp.geometry.segments import is_blocked
from pfp.sim.base import Frame, image_spaces, vector_spaces
from pfp.sim.mujoco_camera import VIDEO_SIZE, MujocoCamera
from pfp.sim.opengl import using_opengl
from pfp.sim.reaching import Goals, ReachingEnv

IMAGE_KEY = "top_image"
CONTROL_HZ = 20
STATE_SIZE = 4

_POSITION = slice(0, 2)
_VELOCITY = slice(2, 4)
_SUBSTEPS = 5  # Of the library's steps of 0.01 s.

# In metres. The maze's cells have a side of 1, and its middle is at 0.
_GOAL_RADIUS = 0.5
_CELL_JITTER = 0.35
_INNER_WALL = ((-1.5, -0.5), (0.5, 0.5))
_CAMERA_HEIGHT = 9.0
_CAMERA_FIELD_OF_VIEW = 21.0  # degrees


class PointMazeEnv(ReachingEnv):
    """A ball must roll to a goal.

    `state` and `agent_state` are both (4,): x and y in metres, then their velocities. With an `image_size` it observes
    `top_image` too. An action is a (2,) force from -1 to 1. `backend` is the OpenGL backend, without which only videos
    can be drawn.
    """

    goal_labels = ("nearer", "behind the wall")

    def __init__(self, goals: Goals, backend: str | None, image_size: int | None) -> None:
        super().__init__(goals)
        columns = vector_spaces({"state": (STATE_SIZE,), "agent_state": (STATE_SIZE,)})
        if image_size:
            columns |= image_spaces({IMAGE_KEY: (image_size, image_size)})
        self.observation_space = spaces.Dict(columns)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self._image_size = image_size
        self._camera = MujocoCamera(backend, image_size or 0)

    @cached_property
    def _env(self) -> Any:
        """The library's env, built on first use."""
        with using_opengl("disable"), redirect_stderr(StringIO()):  # It prints news of its other envs.
            from gymnasium_robotics.envs.maze.point_maze import PointMazeEnv as RoboticsPointMaze
        env = RoboticsPointMaze()
        Path(env.tmp_xml_file_path).unlink(missing_ok=True)
        env.model.site("target").rgba[3] = 0  # Hide its marker: a goal is shown by a frame of its own.
        return env

    def draw_state(self) -> NDArray:
        """Draw a state at rest in any free cell."""
        cell_centres = self._env.maze.unique_goal_locations
        centre = cell_centres[self.np_random.integers(len(cell_centres))]
        position = centre + self.np_random.uniform(-_CELL_JITTER, _CELL_JITTER, 2)
        return np.array([*position, 0, 0])

    def restore(self, state: NDArray) -> None:
        ball = self._env.point_env
        ball.reset()
        ball.set_state(state[_POSITION].astype(np.float64), state[_VELOCITY].astype(np.float64))

    def advance(self, action: NDArray) -> None:
        ball = self._env.point_env
        for _ in range(_SUBSTEPS):
            ball.step(action.astype(np.float64))
        data = self._env.data
        ball.set_state(data.qpos.copy(), data.qvel.copy())  # Or it is drawn where it was a step ago.

    def observe(self, whole: bool = False) -> Frame:
        state = np.concatenate([self._env.data.qpos, self._env.data.qvel], dtype=np.float32)
        frame: Frame = {"state": state, "agent_state": state.copy()}
        if self._image_size and (whole or self.wants(IMAGE_KEY)):
            frame[IMAGE_KEY] = self._picture(self._image_size)
        return frame

    def distance(self, state: NDArray, goal: NDArray) -> float:
        return float(np.linalg.norm(state[_POSITION] - goal[_POSITION])) / _GOAL_RADIUS

    def is_hard(self, start: NDArray, goal: NDArray) -> bool:
        return is_blocked(start[_POSITION], goal[_POSITION], [_INNER_WALL])

    def _picture(self, size: int) -> NDArray[np.uint8]:
        looking_down = np.diag([1.0, -1, -1])
        camera = Camera(np.array([0, 0, _CAMERA_HEIGHT]), looking_down, _CAMERA_FIELD_OF_VIEW, (size, size))
        return self._camera.picture(self._env.model, self._env.data, camera)

    def render(self) -> Any:
        return self._picture(VIDEO_SIZE)

    def close(self) -> None:
        self._camera.close()
