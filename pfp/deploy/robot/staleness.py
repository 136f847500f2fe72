"""Noticing a link that has stalled, though its driver goes on returning the last readings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.columns import listed
from pfp.core.errors import PfpError
from pfp.deploy.robot.commands import Commands
from pfp.deploy.robot.poses import Poses
from pfp.deploy.robot.wiring import Wiring, numbers_of

_SLOW_START_SECONDS = 2.0  # For numbers that have not been seen to change at every step.
_LEAST_SPEED = 0.1  # Of the highest that was recorded. Below it, friction may hold a healthy robot.
_SPEED_ERROR = 0.25  # Likewise. A measured speed that is this near its command has no reason to change.
_LIVELY_CHANGES = 2
_MANY_TARGETS = 3  # Among so many, one alone may be held by what it grasps.


@dataclass
class _Repeats:
    """Some readings, and for how many steps they have stayed the same while the robot was told to move.

    Attributes:
        first_command: (A,): the one in force when they last changed.
        longest: The most of such steps after which they did change.
    """

    content: Any = None
    first_command: Any = None
    steps: int = 0
    longest: int = 0
    changes: int = 0

    def note(self, content: Any, command: NDArray) -> bool:
        """Tell whether the readings are the same as in the last step."""
        if content == self.content:
            return True
        self.changes += self.content is not None
        self.longest = max(self.longest, self.steps)
        self.content = content
        self.first_command = command
        self.steps = 0
        return False


class StalenessWatch:
    """Readings are stale if they stay the same, bit for bit, while the robot is told to move.

    Args:
        patience: For how many seconds they may.
    """

    def __init__(self, wiring: Wiring, commands: Commands, poses: Poses, control_hz: float, patience: float) -> None:
        self._commands = commands
        self._poses = poses
        self._control_hz = control_hz
        self._patience = patience
        self._sensor_keys = list(wiring.sensors)
        observed = [name for names in wiring.motors.values() for name in names]
        self._number_names = list(dict.fromkeys([*observed, *commands.readings.values()]))
        rest = commands.hold_action.rest
        self._top_speeds = np.fmax(np.abs(poses.commanded.low - rest), np.abs(poses.commanded.high - rest))
        self._numbers = _Repeats()
        self._everything = _Repeats()
        self._targets = {entry: _Repeats() for entry in np.flatnonzero(poses.is_watched).tolist()}

    def restart(self) -> None:
        """Begin an episode. How often the readings change is still known."""
        for repeats in (self._numbers, self._everything, *self._targets.values()):
            repeats.content = None
            repeats.steps = 0

    def check(self, readings: Mapping[str, Any], observation: Mapping[str, NDArray], command: NDArray) -> None:
        """Take a step's readings, as they came and as the policy's columns, and the (A,) command in force."""
        numbers = numbers_of(readings, self._number_names)
        views = [observation[key].tobytes() for key in self._sensor_keys]
        is_driven = self._commands.are("speed", "change") & (
            np.abs(command - self._commands.hold_action.rest) > _LEAST_SPEED * self._top_speeds
        )
        if views and self._everything.note([numbers.tobytes(), *views], command):
            self._everything.steps += bool(is_driven.any() or self._moved_targets(self._everything, command).any())
            self._require_within(self._everything, self._patience, "readings, pictures included,")

        self._check_each_target(readings, command)
        if not len(numbers) or not self._numbers.note(numbers.tobytes(), command):
            return
        is_lively = self._numbers.changes >= _LIVELY_CHANGES and self._numbers.longest <= 1
        # Beside a live camera, numbers that seldom change may be switches, which no speed need move.
        should_roll = (is_lively or not views) and (is_driven & ~self._is_measured_as_sent(readings, command)).any()
        needed_targets = 2 if self._commands.is_read.sum() >= _MANY_TARGETS else 1
        self._numbers.steps += bool(should_roll or self._moved_targets(self._numbers, command).sum() >= needed_targets)
        seconds = self._patience if is_lively else max(self._patience, _SLOW_START_SECONDS)
        self._require_within(self._numbers, seconds, "numbers")

    def _check_each_target(self, readings: Mapping[str, Any], command: NDArray) -> None:
        """One bus may stall while another lives, as with two arms, or an arm on a base."""
        most_steps = max(self._patience, _SLOW_START_SECONDS) * self._control_hz
        stale = []
        for entry, repeats in self._targets.items():
            name = self._commands.readings[entry]
            if repeats.note(numbers_of(readings, [name]).item(), command):
                repeats.steps += bool(self._moved_targets(repeats, command)[entry])
            if repeats.steps >= max(most_steps, 2 * repeats.longest):
                stale.append(name)
        if len(stale) > 1:
            raise self._error(listed(stale), most_steps / self._control_hz)

    def _moved_targets(self, repeats: _Repeats, command: NDArray) -> NDArray[np.bool_]:
        return (
            self._poses.distances(command, repeats.first_command) > self._poses.tolerance
        ) & ~self._commands.is_gripper

    def _is_measured_as_sent(self, readings: Mapping[str, Any], command: NDArray) -> NDArray[np.bool_]:
        measured = [readings[name] if name in self._number_names else np.nan for name in self._commands.names]
        return np.abs(np.array(measured, float) - command) <= _SPEED_ERROR * self._top_speeds

    def _require_within(self, repeats: _Repeats, seconds: float, what: str) -> None:
        if repeats.steps >= max(2, round(seconds * self._control_hz), 2 * repeats.longest):
            raise self._error(what, repeats.steps / self._control_hz)

    def _error(self, what: str, waited: float) -> PfpError:
        return PfpError(
            f"The robot's {what} have not changed at all in {waited:.2g} s, while it was told to move. Its link has "
            f"stalled, or it is stuck. If it only reports slowly, allow more time: timeout={2 * waited:.2g}"
        )
