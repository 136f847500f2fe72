"""Building the robot that `robot=` names."""

import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from inspect import iscoroutinefunction
from typing import Any

from pfp.core.errors import PfpError, require_choice

_FEATURES = ("observation_features", "action_features")
_METHODS = ("connect", "disconnect", "get_observation", "send_action")


def build_robot(name: str, arguments: Mapping[str, Any]) -> Any:
    """Call `module:callable` with the arguments, or else build LeRobot's robot of the type `name` from them."""
    if ":" not in name:
        return _robot_of_lerobot(name, arguments)
    try:
        make_robot = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise PfpError(f"robot={name} cannot be imported: {error}. Is its folder on PYTHONPATH?") from error
    try:
        return make_robot(**arguments)
    except Exception as error:  # Each driver has errors of its own.
        raise PfpError(f"robot={name} cannot be built from robot_args ({type(error).__name__}: {error}).") from error


def require_interface(robot: Any) -> None:
    kind = type(robot).__name__
    if hasattr(robot, "begin_episode") != hasattr(robot, "episode_outcome"):
        raise PfpError(f"A {kind} needs both of begin_episode and episode_outcome, or neither.")
    try:
        parts = {name: getattr(robot, name, None) for name in (*_FEATURES, *_METHODS)}
    except Exception as error:  # A property of the driver's own.
        raise PfpError(f"A {kind} must give its features before it is connected ({error!r}).") from error
    if lacking := [name for name, part in parts.items() if part is None]:
        raise PfpError(f"A {kind} lacks {', '.join(lacking)}, which LeRobot's Robot has.")
    for name in _FEATURES:
        if not isinstance(parts[name], Mapping):
            raise PfpError(f"A {kind}'s {name} must be a dict by name, but is {parts[name]!r:.60}.")
    for name in _METHODS:
        if not callable(parts[name]) or iscoroutinefunction(parts[name]):
            raise PfpError(f"A {kind}'s {name} must be a plain method, which has done its work when it returns.")


def _robot_of_lerobot(kind: str, arguments: Mapping[str, Any]) -> Any:
    if find_spec("lerobot") is None:
        raise PfpError(f"robot={kind} is not sim, replay or MODULE:NAME, and LeRobot, whose arm it may be, is missing.")
    import draccus
    from lerobot.robots import RobotConfig, make_robot_from_config
    from lerobot.utils.import_utils import register_third_party_plugins

    # Each kind of robot and camera registers its settings as it is imported.
    for package in ("lerobot.robots", "lerobot.cameras"):
        for module in pkgutil.iter_modules(import_module(package).__path__):
            with suppress(ImportError):  # Its maker's library is not installed.
                import_module(f"{package}.{module.name}")
    register_third_party_plugins()
    require_choice("robot", kind, RobotConfig.get_known_choices())
    try:
        return make_robot_from_config(draccus.decode(RobotConfig, {**arguments, "type": kind}))
    except (draccus.utils.DraccusException, ImportError, ValueError) as error:
        raise PfpError(f"LeRobot cannot build robot={kind} from robot_args: {error} {error.__cause__ or ''}") from error
