"""Episodes whose aim is to reach a goal state, which the agent is shown as a frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.sim.base import Frame, Simulator

GOAL_SOURCES = ("dataset", "random_actions", "state", "file")
_ATTEMPTS = 200


@dataclass(frozen=True)
class Goals:
    """Where starts and goals come from. `recorded` holds each held-out episode's states and actions for `dataset`,
    and the (N, S) starts and goals for `file`. `steps` actions lead to a goal from `dataset` or `random_actions`."""

    source: str = "state"
    steps: int = 25
    recorded: Sequence[tuple[NDArray, NDArray]] = ()
    stop_at_goal: bool = False


class ReachingEnv(Simulator):
    """A subclass supplies the methods that raise here. An episode succeeds once the goal has been reached, and no
    drawn goal is met at the start. `reset(options={"state": ...})` starts from a recorded state."""

    random_spread = 1.0  # Of the actions that lead to a goal from `random_actions`.

    def __init__(self, goals: Goals) -> None:
        self._goals = goals

    def draw_state(self) -> NDArray:
        raise NotImplementedError

    def restore(self, state: NDArray) -> None:
        raise NotImplementedError

    def advance(self, action: NDArray) -> None:
        raise NotImplementedError

    def observe(self, whole: bool = False) -> Frame:
        """With the column `state`. Unless `whole`, images that are not wanted are left out."""
        raise NotImplementedError

    def distance(self, state: NDArray, goal: NDArray) -> float:
        """In units in which a goal is reached below 1."""
        raise NotImplementedError

    def describe(self, start: NDArray, goal: NDArray) -> dict[str, str]:
        """Labels that tell easy goals from hard ones."""
        return {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        super().reset(seed=seed)
        wanted, self.wanted_keys = self.wanted_keys, ()
        for _ in range(_ATTEMPTS):
            start = self._go_to_goal(seed or 0)
            self._goal = self.observe()["state"]
            if self._goals.source == "file" or self.distance(start, self._goal) >= 1:
                break
        else:
            raise RuntimeError(f"each of {_ATTEMPTS} goals was met at its start; raise task.goal_steps")
        goal, self.wanted_keys = self.observe(whole=True), wanted
        self.restore(options["state"] if options else start)
        self._reached, self._labels = False, self.describe(start, self._goal)
        return self.observe(), {"goal": goal}

    def _go_to_goal(self, seed: int) -> NDArray:
        """Returns the start."""
        goals, generator = self._goals, self.np_random
        if goals.source == "file":
            start, goal = (own[seed % len(own)] for own in goals.recorded[0])
        elif goals.source == "state":
            start, goal = self.draw_state(), self.draw_state()
        else:
            if goals.recorded:
                states, actions = goals.recorded[int(generator.integers(len(goals.recorded)))]
                first = generator.integers(len(states) - goals.steps)
                start, actions = states[first], actions[first : first + goals.steps]
            else:
                start = self.draw_state()
            if goals.source == "random_actions":
                actions = generator.normal(0, self.random_spread, (goals.steps, *self.action_space.shape))
            self.restore(start)
            for action in actions:
                self.advance(np.clip(action, self.action_space.low, self.action_space.high))
            return start
        self.restore(goal)
        return start

    def step(self, action: NDArray) -> tuple[Frame, float, bool, bool, dict[str, Any]]:
        self.advance(np.clip(action, self.action_space.low, self.action_space.high))
        frame = self.observe()
        distance = self.distance(frame["state"], self._goal)
        self._reached = self._reached or distance < 1
        outcome = {"success": self._reached, "score": float(self._reached), "final_distance": distance, **self._labels}
        return frame, float(distance < 1), self._reached and self._goals.stop_at_goal, False, outcome
