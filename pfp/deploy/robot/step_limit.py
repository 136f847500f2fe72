"""Keeping a robot's commands from jumping."""

from collections.abc import Iterator

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.deploy.robot.commands import Commands
from pfp.deploy.robot.poses import Poses
from pfp.geometry.poses import matrix_from_6d
from pfp.geometry.rotations import written_near

_SLOW_SECONDS = 2.0  # A slow move crosses a target's recorded range in this time, or at half of its limit if longer.
_CREEP_SECONDS = 3.0  # A target that hardly moved in the data has no pace of its own, and arrives in this time.
_HARDLY_MOVED = 0.1  # Of the way that it has to go.


class StepLimit:
    """How far each of an action's (A,) entries may be from the last command.

    A target moves by at most its limit. A speed may grow by that much, and fall to rest at once. A change is its own
    step, which a Controller already holds near its recorded range. A choice is free.

    Args:
        recorded: (A,): the limits that the data suggests.
        typed: The user's `max_change`, for all entries or as a list, which also limits changes.

    Attributes:
        limited_steps: How many actions it has changed.
    """

    def __init__(
        self, commands: Commands, poses: Poses, recorded: NDArray, typed: float | list[float] | None, control_hz: float
    ) -> None:
        self._commands = commands
        self._poses = poses
        self._control_hz = control_hz
        self._is_typed = typed is not None
        size = len(commands.names)
        limits = np.array(recorded if typed is None else typed)
        if (
            limits.dtype.kind not in "fi"
            or limits.shape not in ((), (size,))
            or (self._is_typed and not (limits > 0).all())
        ):
            raise PfpError(f"max_change must be above 0, as one number or {size}, but is {typed}.")
        self._limits = np.broadcast_to(limits, size).astype(np.float32)
        self._limits[commands.are("choice")] = np.inf
        if not self._is_typed:
            self._limits[commands.are("change")] = np.inf
            # A demonstration's first speed was reached from rest, in one step.
            from_rest = np.abs(poses.starts - commands.stillness.rest).max(axis=0) if len(poses.starts) else np.inf
            self._limits = np.where(commands.are("speed"), np.fmax(self._limits, from_rest), self._limits)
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
        rest = commands.stillness.rest
        origin = np.where(commands.are("change"), rest, written_near(last, action, commands.layout))
        at_rest = np.where(commands.are("speed"), rest, origin)
        low = np.minimum(origin - self._in_force, at_rest)
        high = np.maximum(origin + self._in_force, at_rest)
        limited = np.clip(action, low, high).astype(np.float32)
        if np.array_equal(limited, action):
            return action
        self.limited_steps += 1
        return _as_a_command(limited, origin, np.where(limited == action, origin, last), commands.layout)

    def slow_path(self, last: NDArray, goal: NDArray) -> Iterator[NDArray]:
        """Yield evenly spaced (A,) commands, from the one after `last` to `goal`. They differ in their targets."""
        layout = self._commands.layout
        origin = written_near(last, goal, layout)
        distances = np.abs(goal - origin)
        paces = np.minimum(self._limits / 2, self._poses.commanded.widths / (_SLOW_SECONDS * self._control_hz))
        paces = np.maximum(paces, self._creeping_pace(distances))
        moves = distances > 0
        steps = int(np.ceil(distances[moves] / paces[moves]).max(initial=0))
        for step in range(1, steps):
            yield _as_a_command(origin + (goal - origin) * step / steps, origin, last, layout)
        if steps:
            yield goal

    def _creeping_pace(self, distances: NDArray) -> NDArray:
        has_no_pace = self._commands.are("target") & (self._poses.commanded.widths <= _HARDLY_MOVED * distances)
        paces = np.where(has_no_pace, distances / (_CREEP_SECONDS * self._control_hz), 0)
        return np.minimum(paces, self._limits) if self._is_typed else paces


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
