"""Keeping a robot's commands from jumping."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.commands import Commands
from pfp.deploy.robot.poses import Poses
from pfp.geometry.poses import matrix_from_6d
from pfp.geometry.rotations import written_near

# In seconds.
_CROSSING = 2.0  # A slow move takes at least this long for a target's recorded range.
_LONGEST_MOVE = 20.0  # A target that hardly moved in the data has next to no pace of its own, and arrives in this time.
_TO_A_CONSTANT = 3.0  # Likewise, for one that never moved.


class StepLimit:
    """How far each of an action's (A,) entries may be from the last command.

    A target moves by at most its limit. A speed may grow by that much, and fall to rest at once. A change is its own
    step, which a Controller already holds near its recorded range. A choice is free.

    Args:
        typed: The user's `max_change`, for all entries or as a list, which also limits changes.

    Attributes:
        limited_steps: How many actions it has changed.
    """

    def __init__(
        self, commands: Commands, poses: Poses, facts: PolicyFacts, typed: float | list[float] | None, control_hz: float
    ) -> None:
        self._commands = commands
        self._poses = poses
        self._control_hz = control_hz
        self._is_typed = typed is not None
        size = len(commands.names)
        self._rounds = facts.whole_actions
        # At a higher rate than the data's, the robot still moves no faster.
        share_of_a_step = min(1.0, (facts.spec.control_hz or control_hz) / control_hz)
        self._largest_steps = share_of_a_step * facts.largest_steps
        limits = share_of_a_step * facts.max_change if typed is None else _typed_limits(typed, size)
        self._limits = np.broadcast_to(limits, size).astype(np.float32)
        self._limits[commands.are("choice")] = np.inf
        if not self._is_typed:
            self._limits[commands.are("change")] = np.inf
            # A demonstration's first speed was reached from rest, in one step.
            from_rest = np.abs(poses.starts - commands.hold_action.rest).max(axis=0) if len(poses.starts) else np.inf
            self._limits = np.where(commands.are("speed"), np.fmax(self._limits, from_rest), self._limits)
        if self._rounds:  # Or rounding would undo every step, or carry it past the limit.
            self._limits = np.floor(self._limits).clip(min=1)
        self._in_force = self._limits
        self.limited_steps = 0

    def restart(self, pose: NDArray) -> None:
        """Begin an episode at an (A,) pose."""
        commanded = self._poses.commanded
        outside = np.abs(pose - pose.clip(commanded.low, commanded.high))
        self._in_force = np.fmax(self._limits, self._creeping_pace(outside))

    def __call__(self, action: NDArray, last: NDArray) -> NDArray:
        """Limit an (A,) action. `last` is NaN in an entry that nothing is known of, which then goes as it is."""
        commands = self._commands
        last = np.where(np.isnan(last), action, last)
        rest = commands.hold_action.rest
        origin = np.where(commands.are("change"), rest, written_near(last, action, commands.layout))
        at_rest = np.where(commands.are("speed"), rest, origin)
        low = np.minimum(origin - self._in_force, at_rest)
        high = np.maximum(origin + self._in_force, at_rest)
        limited = np.clip(action, low, high).astype(np.float32)
        if np.array_equal(limited, action):
            return action
        self.limited_steps += 1
        return self.rounded(_as_a_command(limited, origin, np.where(limited == action, origin, last), commands.layout))

    def slow_path(self, last: NDArray, goal: NDArray) -> Iterator[NDArray]:
        """Yield evenly spaced (A,) commands, from the one after `last` to `goal`. They differ in their targets."""
        layout = self._commands.layout
        origin = written_near(last, goal, layout)
        distances = np.abs(goal - origin)
        crossing = self._poses.commanded.widths / (_CROSSING * self._control_hz)
        paces = np.min([self._limits / 2, self._largest_steps, crossing], axis=0)
        paces = np.maximum(paces, self._creeping_pace(distances))
        moves = distances > 0
        steps = int(np.ceil(distances[moves] / paces[moves]).max(initial=0))
        for step in range(1, steps):
            yield self.rounded(_as_a_command(origin + (goal - origin) * step / steps, origin, last, layout))
        if steps:
            yield self.rounded(goal)

    def rounded(self, command: NDArray) -> NDArray:
        """Round it, if the recorded actions were whole numbers."""
        return command.round() if self._rounds else command

    def _creeping_pace(self, distances: NDArray) -> NDArray:
        widths = self._poses.commanded.widths
        seconds = np.where(widths > 0, _LONGEST_MOVE, _TO_A_CONSTANT)
        has_no_pace = self._commands.are("target") & ((widths < distances) | (self._largest_steps == 0))
        paces = np.where(has_no_pace, distances / (seconds * self._control_hz), 0)
        return np.minimum(paces, self._limits) if self._is_typed else paces


def _typed_limits(typed: Any, size: int) -> NDArray:
    limits = typed if isinstance(typed, list) else [typed] * size
    if len(limits) != size or not all(type(limit) in (int, float) and limit > 0 for limit in limits):
        raise PfpError(f"max_change must be above 0, as one number or {size}, but is {typed}.")
    return np.array(limits, float)


def _as_a_command(between: NDArray, origin: NDArray, last: NDArray, layout: Layout) -> NDArray:
    """Make valid rotations of values on the way from `origin`, which is `last` moved by whole turns.

    An angle that has not yet wrapped is written as the last one was, or an encoder could be sent -3 ticks. Angles wrap
    at a multiple of half a turn.
    """
    command = between.astype(np.float32)
    for part in layout:
        values = command[part.span]
        if part.kind in ("angle", "euler") and not part.delta:
            half_turns = np.floor(np.stack([between, origin])[:, part.span] / (part.full_turn / 2))
            values += np.where(half_turns[0] == half_turns[1], (last - origin)[part.span], 0)
        elif part.kind == "quaternion":
            values /= np.linalg.norm(values)
        elif part.kind == "rot6d":
            values[:] = rearrange(matrix_from_6d(values)[:, :2], "xyz column -> (column xyz)")
    return command
