"""What a column's name suggests that it holds, by the conventions of public datasets."""

import re
from collections.abc import Mapping
from typing import Any

from pfp.data.episodes import Episodes

STATE_NAMES = ("robot_state", "state", "agent_pos", "observation.state", "proprio", "robot_eef_pose", "obs")
# Only a simulator knows where the objects are, so these are not observed beside a camera.
OBJECT_STATE_NAMES = ("observation.environment_state", "cube_pose")

_GEOMETRY = re.compile("depth|cloud|pcd|xyz|(?<!key)points?(?![a-z])", re.IGNORECASE)
_CAMERA = re.compile("image|img|rgb|cam|video|pixels", re.IGNORECASE)
_LABELS = re.compile("seg|mask|label|instance|semantic|(?<![a-z])ids?(?![a-z])", re.IGNORECASE)
_COMMAND = re.compile("cmd|command|ctrl|control|target|setpoint|desired|teleop|leader|master|delta", re.IGNORECASE)
_MEASUREMENT_OR_LABEL = re.compile(
    "obs|state|pos|vel|joint|grip|eef|quat|rot|force|torque|wrench|effort|current|tactile|contact|keypoint|object|goal"
    "|extrinsic|intrinsic|time|stamp|index|idx|step|frame|episode|task|seed|reward|done|terminal|success|stage|mask",
    re.IGNORECASE,
)
_GRIPPER = re.compile("grip|finger|jaw|claw", re.IGNORECASE)
_SPEED = re.compile("vel|speed|twist", re.IGNORECASE)
_TOUCH = re.compile(
    "tactil|taxel|touch|haptic|skin|pressure|contact|force|wrench|torque|effort|(?<![a-z])(pads?|ft|fsr)(?![a-z])",
    re.IGNORECASE,
)
_ORDERED = re.compile("hist|keypoint|landmark|marker|joint|state|pose|vel|traj|action", re.IGNORECASE)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]+")

# These are matched against `_words`, so that `F_z`, `f.z` and `leftFz` read alike and `reaction` is no action.
_IMPULSIVE = re.compile(
    r"current|accel|imu|gyro|\b(load(cell)?s?|acc ?[xyz]?|tau(ext|j)?|trq|torq|moments?|strain|grf"
    r"|[fmt] ?[xyz]|[fm] ?ext[xyz]?|ext ?f[xyz]?)\b"
)
_TAXELS = re.compile(r"tactil|taxel|haptic|skin|\b(touch|pressures?|pads?|fsr)\b")
_BOOKKEEPING = re.compile(r"time|stamp|index|mask|\b(is|idx|valid)\b")
_NOT_YET_KNOWN = re.compile(
    r"cmd|command|target|setpoint|desired|teleop|\b(act|actions?|ctrl|control|des|ref|reference|goal|leader|master"
    r"|next|future|feedforward|ff)\b"
)


def _words(name: str) -> str:
    """Write a name as lower-case words with spaces between them."""
    return _WORD_BREAK.sub(" ", name).lower()


def suggests_gripper(name: str) -> bool:
    return bool(_GRIPPER.search(name))


def suggests_speed(name: str) -> bool:
    return bool(_SPEED.search(name))


def suggests_touch(name: str) -> bool:
    """Tell whether the name is that of taxels or of forces."""
    return bool(_TOUCH.search(name))


def suggests_taxels(name: str) -> bool:
    """Tell whether the name is that of a tactile sensor's readings, rather than of a joint's or a wrist's forces."""
    return bool(_TAXELS.search(_words(name))) and not _BOOKKEEPING.search(_words(name))


def suggests_command(name: str) -> bool:
    """Tell whether the name is that of a command or a later reading, which gives away what a policy is to predict."""
    return bool(_NOT_YET_KNOWN.search(_words(name)))


def suggests_ordered_numbers(name: str) -> bool:
    """Tell whether the name is that of an array in which each row is one thing: taxels, keypoints or a history."""
    return suggests_touch(name) or bool(_ORDERED.search(name))


def suggests_depth(name: str) -> bool:
    return "depth" in name.lower()


def may_show_impacts(name: str) -> bool:
    """Tell whether the name is that of a sensor whose reading leaps when the robot hits something."""
    return suggests_touch(name) or bool(_IMPULSIVE.search(_words(name)))


def suggests_geometry(name: str) -> bool:
    """Tell whether the name is that of a depth map or a point cloud."""
    return bool(_GEOMETRY.search(name))


def suggests_labels(name: str) -> bool:
    """Tell whether the name is that of a picture whose values stand for classes or objects."""
    return bool(_LABELS.search(name))


def suggests_camera(name: str) -> bool:
    """Tell whether the name is that of an image or a video."""
    return bool(_CAMERA.search(name))


def may_be_command(name: str) -> bool:
    """Tell whether a vector could hold the actions: its name says so (`joint_target`), or says nothing (`u`)."""
    return bool(_COMMAND.search(name)) or not _MEASUREMENT_OR_LABEL.search(name)


def entry_names(episodes: Episodes, column: str) -> list[str] | None:
    """Return what the dataset calls each entry of a vector, such as its joints. None unless it names each one."""
    if column not in episodes.columns:
        return None
    names = _flattened_names(episodes.metadata.get("names", {}).get(column))
    return names if names and episodes.columns[column].shape == (len(names),) else None


def _flattened_names(declared: Any) -> list[str]:
    """Read names that are given as a list, in groups such as `{"motors": [...]}`, or each with its position."""
    if isinstance(declared, Mapping):
        if all(isinstance(position, int) for position in declared.values()):
            return sorted(declared, key=declared.__getitem__)
        if len(declared) == 1:
            return _flattened_names(list(declared.values()))
        # Two arms may have joints of the same names.
        return [f"{group}.{name}" for group, members in declared.items() for name in _flattened_names(members)]
    if isinstance(declared, list):
        return [name for members in declared for name in _flattened_names(members)]
    return [] if declared is None else [str(declared)]


def color_column_of(cloud: str) -> str:
    """Name the column that holds a cloud's colours if they are stored apart: `pcd_color` for `pcd_xyz`."""
    return f"{cloud.removesuffix('_xyz')}_color"
