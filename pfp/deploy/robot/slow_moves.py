"""Moving a robot's targets slowly to a pose, and seeing that it gets there."""

import shlex
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.deploy.robot.clock import Clock
from pfp.deploy.robot.connection import Connection
from pfp.deploy.robot.fitting import Fit

_SETTLING_SECONDS = 3.0  # After the last command.
# In tolerances.
_AT_REST = 0.02  # The most that a target at rest moves in a step.
_BLOCKED = 3  # A joint that falls so much farther behind is pressing on something.


class SlowMove:
    """One move. Speeds and changes are at rest all the way.

    Args:
        place: Where it goes, for messages.
        check: Called at every step. It raises to call the move off.
    """

    def __init__(self, connection: Connection, fit: Fit, clock: Clock, place: str, check: Callable[[], None]) -> None:
        self._connection = connection
        self._fit = fit
        self._poses = fit.poses
        self._clock = clock
        self._place = place
        self._check = check
        self._step_began: float | None = None

    def to(self, pose: NDArray) -> NDArray:
        """Go to the targets of an (A,) pose, but for any that are NaN. Return the pose in which it comes to rest."""
        connection = self._connection
        commands = self._fit.commands
        if np.isnan(connection.last).any():
            if not len(self._poses.starts):
                raise PfpError(
                    f"It cannot be moved, since pfp knows no value for {commands.named(np.isnan(connection.last))}."
                )
            connection.last = np.where(np.isnan(connection.last), self._poses.starts[0], connection.last)
        goal = np.where(commands.are("target") & ~np.isnan(pose), pose, connection.last)
        allowed_lags = None
        for command in self._fit.limit.slow_path(connection.last, goal):
            reached = self._next_pose()
            lags = self._poses.distances(reached, connection.last)
            if allowed_lags is None:
                allowed_lags = lags + _BLOCKED * self._poses.tolerance
            if (is_blocked := self._poses.is_watched & (lags > allowed_lags)).any():
                raise self._error(f"On the way to {self._place}, the robot's {{}} did not follow", is_blocked, reached)
            connection.send(command)
        return self._settle_at(connection.last) if commands.readings else connection.last

    def _settle_at(self, goal: NDArray) -> NDArray:
        """Wait until it is near `goal` and has come to rest."""
        deadline = self._clock.now() + _SETTLING_SECONDS
        pose = self._next_pose()
        while True:
            earlier = pose
            pose = self._next_pose()
            is_away = self._poses.is_away(pose, goal)
            is_at_rest = (self._poses.distances(pose, earlier) <= _AT_REST * self._poses.tolerance).all()
            is_late = self._clock.now() > deadline
            if not is_away.any() and (is_at_rest or is_late):
                return pose
            if is_late:
                raise self._error(f"The robot's {{}} did not reach {self._place}", is_away, pose)
            if is_away.any():
                self._connection.send(goal)  # A driver may clip each command to near its reading.

    def _next_pose(self) -> NDArray:
        """Wait for the next step, and read the robot."""
        if self._step_began is not None:
            self._clock.sleep(max(0.0, self._step_began + 1 / self._fit.control_hz - self._clock.now()))
        self._check()
        is_first = self._step_began is None
        self._step_began = self._clock.now()
        return self._poses.read(self._connection.read(at_rest=is_first), self._connection.last)

    def _error(self, problem: str, is_off: NDArray[np.bool_], pose: NDArray) -> PfpError:
        entry = int(np.argmax(is_off))
        name = self._fit.commands.names[entry]
        key = shlex.quote(f"home.{name}={pose[entry]:.4g}")
        advice = f" If it is held there, as a gripper is by an object, make that its home: {key}"
        return PfpError(
            f"{problem.replace('{}', self._fit.commands.named(is_off))}: {name} reads {pose[entry]:.4g}, and was sent "
            f"{self._connection.last[entry]:.4g}.{advice if self._place == 'home' else ''}"
        )
