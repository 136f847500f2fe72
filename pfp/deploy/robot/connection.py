"""A robot's driver, with a deadline on every call, and the command that is in force."""

import atexit
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from inspect import signature
from typing import Any

from numpy.typing import NDArray

from pfp.core.errors import Interrupted, PfpError
from pfp.deploy.robot.clock import Clock
from pfp.deploy.robot.fitting import Fit
from pfp.deploy.robot.known_robots import torque_switches
from pfp.deploy.robot.link import Link
from pfp.deploy.robot.signals import Stops

log = logging.getLogger(__name__)

# In seconds.
_CONNECTING = 60.0
_DISCONNECTING = 10.0
AT_REST = 10.0  # A camera's first frame may take long.
_HALTING = 5.0
_BETWEEN_HALTS = 0.05


def connect(driver: Any, link: Link, section: str) -> None:
    """Connect a robot or a teleoperator without calibrating, which would move it. `section` holds its settings."""
    takes_calibrate = any(
        name == "calibrate" or parameter.kind is parameter.VAR_KEYWORD
        for name, parameter in signature(driver.connect).parameters.items()
    )
    link.call("connected", _CONNECTING, partial(driver.connect, calibrate=False) if takes_calibrate else driver.connect)
    if not link.call("asked for its calibration", AT_REST, _is_calibrated, driver):
        lacks_id = getattr(driver, "id", "") is None
        raise PfpError(
            f"The {link.name} is not calibrated, so its numbers mean other poses. "
            + (f"Its calibration is found by its id, which is missing: give {section}.id=. " if lacks_id else "")
            + "Run `lerobot-calibrate` only if it never was: a new calibration shifts the policy's poses."
        )


def _is_calibrated(driver: Any) -> bool:
    answer = getattr(driver, "is_calibrated", True)
    return bool(answer() if callable(answer) else answer)


def disconnect(driver: Any, link: Link) -> bool:
    """Tell whether that worked."""
    try:
        link.call("disconnected", _DISCONNECTING, driver.disconnect, can_be_stopped=False)
    except (PfpError, Interrupted) as error:  # It must not hide what ended the run.
        log.error("%s", error)
        return False
    return True


class Connection:
    """Every call to a robot goes through here.

    Attributes:
        last: (A,): the command in force, or else the robot's pose. NaN in an entry of which neither is known.
        has_been_commanded: Whether anything was ever sent.
        may_be_moving: Whether a command has not yet been followed by a halt that got through.
    """

    def __init__(self, driver: Any, fit: Fit, clock: Clock, stops: Stops) -> None:
        self.driver = driver
        self.link = Link("robot", clock, stops, is_direct=fit.is_simulated)
        self.last = fit.commands.hold_action.after(fit.typed_home)
        self.has_been_commanded = False
        self.may_be_moving = False
        self._fit = fit
        self._clock = clock
        self._blocked_commands: list[Future[Any]] = []
        self._has_failed_to_halt = False

    def connect(self) -> None:
        connect(self.driver, self.link, "robot_args")

    def read(self, at_rest: bool = False, can_be_stopped: bool = True) -> Mapping[str, Any]:
        seconds = max(AT_REST, self._fit.timeout) if at_rest else self._fit.timeout
        readings = self.link.call("read", seconds, self.driver.get_observation, can_be_stopped=can_be_stopped)
        if not isinstance(readings, Mapping):
            raise PfpError(f"The robot's get_observation gave {readings!r:.60}, and not its readings by name.")
        return self._fit.wiring.with_arrays_spread(readings)

    @property
    def has_a_speed(self) -> bool:
        commands = self._fit.commands
        return bool((commands.are("speed") & (self.last != commands.hold_action.rest)).any())

    @property
    def still(self) -> NDArray:
        """(A,): the last command, with its moves cancelled."""
        return self._fit.commands.hold_action.after(self.last)

    def send(self, command: NDArray) -> Any:
        """Send an (A,) command, and return the driver's reply."""
        if not all(blocked.done() for blocked in self._blocked_commands):
            raise PfpError("The robot could not be commanded: an earlier command is still blocked.")
        self.last = command
        self.has_been_commanded = True
        self.may_be_moving = True
        self._has_failed_to_halt = False
        try:
            return self.link.call("commanded", self._fit.timeout, self.driver.send_action, self._named(command))
        finally:
            if (blocked := self._note_if_blocked()) and self._fit.commands.hold_action.is_cancelled.any():
                # It may reach the robot after the halt has, and would set it moving again.
                blocked.add_done_callback(partial(self._send_late, self._named(self.still)))

    def _named(self, command: NDArray) -> dict[str, float]:
        return self._fit.wiring.command(command)

    def _note_if_blocked(self) -> Future[Any] | None:
        if self.link.latest is None or not self.link.is_busy:
            return None
        self._blocked_commands.append(self.link.latest)
        return self.link.latest

    def _send_late(self, command: dict[str, float], blocked: Future[Any]) -> None:
        with suppress(Exception):  # It may have been disconnected meanwhile.
            self.driver.send_action(command)

    def halt(self) -> None:
        """Leave its targets as they are, and cancel its moves. It never raises, or it would hide what led here.

        It keeps trying for some seconds. If that was in vain, each later call tries once more.
        """
        if not self.may_be_moving or self._fit.is_simulated:
            return
        self.last = self.still
        calls: list[Callable[[], Any]] = []
        if self._fit.commands.hold_action.is_cancelled.any():
            calls.append(partial(self.driver.send_action, self._named(self.last)))
        if getattr(self.driver, "supports_command_hold", False):
            calls.append(self.driver.hold)
        deadline = self._clock.now() + (0 if self._has_failed_to_halt else _HALTING)
        while calls := [call for call in calls if not self._try_to_halt(call)]:
            if self._clock.now() >= deadline:
                return
            self._clock.sleep(_BETWEEN_HALTS)
        self.may_be_moving = False

    def _try_to_halt(self, call: Callable[[], Any]) -> bool:
        try:
            self.link.call("told to stand still", self._fit.timeout, call, can_be_stopped=False)
        except (PfpError, Interrupted) as error:
            self._note_if_blocked()
            if not self._has_failed_to_halt:
                log.error("%s It may still be moving: use its stop button.", error)
            self._has_failed_to_halt = True
            return False
        return True

    def disconnect(self) -> bool:
        """Tell whether that worked. Many arms go limp at it."""
        return disconnect(self.driver, self.link)

    def end_with_torque(self) -> None:
        """Disconnect with the driver's own switch for keeping the torque, or else not at all."""
        switches = torque_switches(self.driver)
        earlier = [config.disable_torque_on_disconnect for config in switches]
        for config in switches:
            config.disable_torque_on_disconnect = False
        if switches and self.disconnect():
            for config, value in zip(switches, earlier, strict=True):
                config.disable_torque_on_disconnect = value
        elif hasattr(self.driver, "__del__"):  # LeRobot's robots disconnect when they are collected.
            atexit.register(setattr, self.driver, "disconnect", lambda: None)
