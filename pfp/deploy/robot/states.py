"""A connected robot, which is always in a known state. Every command to it goes through here."""

import atexit
import logging
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import Interrupted, PfpError
from pfp.deploy.robot.clock import Clock
from pfp.deploy.robot.commands import Commands
from pfp.deploy.robot.known_robots import torque_switches
from pfp.deploy.robot.link import Link
from pfp.deploy.robot.poses import Poses
from pfp.deploy.robot.signals import Stops
from pfp.deploy.robot.step_limit import StepLimit
from pfp.deploy.robot.units import require_unit_of_pose
from pfp.deploy.robot.wiring import Wiring

log = logging.getLogger(__name__)

# Deadlines, in seconds.
_CONNECTING = 60.0
_DISCONNECTING = 10.0
_AT_REST = 10.0  # A camera's first frame may take long.
_SETTLING = 3.0  # After a slow move's last command.

_HALT_ATTEMPTS = 3
_AT_REST_TOLERANCES = 0.02  # The most that a target at rest moves in a step.
_BLOCKED_TOLERANCES = 3  # A joint that falls so much farther behind a slow move is pressing on something.


class State(Enum):
    """Idle is at home, or wherever it was connected. Holding is at rest anywhere else."""

    IDLE = "idle"
    GOING_HOME = "going home"
    RUNNING = "running"
    HOLDING = "holding"
    RELEASED = "released"


@dataclass(frozen=True)
class Fit:
    """All that was settled of a robot and a policy before connecting.

    Attributes:
        timeout: The seconds for which a moving robot may be silent, stale or behind its rate.
        typed_home: (A,): the user's, and NaN where that is the pose in which it was connected.
        why_not_home: If its targets alone do not bring it to where it may be released, the reason.
        checks_units: Whether its pose is held against the demonstrations' before its first command.
        is_unit_known: Whether its type has said what unit it is in.
    """

    wiring: Wiring
    commands: Commands
    poses: Poses
    limit: StepLimit
    control_hz: float
    timeout: float
    typed_home: NDArray
    why_not_home: str | None
    is_simulated: bool
    checks_units: bool
    is_unit_known: bool


