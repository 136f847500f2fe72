"""Push-T as DINO-WM poses it: bring the block and the agent to a goal's poses, by relative moves."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.sim.base import Frame, vector_spaces
from pfp.sim.reaching import Goals, ReachingEnv
from pfp.tasks.pusht.env import IMAGE_KEY, IMAGE_SIZE, PushTEnv
from pfp.tasks.pusht.geometry import AGENT, ANGLE, ARENA_SIZE, BLOCK, STATE_SIZE, VELOCITY, block_centre

ACTION_UNIT = 100.0  # px from the agent to its target, for an action of 1

# A goal is reached within both of these.
_POSITION_TOLERANCE = 20.0  # px, for the agent's and the block's coordinates together
_ANGLE_TOLERANCE = np.pi / 9

# Drawn states, in pixels.
_BLOCK_RANGE = (130, 380)
_AGENT_DISTANCE_RANGE = (100, 150)  # From the block's centre.
_WALL_MARGIN = 20


def _angle_between(state: NDArray, goal: NDArray) -> float:
    """Measure the shorter turn from one state's block to the other's, from 0 to π."""
    return float(abs((state[ANGLE] - goal[ANGLE] + np.pi) % (2 * np.pi) - np.pi))


class PushTPoseEnv(ReachingEnv):
    """Push-T with a new goal in each episode.

    It observes Push-T's `state` (5,) and, with `camera`, its `img`. `agent_state` (4,) is the agent's position and its
    move in the last step, in pixels. An action is the (2,) offset from the agent to its target, in `ACTION_UNIT`s.

    `with_velocity` is as in the papers: `state` (7,) and `agent_state` both end in the agent's velocity, in px/s, so a
    restored state is in motion. Without it, that is at rest.
    """

    goal_labels = ("block may stay", "block must move")
    random_spread = 0.2

    def __init__(self, goals: Goals, camera: bool, image_size: int = IMAGE_SIZE, with_velocity: bool = False) -> None:
        super().__init__(goals)
        self._has_camera = camera
        self._with_velocity = with_velocity
        self._env = PushTEnv(camera, image_size)
        self._env.wanted_keys = ()  # `observe` renders the image, when it is wanted.
        columns = vector_spaces({"state": (VELOCITY.stop if with_velocity else STATE_SIZE,), "agent_state": (4,)})
        if camera:
            columns[IMAGE_KEY] = self._env.observation_space[IMAGE_KEY]
        self.observation_space = spaces.Dict(columns)
        self.action_space = spaces.Box(-3, 3, (2,), np.float32)

    def draw_state(self) -> NDArray:
        """Draw the block's pose, and put the agent near the block."""
        rng = self.np_random
        state = np.zeros(STATE_SIZE)
        state[BLOCK] = rng.uniform(*_BLOCK_RANGE, size=2)
        state[ANGLE] = rng.uniform(0, 2 * np.pi)
        bearing = rng.uniform(0, 2 * np.pi)
        distance = rng.uniform(*_AGENT_DISTANCE_RANGE)
        agent = block_centre(state) + distance * np.array([np.cos(bearing), np.sin(bearing)])
        state[AGENT] = agent.clip(_WALL_MARGIN, ARENA_SIZE - _WALL_MARGIN)
        return state

    def restore(self, state: NDArray) -> None:
        frame, _ = self._env.reset(options={"state": state})
        self._state = frame["state"]
        self._last_move = np.zeros(2)
        if self._with_velocity and len(state) > STATE_SIZE:
            self._env.agent_velocity = state[VELOCITY]

    def advance(self, action: NDArray) -> None:
        target = np.clip(self._state[AGENT] + ACTION_UNIT * action, 0, ARENA_SIZE)
        frame, *_ = self._env.step(target)
        self._last_move = frame["state"][AGENT] - self._state[AGENT]
        self._state = frame["state"]

    def observe(self, whole: bool = False) -> Frame:
        motion = self._env.agent_velocity if self._with_velocity else self._last_move
        state = np.array([*self._state, *motion], np.float32) if self._with_velocity else self._state
        frame = {"state": state, "agent_state": np.array([*self._state[AGENT], *motion], np.float32)}
        if self._has_camera and (whole or self.wants(IMAGE_KEY)):
            frame[IMAGE_KEY] = self._env.camera_image()
        return frame

    def distance(self, state: NDArray, goal: NDArray) -> float:
        position_error = float(np.linalg.norm(state[:ANGLE] - goal[:ANGLE]))
        return max(position_error / _POSITION_TOLERANCE, _angle_between(state, goal) / _ANGLE_TOLERANCE)

    def is_hard(self, start: NDArray, goal: NDArray) -> bool:
        is_in_place = np.linalg.norm(start[BLOCK] - goal[BLOCK]) < _POSITION_TOLERANCE
        is_aligned = _angle_between(start, goal) < _ANGLE_TOLERANCE
        return not (is_in_place and is_aligned)

    def render(self) -> Any:
        return self._env.render()
