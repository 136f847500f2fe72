"""Building the robot that `robot=` names, and the teleoperator that `teleop=` does."""

import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from inspect import iscoroutinefunction
from typing import Any

from pfp.core.errors import PfpError, require_choice
from pfp.core.registry import import_from_working_folder
from pfp.deploy.robot.so101.arms import SOFollower, SOLeader

_SO101 = "so101"  # pfp's own driver.
_FEATURES = ("observation_features", "action_features")
_METHODS = ("connect", "disconnect", "get_observation", "send_action")


def build_robot(name: str, arguments: Mapping[str, Any]) -> Any:
    """Call `module:callable` with the arguments, or else build the robot of the type `name` from them."""
    if name == _SO101:
        return SOFollower(arguments)
    if ":" in name:
        return _call("robot", name, arguments)
    _import_lerobots_types(
        "robot", f"{name} is not sim, replay, so101 or MODULE:NAME", "lerobot.robots", "lerobot.cameras"
    )
    from lerobot.robots import RobotConfig, make_robot_from_config

    return _of_lerobot("robot", name, arguments, RobotConfig, make_robot_from_config)


def build_teleoperator(name: str, arguments: Mapping[str, Any], robot: Any) -> Any:
    """Likewise, for the teleoperator of `robot`."""
    if name == _SO101:
        return SOLeader(arguments)
    if ":" in name:
        return _call("teleop", name, arguments)
    _import_lerobots_types("teleop", f"{name} is not so101 or MODULE:NAME", "lerobot.teleoperators")
    from lerobot.teleoperators import TeleoperatorConfig, make_teleoperator_from_config

    make = partial(make_teleoperator_from_config, arm_action_prefix=getattr(robot, "arm_action_prefix", ""))
    return _of_lerobot("teleop", name, arguments, TeleoperatorConfig, make)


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


def _call(key: str, name: str, arguments: Mapping[str, Any]) -> Any:
    import_from_working_folder()
    try:
        make = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise PfpError(f"{key}={name} cannot be imported: {error}. Install it, or run from its folder.") from error
    try:
        return make(**arguments)
    except Exception as error:  # Each driver has errors of its own.
        raise PfpError(f"{key}={name} cannot be built from {key}_args ({type(error).__name__}: {error}).") from error


def _import_lerobots_types(key: str, reason: str, *packages: str) -> None:
    """Each type registers its settings as it is imported."""
    if find_spec("lerobot") is None:
        raise PfpError(
            f"{key}={reason}, and LeRobot, whose arm it may be, is missing. An SO-100 or SO-101 needs only "
            f"{key}={_SO101}. For another, install LeRobot, which brings torch: pip install 'lerobot>=0.7.1,<0.8'."
        )
    from lerobot.utils.import_utils import register_third_party_plugins

    for package in packages:
        for module in pkgutil.iter_modules(import_module(package).__path__):
            with suppress(ImportError):  # Its maker's library is not installed.
                import_module(f"{package}.{module.name}")
    register_third_party_plugins()


def _of_lerobot(key: str, kind: str, arguments: Mapping[str, Any], config: Any, make: Callable[[Any], Any]) -> Any:
    import draccus

    require_choice(key, kind, config.get_known_choices())
    try:
        return make(draccus.decode(config, {**arguments, "type": kind}))
    except (draccus.utils.DraccusException, ImportError, ValueError) as error:
        raise PfpError(f"LeRobot cannot build {key}={kind} from {key}_args: {error} {error.__cause__ or ''}") from error
