"""Episodes whose aim is to reach a goal state, which the agent is shown as a frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.sim.base import Frame, Simulator, StepResult
from pfp.sim.replays import Replays

GOAL_SOURCES = ("dataset", "random_actions", "state", "file")
EARLY_STEPS = 50  # stable-worldmodel's budget. Longer episodes report the success within it too.
EARLY_SUCCESS = f"success_within_{EARLY_STEPS}_steps"
_MAX_GOAL_DRAWS = 2000


@dataclass(frozen=True)
class Goals:
    """Where the starts and goals of episodes come from.

    Attributes:
        source: One of `GOAL_SOURCES`.
            `dataset` starts in a recorded state, and the goal is where the recorded actions lead from there.
            `random_actions` starts in a recorded state if there are any, else in a random one, and the goal is where
            random actions lead.
            `state` draws the start and the goal independently.
            `file` takes both from the row that the seed selects.
        steps: How many actions lead to the goal, for `dataset` and `random_actions`.
        recorded: For those two sources, the (step, state) states and (step, action) actions of each held-out episode.
            For `file`, a single pair: the (row, state) starts and the (row, state) goals.
        stop_at_goal: Whether an episode ends as soon as it reaches its goal.
        only_hard: Whether a drawn goal must be one that the simulator's `is_hard` accepts.
        replays: If set, an episode starts where its replay does, and its goal means nothing.
        check_interval: The goal counts as reached only after a multiple of this many steps.
        reports_early_success: Whether an outcome holds `EARLY_SUCCESS`.
    """

    source: str = "state"
    steps: int = 25
    recorded: Sequence[tuple[NDArray, NDArray]] = ()
    stop_at_goal: bool = False
    only_hard: bool = False
    replays: Replays | None = None
    check_interval: int = 1
    reports_early_success: bool = False


class ReachingEnv(Simulator):
    """A simulator whose episodes succeed once they have reached a goal state.

    A subclass supplies `draw_state`, `restore`, `advance`, `observe`, `distance` and `is_hard`.
    """

    goal_labels = ("easy", "hard")  # By which results are broken down.
    random_spread = 1.0  # The standard deviation of the actions that the goal source `random_actions` draws.

    def __init__(self, goals: Goals) -> None:
        self._goals = goals

    def draw_state(self) -> NDArray:
        """Draw a valid state from `self.np_random`."""
        raise NotImplementedError

    def draw_goal(self, start: NDArray) -> NDArray:
        """Draw the goal of an episode that begins in `start`, for the goal source `state`."""
        return self.draw_state()

    def restore(self, state: NDArray) -> None:
        """Put the simulation into `state`."""
        raise NotImplementedError

    def advance(self, action: NDArray) -> None:
        """Simulate one control step of an action that lies within the action space."""
        raise NotImplementedError

    def observe(self, whole: bool = False) -> Frame:
        """Return the present frame, which has the column `state`. With `whole`, it has unwanted images too."""
        raise NotImplementedError

    def distance(self, state: NDArray, goal: NDArray) -> float:
        """Measure how far `state` is from `goal`, scaled so that a distance below 1 counts as reaching it."""
        raise NotImplementedError

    def is_hard(self, start: NDArray, goal: NDArray) -> bool:
        """Tell whether it takes more than moving the agent straight to its place in the goal."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        """Start an episode, and give its goal frame as the info's `goal`.

        `options={"state": ...}` starts from a recorded state instead of the seed's.
        """
        super().reset(seed=seed)
        wanted_keys = self.wanted_keys
        self.wanted_keys = ()  # Goals that are rejected need no images.
        start, self._goal = self._go_to_distant_goal(seed or 0)
        goal_frame = self.observe(whole=True)
        self.wanted_keys = wanted_keys

        if self._goals.replays:
            start, _ = self._goals.replays.draw(seed or 0)
        self.restore(options["state"] if options else start)
        self._steps = 0
        self._reached = False
        self._reached_early = False
        self._labels = {"goal": self.goal_labels[self.is_hard(start, self._goal)]}
        return self.observe(), {"goal": goal_frame}

    def step(self, action: NDArray) -> StepResult:
        self._advance_within_limits(action)
        frame = self.observe()
        distance = self.distance(frame["state"], self._goal)
        is_at_goal = distance < 1
        self._steps += 1
        self._reached |= is_at_goal and self._steps % self._goals.check_interval == 0
        self._reached_early |= self._reached and self._steps <= EARLY_STEPS
        terminated = self._reached and self._goals.stop_at_goal
        outcome = {"success": self._reached, "score": float(self._reached), "final_distance": distance, **self._labels}
        if self._goals.reports_early_success:
            outcome[EARLY_SUCCESS] = self._reached_early
        return frame, float(is_at_goal), terminated, False, outcome

    def _go_to_distant_goal(self, seed: int) -> tuple[NDArray, NDArray]:
        """Draw until the start does not already meet the goal, and return both. A file's goals are taken as given."""
        for _ in range(_MAX_GOAL_DRAWS):
            start = self._go_to_goal(seed)
            goal = self.observe()["state"]
            is_hard_enough = self.is_hard(start, goal) or not self._goals.only_hard
            if self._goals.source == "file" or (self.distance(start, goal) >= 1 and is_hard_enough):
                return start, goal
        fault = "was easy or met" if self._goals.only_hard else "was met"
        raise RuntimeError(f"each of {_MAX_GOAL_DRAWS} goals {fault} at its start; raise task.goal_steps")

    def _go_to_goal(self, seed: int) -> NDArray:
        """Choose a start and a goal, leave the simulation in the goal state, and return the start."""
        if self._goals.source == "file":
            starts, goals = self._goals.recorded[0]
            row = seed % len(starts)
            start = starts[row]
            self.restore(goals[row])
        elif self._goals.source == "state":
            start = self.draw_state()
            self.restore(self.draw_goal(start))
        else:
            start, actions = self._draw_start_and_actions()
            self.restore(start)
            for action in actions:
                self._advance_within_limits(action)
        return start

    def _draw_start_and_actions(self) -> tuple[NDArray, NDArray]:
        """Return a start, and the (step, action) actions that lead from it to the goal."""
        if self._goals.source == "dataset":
            return self._draw_recorded_segment()
        if self._goals.recorded:
            start, _ = self._draw_recorded_segment()
        else:
            start = self.draw_state()
        actions = self.np_random.normal(0, self.random_spread, (self._goals.steps, *self.action_space.shape))
        return start, actions

    def _draw_recorded_segment(self) -> tuple[NDArray, NDArray]:
        """Return a state of a held-out episode, and the actions that followed it."""
        episode = int(self.np_random.integers(len(self._goals.recorded)))
        states, actions = self._goals.recorded[episode]
        first_step = self.np_random.integers(len(states) - self._goals.steps)
        return states[first_step], actions[first_step : first_step + self._goals.steps]

    def _advance_within_limits(self, action: NDArray) -> None:
        self.advance(np.clip(action, self.action_space.low, self.action_space.high))
