"""A device with the interface of LeRobot's `Teleoperator`, held against the robot that it is to drive."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from pfp.core.columns import listed
from pfp.core.errors import PfpError
from pfp.deploy.robot.connection import AT_REST, connect, disconnect
from pfp.deploy.robot.fitting import Fit
from pfp.deploy.robot.known_robots import known_as, unit_of_teleoperator
from pfp.deploy.robot.link import Link
from pfp.deploy.robot.units import require_unit_of_pose, require_unit_of_teleoperator
from pfp.deploy.robot.wiring import numbers_of

_METHODS = ("connect", "disconnect", "get_action")


class Teleoperator:
    """It is only read, with a deadline on every call. Its names and units must be those of the robot's commands.

    Args:
        same_units: The user's word, for where the two types do not tell.
    """

    def __init__(self, driver: Any, link: Link, robot: Any, fit: Fit, same_units: bool) -> None:
        if lacking := [name for name in _METHODS if not callable(getattr(driver, name, None))]:
            raise PfpError(f"A {type(driver).__name__} lacks {', '.join(lacking)}, which LeRobot's Teleoperator has.")
        for part in fit.commands.layout:
            if part.kind in ("quaternion", "rot6d") or (part.kind == "axis_angle" and not part.delta):
                raise PfpError(
                    f"A teleoperator takes over each command by itself, which would bend the actions' {part.kind}. "
                    "Leave out teleop=."
                )
        units = [unit_of_teleoperator(driver), known_as(robot).unit_of(robot)]
        if units[0] and units[1]:
            require_unit_of_teleoperator(driver, units[0], units[1])
        self._checks_pose = not same_units and not all(units)
        self._driver = driver
        self._link = link
        self._fit = fit

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Check it by its first action, since not every type declares its features."""
        try:
            connect(self._driver, self._link, "teleop_args")  # Even a connection that fails may have opened something.
            action = self._action(AT_REST)
            self._require_the_robots_names(action)
            if self._checks_pose:
                pose = numbers_of(action, self._fit.commands.names, self._link.name)
                require_unit_of_pose(pose, self._fit.commands, self._fit.poses, False, self._link.name)
            yield
        finally:
            disconnect(self._driver, self._link)

    def _require_the_robots_names(self, action: Mapping[str, Any]) -> None:
        commands = self._fit.commands.names
        if set(action) != set(commands):
            raise PfpError(
                f"The teleoperator gives {listed(list(map(str, action))) if action else 'nothing'}, but the robot "
                f"takes {listed(commands)}. The robot was not connected. Name a teleoperator of this robot's, or one "
                "of your own that turns the first into the second: teleop=MODULE:NAME."
            )

    def read(self) -> NDArray:
        """Return its (A,) action, in the order of the policy's."""
        return numbers_of(self._action(self._fit.timeout), self._fit.commands.names, self._link.name)

    def _action(self, seconds: float) -> Mapping[str, Any]:
        action = self._link.call("read", seconds, self._mapped_action)
        if not isinstance(action, Mapping):
            raise PfpError(f"The teleoperator's get_action gave {action!r:.60}, and not its commands by name.")
        return action

    def _mapped_action(self) -> Any:
        """LeRobot's composite of an arm and a keyboard or gamepad leaves it to its caller to make speeds of those."""
        action = self._driver.get_action()
        mapping = self._driver.mapping if getattr(self._driver, "name", None) == "composite" else None
        return action if mapping is None else mapping.action(action)
