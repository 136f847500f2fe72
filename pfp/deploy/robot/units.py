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
    sections = [f"robot_args.{side}arm_config." if side else "robot_args." for side in arms_of(robot)]
    switches = " ".join(f"{section}use_degrees={str(unit != 'deg').lower()}" for section in sections)
    can_switch = all(hasattr(getattr(arm, "config", None), "use_degrees") for arm in arms_of(robot).values())
    raise PfpError(
        f"This robot's joints are in {_WORDS[unit]}, but the demonstrations' {evidence}. It was not connected. "
        + (f"Its other unit is {switches}. " if can_switch else "")
        + f"{_IF_SURE}."
    )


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


def require_unit_of_pose(pose: NDArray, commands: Commands, poses: Poses, is_unit_known: bool) -> None:
    """Refuse a pose that another unit, or another calibration, explains as well as the robot's being elsewhere.

    A target that was constant shows no unit, and is simply moved.
    """
    advice = (
        "Nothing was sent. Put the robot where the demonstrations start, or mend its unit. "
        f"{_IF_SURE}. It then moves there slowly."
    )
    shows_unit = commands.is_read & (poses.commanded.widths > 0)
    middle = (poses.recorded.low + poses.recorded.high) / 2
    is_outside = poses.usual.excludes(pose) & poses.usual.excludes(written_near(pose, middle, commands.layout))
    for entry in np.flatnonzero(is_outside & shows_unit):
        raise PfpError(
            f"The robot's {commands.readings[entry]} reads {pose[entry]:.4g}, and was {poses.recorded.low[entry]:.4g} "
            f"to {poses.recorded.high[entry]:.4g} in the demonstrations. It may be in another unit. {advice}"
        )

    joints = shows_unit & ~commands.is_gripper
    if is_unit_known or not joints.any() or poses.is_among_the_starts(pose, _EXACT_START):
        return
    largest = np.abs(pose[joints]).max()
    reach = poses.recorded.magnitudes[joints].max()
    may_be_radians = largest <= _MOST_RADIANS and reach > 2 * _MOST_RADIANS
    has_shrunk = len(poses.starts) and _SHRUNK_FACTOR * largest < np.abs(poses.starts[:, joints]).max(axis=1).min()
    if may_be_radians or has_shrunk:
        raise PfpError(
            f"The robot's {commands.named(joints)} read at most {largest:.3g}, where the demonstrations reach "
            f"{reach:.4g}. They may be in a larger unit, such as radians for degrees. {advice}"
        )
