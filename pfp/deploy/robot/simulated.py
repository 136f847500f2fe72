"""A task's simulator behind the interface of LeRobot's `Robot`, to rehearse `pfp run` on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pfp.core.spec import Spec
from pfp.deploy.robot.wiring import Wiring
from pfp.tasks.base import SimulatedTask


class SimulatedRobot:
    """It has just the motors and cameras of `wiring`, and its world moves one step for each action that it is sent.

    Beyond LeRobot's interface, it sets up each episode and says how that went, which an operator does for a real one.
    """

    is_calibrated = True
    is_simulated = True

    def __init__(self, task: SimulatedTask, spec: Spec, wiring: Wiring) -> None:
        task.check_spec(spec)
        self._task = task
        self._wiring = wiring
        make_env = task.env_factory_with_goals if spec.goal else task.env_factory
        self._env = make_env(spec.raw_keys, False)()
        self._env.wanted_keys = spec.raw_keys
        self._steps = 0
        self._outcome: dict[str, Any] = {"done": False, "success": False, "score": 0.0}
        self.is_connected = False

    @property
    def observation_features(self) -> dict[str, Any]:
        return self._wiring.features({key: self._env.observation_space[key].shape for key in self._wiring.sensors})

    @property
    def action_features(self) -> dict[str, Any]:
        return dict.fromkeys(self._wiring.commands, float)

    def connect(self, calibrate: bool = True) -> None:
        self.is_connected = True

    def disconnect(self) -> None:
        self._env.close()
        self.is_connected = False

    def get_observation(self) -> dict[str, Any]:
        return self._wiring.readings(self._frame)

    def send_action(self, action: Mapping[str, float]) -> dict[str, float]:
        if self._outcome["done"]:
            return dict(action)
        values = np.array([action[name] for name in self._wiring.commands], np.float32)
        self._frame, _, terminated, truncated, info = self._env.step(values)
        self._steps += 1
        is_done = terminated or truncated or self._steps >= self._task.max_steps
        self._outcome = {"done": is_done, "success": bool(info["success"]), "score": float(info["score"])}
        return dict(action)

    def begin_episode(self, seed: int) -> dict[str, Any]:
        """Set up the scene, and return its `goal` and its `instruction`, or None for each."""
        self._frame, info = self._env.reset(seed=seed)
        self._steps = 0
        self._outcome = {"done": False, "success": False, "score": 0.0}
        return {"goal": info.get("goal"), "instruction": self._task.instruction_of(seed)}

    def episode_outcome(self) -> dict[str, Any]:
        """Say whether the episode is `done`, and its `success` and `score` so far."""
        return self._outcome
