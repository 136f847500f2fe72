"""Refusing a robot whose targets may be in another unit than the demonstrations', before it gets a command."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.deploy.robot.commands import Commands
from pfp.deploy.robot.known_robots import JointUnit, arms_of
from pfp.deploy.robot.poses import Poses
from pfp.geometry.rotations import written_near

_IF_SURE = "If you are sure that the units are the same, set same_units=true"
_MOST_RADIANS = 2 * np.pi
_FEWEST_JOINTS = 3  # That all stay within so many degrees or percent is no coincidence from here on.
_SHRUNK_FACTOR = 8  # Below every start by this much, a pose may be in a larger unit.
_EXACT_START = 0.2  # In tolerances.
# In full turns.
_WRAPPED_RANGE = 0.9
_FAR_TURN = 0.25
_FULL_SCALE = 100  # Of LeRobot's percent.
_TICKS_A_TURN = 4095
_ON_A_TICK = 0.01  # In ticks.
_FEWEST_READINGS = 8  # That so many different ones lie on ticks is no coincidence.
_WORDS = {"deg": "degrees", "rad": "radians", "percent": "-100 to 100"}


def require_unit_of_type(unit: JointUnit, robot: Any, commands: Commands, poses: Poses) -> None:
    """Compare the demonstrations with the `unit` that a known robot's settings give it. It need not be connected."""
    joints = commands.are("target") & ~commands.is_gripper
    if not joints.any():
        return
    magnitudes = poses.commanded.magnitudes[joints]
    evidence = None
    if unit == "rad" and magnitudes.max() > 2 * _MOST_RADIANS:
        evidence = f"reach {magnitudes.max():.4g}"
    elif unit != "rad" and len(magnitudes) >= _FEWEST_JOINTS and magnitudes.max() <= _MOST_RADIANS:
        evidence = f"never pass {magnitudes.max():.3g}, as if in radians"
    elif unit == "percent" and magnitudes.max() > _FULL_SCALE + 1:
        evidence = f"reach {magnitudes.max():.4g}"
    elif unit == "percent" and is_on_ticks_in("deg", robot, commands, poses):
        evidence = "lie on its encoders' ticks in degrees"
    elif unit == "deg" and (magnitudes.max() == _FULL_SCALE or is_on_ticks_in("percent", robot, commands, poses)):
        evidence = "run from -100 to 100, as LeRobot's did before its version 0.4.4"
    if evidence is None:
        return
    raise PfpError(
        f"This robot's joints are in {_WORDS[unit]}, but the demonstrations' {evidence}. It was not connected. "
        f"{_other_unit(robot, unit, 'robot_args')}{_IF_SURE}."
    )


def require_unit_of_teleoperator(teleoperator: Any, unit: JointUnit, unit_of_robot: JointUnit) -> None:
    if unit != unit_of_robot:
        raise PfpError(
            f"The teleoperator's joints are in {_WORDS[unit]}, but the robot's are in {_WORDS[unit_of_robot]}. "
            f"{_other_unit(teleoperator, unit, 'teleop_args')}Neither was connected."
        )


def _other_unit(device: Any, unit: JointUnit, section: str) -> str:
    """Word the keys that switch a device from `unit`, if it has any."""
    arms = arms_of(device)
    if not all(hasattr(getattr(arm, "config", None), "use_degrees") for arm in arms.values()):
        return ""
    sections = [f"{section}.{side}arm_config" if side else section for side in arms]
    switches = " ".join(f"{section}.use_degrees={str(unit != 'deg').lower()}" for section in sections)
    return f"Its other unit is {switches}. "


def is_on_ticks_in(unit: JointUnit, robot: Any, commands: Commands, poses: Poses) -> bool:
    """Tell whether the demonstrations' first readings are whole ticks of LeRobot's servos, which proves their unit."""
    if unit == "deg":  # From the middle of a joint's range, which may lie between two ticks.
        ticks = poses.starts[:, commands.are("target") & ~commands.is_gripper] * 2 * _TICKS_A_TURN / 360
    else:
        ticks = _ticks_if_percent(robot, commands, poses) if unit == "percent" else np.empty(0)
    return len(np.unique(ticks)) >= _FEWEST_READINGS and bool((np.abs(ticks - ticks.round()) < _ON_A_TICK).all())