class ConnectedRobot:
    """A robot's driver, with its state and its last command. A simulator is never halted or sent home.

    Attributes:
        last: (A,): the command in force, or else the robot's pose. NaN in an entry of which neither is known.
    """

    def __init__(self, driver: Any, fit: Fit, clock: Clock, stops: Stops) -> None:
        self.driver = driver
        self.fit = fit
        self.link = Link("robot", clock, stops, is_direct=fit.is_simulated)
        self.state = State.RELEASED
        self.last = fit.commands.stillness.after(fit.typed_home)
        self._clock = clock
        self._stops = stops
        self._home: NDArray | None = None
        self._pose_at_rest: NDArray | None = None
        self._blocked_command: Future[Any] | None = None
        self._may_be_moving = False
        self._has_moved = False

    def connect(self) -> None:
        """Connect without calibrating, which would move the arm."""
        takes_calibrate = any(
            name == "calibrate" or parameter.kind is parameter.VAR_KEYWORD
            for name, parameter in signature(self.driver.connect).parameters.items()
        )
        self.state = State.IDLE  # Even a connection that fails may have opened something.
        connect = partial(self.driver.connect, calibrate=False) if takes_calibrate else self.driver.connect
        self.link.call("connected", _CONNECTING, connect)
        if not self.link.call("asked for its calibration", _AT_REST, getattr, self.driver, "is_calibrated", True):
            lacks_id = getattr(self.driver, "id", "") is None
            raise PfpError(
                "The robot is not calibrated, so its numbers mean other poses. "
                + ("Its calibration is found by its id, which is missing: give robot_args.id=. " if lacks_id else "")
                + "Run `lerobot-calibrate` only if it never was: a new calibration shifts the policy's poses."
            )

    def read(self) -> Mapping[str, Any]:
        readings = self.link.call("read", self._patience, self.driver.get_observation)
        if not isinstance(readings, Mapping):
            raise PfpError(f"The robot's get_observation gave {readings!r:.60}, and not its readings by name.")
        return readings

    @property
    def _patience(self) -> float:
        is_at_rest = self.state in (State.IDLE, State.HOLDING)
        return max(_AT_REST, self.fit.timeout) if is_at_rest else self.fit.timeout

    @property
    def has_a_speed(self) -> bool:
        commands = self.fit.commands
        return bool((commands.are("speed") & (self.last != commands.stillness.rest)).any())

    def locate(self, readings: Mapping[str, Any]) -> NDArray:
        """Check where a robot at rest is, and return that (A,) pose. The first is its home."""
        poses = self.fit.poses
        pose = poses.read(readings, otherwise=self.last)
        if self.fit.checks_units and not self._has_moved:
            require_unit_of_pose(pose, self.fit.commands, poses, self.fit.is_unit_known)
        if self._home is None:
            # A gripper that never moved in the data may hold a tool, and so stays as the policy leaves it.
            as_connected = np.where(self.fit.commands.is_gripper & (poses.commanded.widths == 0), np.nan, pose)
            self._home = np.where(np.isnan(self.fit.typed_home), as_connected, self.fit.typed_home)
        # An arm sags below its targets, so those count for more than its readings, unless something has moved it.
        if self._pose_at_rest is None or (poses.distances(pose, self._pose_at_rest) > poses.tolerance / 10).any():
            self.last = pose
        return pose

    def step(self, action: NDArray) -> NDArray:
        """Send an (A,) action that is within the limit, and return what the robot says that it did."""
        self.state = State.RUNNING
        return self.fit.wiring.as_sent(self._send(action), action)

    def _send(self, command: NDArray) -> Any:
        if self._blocked_command is not None and not self._blocked_command.done():
            raise PfpError("The robot could not be commanded: an earlier command is still blocked.")
        self.last = command
        self._pose_at_rest = None
        self._may_be_moving = True
        self._has_moved = True
        try:
            return self.link.call(
                "commanded", self.fit.timeout, self.driver.send_action, self.fit.wiring.command(command)
            )
        finally:
            if self.link.is_busy:
                self._cancel_once_delivered()

    def _cancel_once_delivered(self) -> None:
        """A blocked command may reach the robot after the halt has, and would set it moving again."""
        self._blocked_command = self.link.latest
        stillness = self.fit.commands.stillness
        if self._blocked_command is not None and stillness.is_cancelled.any():
            still = self.fit.wiring.command(stillness.after(self.last))
            self._blocked_command.add_done_callback(lambda _: self._send_late(still))

    def _send_late(self, command: dict[str, float]) -> None:
        with suppress(Exception):  # It may have been disconnected meanwhile.
            self.driver.send_action(command)

    def pause(self) -> None:
        """Cancel its moves in mid-episode."""
        self._send(self.fit.commands.stillness.after(self.last))

    def hold(self) -> None:
        """Leave its targets as they are, and cancel its moves. It never raises, or it would hide what led here."""
        if self.state in (State.RUNNING, State.GOING_HOME):
            self.state = State.HOLDING
        if not self._may_be_moving or self.fit.is_simulated:
            return
        self._may_be_moving = False
        stillness = self.fit.commands.stillness
        self.last = stillness.after(self.last)
        if stillness.is_cancelled.any():
            self._insist(self.driver.send_action, self.fit.wiring.command(self.last))
        if getattr(self.driver, "supports_command_hold", False):
            self._insist(self.driver.hold)

    def _insist(self, function: Any, *arguments: Any) -> None:
        for attempts_left in reversed(range(_HALT_ATTEMPTS)):
            try:
                self.link.call("told to stand still", self.fit.timeout, function, *arguments, can_be_stopped=False)
                return
            except (PfpError, Interrupted) as error:
                if self.link.is_busy:
                    self._blocked_command = self.link.latest
                if not attempts_left:
                    log.error("%s It may still be moving: use its stop button.", error)

    def move_to_the_start(self, start: NDArray) -> None:
        """Go slowly to the targets of a demonstration's (A,) `start`, which also gives the commands not yet sent."""
        self.state = State.RUNNING
        self.last = np.where(np.isnan(self.last), start, self.last)
        self._move_slowly(start, "the start")
        self.state = State.HOLDING

    def go_home(self) -> None:
        """Go slowly from holding to idle, or to holding at its home targets if those are not all of its pose."""
        if self.state is State.HOLDING and self._home is not None and not self.fit.is_simulated:
            self.state = State.GOING_HOME
            self._move_slowly(self._home, "home")
        if self.state is not State.IDLE:
            self.state = State.HOLDING if self.fit.why_not_home else State.IDLE

    def _move_slowly(self, pose: NDArray, name: str) -> None:
        commands = self.fit.commands
        poses = self.fit.poses
        goal = np.where(commands.are("target") & ~np.isnan(pose), pose, self.last)
        is_watched = commands.is_read & ~commands.is_gripper
        allowed_lags = None
        for command in self.fit.limit.slow_path(self.last, goal):
            began = self._clock.now()
            self._stops.check()
            lags = poses.distances(poses.read(self.read(), self.last), self.last)
            if allowed_lags is None:
                allowed_lags = lags + _BLOCKED_TOLERANCES * poses.tolerance
            if (is_blocked := is_watched & (lags > allowed_lags)).any():
                raise PfpError(f"On the way to {name}, the robot's {commands.named(is_blocked)} did not follow.")
            self._send(command)
            self._wait_for_the_next_step(began)
        if commands.readings:
            self._settle_at(goal, is_watched, name)
        self._may_be_moving = False  # These commands cancel every move.

    def _settle_at(self, goal: NDArray, is_watched: NDArray[np.bool_], name: str) -> None:
        """Wait until it is near `goal` and has come to rest."""
        poses = self.fit.poses
        deadline = self._clock.now() + _SETTLING
        pose = None
        while True:
            began = self._clock.now()
            self._stops.check()
            earlier = pose
            pose = poses.read(self.read(), self.last)
            is_away = is_watched & (poses.distances(pose, goal) > poses.tolerance)
            is_at_rest = (
                earlier is not None and (poses.distances(pose, earlier) <= _AT_REST_TOLERANCES * poses.tolerance).all()
            )
            if not is_away.any() and (is_at_rest or began > deadline):
                self._pose_at_rest = pose
                return
            if began > deadline:
                raise PfpError(f"The robot's {self.fit.commands.named(is_away)} did not reach {name}.")
            if is_away.any():
                self._send(goal)  # A driver may clip each command to near its reading.
            self._wait_for_the_next_step(began)

    def _wait_for_the_next_step(self, began: float) -> None:
        self._clock.sleep(max(0.0, began + 1 / self.fit.control_hz - self._clock.now()))

    def release(self) -> None:
        """Disconnect, at which many arms go limp."""
        self.state = State.RELEASED
        self._disconnect()

    def leave_holding(self) -> None:
        """End without cutting its torque: by its own switch for that, or else by not disconnecting it at all."""
        switches = torque_switches(self.driver)
        earlier = [config.disable_torque_on_disconnect for config in switches]
        for config in switches:
            config.disable_torque_on_disconnect = False
        if switches and self._disconnect():
            for config, value in zip(switches, earlier, strict=True):
                config.disable_torque_on_disconnect = value
        elif hasattr(self.driver, "__del__"):  # LeRobot's robots disconnect when they are collected.
            atexit.register(setattr, self.driver, "disconnect", lambda: None)
        log.warning(
            "The robot is left holding its pose, with its torque on. Support it before you switch it off or connect "
            "it again. If it stays up when it is disconnected, set release=anywhere."
        )

    def _disconnect(self) -> bool:
        try:
            self.link.call("disconnected", _DISCONNECTING, self.driver.disconnect, can_be_stopped=False)
        except (PfpError, Interrupted) as error:  # It must not hide what ended the run.
            log.error("%s", error)
            return False
        return True
