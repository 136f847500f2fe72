"""A connected robot, which is always in a known state."""

import logging
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import Interrupted, PfpError
from pfp.deploy.robot.clock import Clock
from pfp.deploy.robot.connection import Connection
from pfp.deploy.robot.fitting import Fit
from pfp.deploy.robot.home_memory import HomeMemory
from pfp.deploy.robot.signals import Stops
from pfp.deploy.robot.slow_moves import SlowMove
from pfp.deploy.robot.units import require_unit_of_pose

log = logging.getLogger(__name__)

_UNMOVED = 0.1  # In tolerances.


class State(Enum):
    """Idle is at rest at home, and holding is at rest anywhere else."""

    IDLE = "idle"
    GOING_HOME = "going home"
    RUNNING = "running"
    HOLDING = "holding"
    RELEASED = "released"


class ConnectedRobot:
    """A robot's connection, its state and its home. A simulator is never halted or sent home.

    Attributes:
        may_be_moved: False until its pose has passed the check of its units.
    """

    def __init__(self, driver: Any, fit: Fit, memory: HomeMemory, clock: Clock, stops: Stops) -> None:
        self.fit = fit
        self.connection = Connection(driver, fit, clock, stops)
        self.state = State.RELEASED
        self.may_be_moved = False
        self._memory = memory
        self._clock = clock
        self._stops = stops
        self._home: NDArray | None = None
        self._pose_at_rest: NDArray | None = None

    def connect(self) -> None:
        self.state = State.IDLE  # Even a connection that fails may have opened something.
        self.connection.connect()

    def find_its_home(self) -> None:
        """Read it before it sets up an episode of its own, which may move it. Some have no pose until then."""
        if self._home is None and self.fit.commands.readings and not self.fit.is_simulated:
            with suppress(PfpError):
                self._pose_of(self.connection.read(at_rest=True))

    def locate(self, readings: Mapping[str, Any]) -> NDArray:
        """Check where a robot at rest is, and return that (A,) pose."""
        poses = self.fit.poses
        pose = self._pose_of(readings)
        if self.fit.checks_units and not self.connection.has_been_commanded:
            self.may_be_moved = False
            require_unit_of_pose(pose, self.fit.commands, poses, self.fit.is_unit_known)
        self.may_be_moved = True
        # An arm sags below its targets, so those count for more than its readings, unless something has moved it.
        if self._pose_at_rest is None or (poses.distances(pose, self._pose_at_rest) > _UNMOVED * poses.tolerance).any():
            self.connection.last = pose
        return pose

    def _pose_of(self, readings: Mapping[str, Any]) -> NDArray:
        """The first pose settles its home. One that is away from there is held, and not idle."""
        pose = self.fit.poses.read(readings, otherwise=self.connection.last)
        if self._home is None:
            self._home = np.where(np.isnan(self.fit.typed_home), self._home_by(pose), self.fit.typed_home)
        if self.state is State.IDLE and not self.fit.is_simulated and self.fit.poses.is_away(pose, self._home).any():
            self.state = State.HOLDING
        return pose

    def _home_by(self, first_pose: NDArray) -> NDArray:
        poses = self.fit.poses
        remembered = None if self.fit.is_simulated else self._memory.recall()
        if remembered:
            from_home, from_there = (
                np.nansum(poses.distances(first_pose, pose) / poses.tolerance) for pose in remembered
            )
            if from_there < from_home:
                log.info("The robot is still where an earlier run left it holding, so its home is that run's.")
                return remembered[0]
        # A gripper that never moved in the data may hold a tool, and so stays as the policy leaves it.
        return np.where(self.fit.commands.is_gripper & (poses.commanded.widths == 0), np.nan, first_pose)

    def look_whether_it_is_at_home(self) -> None:
        """Something may have moved it since it was last read. If it cannot be read, what was last seen counts."""
        if self.state is State.IDLE and self._home is not None and self.fit.commands.readings:
            with suppress(PfpError, Interrupted):
                self.connection.last = self._pose_of(self.connection.read(can_be_stopped=False))

    def step(self, action: NDArray) -> Any:
        """Send an (A,) action that is within the limit, and return the driver's reply."""
        self.state = State.RUNNING
        self._pose_at_rest = None
        return self.connection.send(action)

    def hold(self) -> None:
        if self.state in (State.RUNNING, State.GOING_HOME):
            self.state = State.HOLDING
        if self.state is not State.RELEASED:
            self.connection.halt()

    def require_still(self, when: str) -> None:
        if self.connection.may_be_moving and not self.fit.is_simulated:
            raise PfpError(f"The robot could not be told to stand still {when}.")

    def move_to_the_start(self, start: NDArray, check: Callable[[], None]) -> None:
        """Go slowly to the targets of a demonstration's (A,) `start`. `check` raises to call that off."""
        self.state = State.RUNNING
        self._move(start, "the start", check)
        self.state = State.HOLDING

    def go_home(self) -> None:
        """Go slowly from holding to idle, or to holding at its home targets if those are not all of its pose."""
        if self.state is not State.HOLDING:
            return
        if self._home is not None and not self.fit.is_simulated:
            self.state = State.GOING_HOME
            self._move(self._home, "home", self._stops.check)
        self.state = State.HOLDING if self.fit.why_not_home else State.IDLE

    def _move(self, pose: NDArray, place: str, check: Callable[[], None]) -> None:
        self._pose_at_rest = None
        self._pose_at_rest = SlowMove(self.connection, self.fit, self._clock, place, check).to(pose)

    def release(self) -> None:
        self.connection.halt()
        self.state = State.RELEASED
        if self.connection.disconnect() and self._home is not None and not self.fit.is_simulated:
            self._memory.forget()

    def leave_holding(self) -> None:
        self.connection.end_with_torque()
        advice = "If it stays up when it is disconnected, set release=anywhere."
        commands = self.fit.commands
        if self._home is not None and commands.readings and not self._memory.keep(self._home, self.connection.last):
            entries = [entry for entry in commands.readings if not np.isnan(self._home[entry])]
            keys = shlex.join(f"home.{commands.names[entry]}={self._home[entry]:.5g}" for entry in entries)
            advice += f" The next run would take this pose for its home, so give it: {keys}"
        log.warning(
            "The robot is left holding its pose, with its torque on. Support it before you switch it off or connect "
            "it again. %s",
            advice,
        )