def _ticks_if_percent(robot: Any, commands: Commands, poses: Poses) -> NDArray:
    """Turn the starts of the calibrated joints into their encoders' ticks, as if they ran from -100 to 100."""
    ticks = [np.empty(0)]
    for side, arm in arms_of(robot).items():
        for motor, calibration in (getattr(arm, "calibration", None) or {}).items():
            name = f"{side}{motor}.pos"
            if name in commands.names and not commands.is_gripper[commands.names.index(name)]:
                shares = (poses.starts[:, commands.names.index(name)] + _FULL_SCALE) / (2 * _FULL_SCALE)
                ticks.append(shares * (calibration.range_max - calibration.range_min))
    return np.concatenate(ticks)


def require_unit_of_pose(
    pose: NDArray, commands: Commands, poses: Poses, is_unit_known: bool, device: str = "robot"
) -> None:
    """Refuse a pose that another unit, or another calibration, explains as well as the robot's being elsewhere.

    A target that was constant shows no unit, and is simply moved.
    """
    advice = f"Nothing was sent. Put the {device} where the demonstrations start, or fix its unit. {_IF_SURE}." + (
        " It then moves there slowly." if device == "robot" else ""
    )
    shows_unit = commands.is_read & (poses.commanded.widths > 0)
    for entry in np.flatnonzero(_is_unlike_the_data(pose, commands, poses) & shows_unit):
        raise PfpError(
            f"The {device}'s {commands.readings[entry]} reads {pose[entry]:.4g}, {_as_recorded(entry, poses)}. It may "
            f"be in another unit. {advice}"
        )

    all_joints = shows_unit & ~commands.is_gripper
    parts = [all_joints & np.isin(np.arange(len(pose)), part.columns) for part in commands.layout]
    # A part of one entry is small whenever it is near zero, unless it is all there is.
    for joints in [] if is_unit_known else [all_joints, *(part for part in parts if part.sum() > 1)]:
        if joints.any() and _may_be_in_a_larger_unit(pose, joints, poses):
            raise PfpError(
                f"The {device}'s {commands.named(joints)} read at most {np.abs(pose[joints]).max():.3g}, where the "
                f"demonstrations reach {poses.recorded.magnitudes[joints].max():.4g}. They may be in a larger unit, "
                f"such as radians for degrees. {advice}"
            )


def require_unit_of_home(typed_home: NDArray, commands: Commands, poses: Poses) -> None:
    """Refuse an (A,) home that is far outside the demonstrations. It is NaN where none was typed."""
    is_typed = ~np.isnan(typed_home)
    is_outside = poses.usual.excludes(typed_home) & (poses.commanded.widths > 0)
    for entry in np.flatnonzero(is_typed & is_outside):
        raise PfpError(
            f"home.{commands.names[entry]} is {typed_home[entry]:g}, {_as_recorded(entry, poses)}. It may be in "
            f"another unit, so the robot was not connected. {_IF_SURE}."
        )


def _as_recorded(entry: int, poses: Poses) -> str:
    words = f"and was {poses.recorded.low[entry]:.4g} to {poses.recorded.high[entry]:.4g} in the demonstrations"
    return words + (f", which began near {poses.starts[0, entry]:.4g}" if len(poses.starts) else "")


def _is_unlike_the_data(pose: NDArray, commands: Commands, poses: Poses) -> NDArray[np.bool_]:
    """The range of an angle that wrapped excludes nothing, so that is held against the starts and its full turn."""
    middle = (poses.recorded.low + poses.recorded.high) / 2
    is_outside = poses.usual.excludes(pose) & poses.usual.excludes(written_near(pose, middle, commands.layout))
    from_the_starts = poses.distances(pose, poses.starts).min(axis=0) if len(poses.starts) else np.zeros_like(pose)
    for part in commands.layout:
        if part.kind in ("angle", "euler", "axis_angle"):
            has_wrapped = poses.recorded.widths[part.span] > _WRAPPED_RANGE * part.full_turn
            is_outside[part.span] |= has_wrapped & (from_the_starts[part.span] > _FAR_TURN * part.full_turn)
            most = np.maximum(poses.usual.magnitudes[part.span], part.full_turn)
            is_outside[part.span] |= np.abs(pose[part.span]) > most
    return is_outside


def _may_be_in_a_larger_unit(pose: NDArray, joints: NDArray[np.bool_], poses: Poses) -> bool:
    if poses.is_among_the_starts(pose, _EXACT_START, joints):
        return False
    largest = np.abs(pose[joints]).max()
    may_be_radians = largest <= _MOST_RADIANS and poses.recorded.magnitudes[joints].max() > 2 * _MOST_RADIANS
    has_shrunk = len(poses.starts) and _SHRUNK_FACTOR * largest < np.abs(poses.starts[:, joints]).max(axis=1).min()
    return bool(may_be_radians or has_shrunk)
