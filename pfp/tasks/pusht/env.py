"""gym-pusht, with the start states and the score of the original Push-T benchmark."""

import os
import warnings
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pfp.sim.base import Frame, Simulator, image_spaces, vector_spaces
from pfp.tasks.pusht.geometry import AGENT, ARENA_SIZE, GOAL_STATE, STATE_SIZE, start_state, state_to_restore

IMAGE_KEY = "img"
IMAGE_SIZE = 96
VIDEO_SIZE = 384
PACKAGES = ("gym-pusht", "pymunk")


class PushTEnv(Simulator):
    """A round agent pushes a T-shaped block onto a fixed goal pose.

    It observes `state` (5,), the agent's position `agent_pos` (2,) and, with `camera`, `img` (h, w, 3). An action is
    the agent's (2,) target in pixels. The score is the best reward so far: the share of the goal that the block covers,
    divided by the 0.95 that counts as success.

    `reset(options={"state": ...})` restores a recorded state in place of the seed's.

    Args:
        image_size: The side of `img` in pixels.
        stop_at_success: Whether an episode ends once it has succeeded.
        legacy_start: Whether a seed's block is placed and then turned, which shifts it by up to 90 pixels.
    """

    def __init__(
        self,
        camera: bool = False,
        image_size: int = IMAGE_SIZE,
        stop_at_success: bool = True,
        legacy_start: bool = True,
    ) -> None:
        self.observation_space = spaces.Dict(vector_spaces({"state": (STATE_SIZE,), "agent_pos": (2,)}))
        if camera:
            self.observation_space.spaces.update(image_spaces({IMAGE_KEY: (image_size, image_size)}))
        self.action_space = spaces.Box(0, ARENA_SIZE, (2,), np.float32)
        self._has_camera = camera
        self._image_size = image_size
        self._stop_at_success = stop_at_success
        self._legacy_start = legacy_start
        self._env: Any = None
        self._has_succeeded = False
        self._best_reward = 0.0
        self._best_coverage = 0.0

    def _build(self) -> None:
        """Start gym-pusht, and observe the goal, which is the same in every episode."""
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        with warnings.catch_warnings(action="ignore"):  # pygame imports the deprecated pkg_resources.
            from gym_pusht.envs import PushTEnv as GymPushT
        self._env = GymPushT(obs_type="state", visualization_width=VIDEO_SIZE, visualization_height=VIDEO_SIZE)
        goal_state, _ = self._env.reset(options={"reset_to_state": state_to_restore(GOAL_STATE)})
        self._goal = self._observe(goal_state, whole=True)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        super().reset(seed=seed)
        if self._env is None:
            self._build()
        if options and "state" in options:
            start = state_to_restore(options["state"])
        else:
            drawn = start_state(int(self.np_random.integers(2**32)) if seed is None else seed)
            start = drawn if self._legacy_start else state_to_restore(drawn)
        self._has_succeeded = False
        self._best_reward = 0.0
        self._best_coverage = 0.0
        state, _ = self._env.reset(options={"reset_to_state": start})
        self._env._last_action = None  # Or the first video frame shows the last episode's target.
        return self._observe(state), {"goal": self._goal}

    def step(self, action: NDArray) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        state, reward, solved, _, info = self._env.step(np.asarray(action, dtype=np.float64))
        self._best_reward = max(self._best_reward, float(reward))
        self._best_coverage = max(self._best_coverage, info["coverage"])
        self._has_succeeded |= bool(solved)
        outcome = {
            "success": self._has_succeeded,
            "score": self._best_reward,
            "max_coverage": self._best_coverage,
            "final_coverage": info["coverage"],
        }
        return self._observe(state), float(reward), self._has_succeeded and self._stop_at_success, False, outcome

    def _observe(self, state: NDArray, whole: bool = False) -> Frame:
        """Make a frame of the current `state`. Unless `whole`, the image is rendered only if it is wanted."""
        frame: Frame = {"state": state.astype(np.float32), "agent_pos": state[AGENT].astype(np.float32)}
        if self._has_camera and (whole or self.wants(IMAGE_KEY)):
            frame[IMAGE_KEY] = self.camera_image()
        return frame

    def camera_image(self) -> NDArray[np.uint8]:
        """Render the (h, w, 3) image that a policy sees.

        It equals gym-pusht's, which takes five times as long because it first copies the whole screen.
        """
        import cv2  # It loads slowly.

        screen = self._env._draw()
        pixels = np.frombuffer(screen.get_buffer(), np.uint8).reshape(*screen.get_size(), -1)
        rgb_channels = [shift // 8 for shift in screen.get_shifts()[:3]]
        return np.asarray(cv2.resize(pixels, (self._image_size, self._image_size)), np.uint8).take(rgb_channels, axis=2)

    @property
    def agent_velocity(self) -> NDArray:
        """(2,) in px/s."""
        return np.array(self._env.agent.velocity)

    @agent_velocity.setter
    def agent_velocity(self, velocity: NDArray) -> None:
        self._env.agent.velocity = velocity.tolist()

    def render(self) -> Any:
        return self._env.render()
