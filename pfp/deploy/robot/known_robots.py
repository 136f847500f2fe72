"""What LeRobot 0.7.1's own robots and leader arms do with commands. `make test-lerobot` holds this against them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from pfp.core.columns import Meaning

JointUnit = Literal["deg", "rad", "percent"]


@dataclass(frozen=True)
class KnownRobot:
    """One type of robot. Commands are named by patterns, of which the first that matches counts.

    Attributes:
        inert_at_zero: Commands that do nothing at 0, whatever the data takes them for: buttons, and ignored ones.
        unit: Of its joints. A gripper has one of its own.
        unit_without_degrees: The same, under `use_degrees=false`.
        stands_by_torque: It falls when it is released, in any pose.
    """

    meanings: Mapping[str, Meaning] = field(default_factory=dict)
    inert_at_zero: tuple[str, ...] = ()
    unit: JointUnit | None = None
    unit_without_degrees: JointUnit | None = None
    stands_by_torque: bool = False
    is_simulated: bool = False

    def meaning_of(self, command: str) -> Meaning | None:
        return next((meaning for pattern, meaning in self.meanings.items() if fnmatchcase(command, pattern)), None)

    def is_inert_at_zero(self, command: str) -> bool:
        return any(fnmatchcase(command, pattern) for pattern in self.inert_at_zero)

    def unit_of(self, robot: Any) -> JointUnit | None:
        """Return None too if two arms differ."""
        in_degrees = {getattr(config, "use_degrees", True) for config in _configs(robot)} or {True}
        if len(in_degrees) > 1:
            return None
        return self.unit if in_degrees.pop() else self.unit_without_degrees


_JOINTS: dict[str, Meaning] = {"*.pos": "target"}
_ARM_ON_WHEELS: dict[str, Meaning] = {"*.pos": "target", "*.vel": "speed"}
_SERVO_ARM = KnownRobot(_JOINTS, unit="deg", unit_without_degrees="percent")
_OPEN_ARM = KnownRobot(_JOINTS, inert_at_zero=("*.vel", "*.torque"), unit="deg")
_REBOT = KnownRobot(_JOINTS, unit="deg")
_YAM = KnownRobot(_JOINTS, unit="deg", unit_without_degrees="rad")

KNOWN_ROBOTS = {  # By a class's `name`.
    "so_follower": _SERVO_ARM,
    "bi_so_follower": _SERVO_ARM,
    "koch_follower": _SERVO_ARM,
    "omx_follower": _SERVO_ARM,
    "hope_jr_arm": KnownRobot(_JOINTS, unit="percent"),
    "hope_jr_hand": KnownRobot(_JOINTS, unit="percent"),
    "openarm_follower": _OPEN_ARM,
    "bi_openarm_follower": _OPEN_ARM,
    "rebot_b601_follower": _REBOT,
    "bi_rebot_b601_follower": _REBOT,
    "yam_follower": _YAM,
    "bi_yam_follower": _YAM,
    "lekiwi": KnownRobot(_ARM_ON_WHEELS, unit="deg", unit_without_degrees="percent"),
    "lekiwi_client": KnownRobot(_ARM_ON_WHEELS),  # Its unit is set on the host.
    "earthrover_mini_plus": KnownRobot({"linear_velocity": "speed", "angular_velocity": "speed"}),
    "unitree_g1": KnownRobot(
        {"*.q": "target", "remote.[lr][xy]": "speed"}, ("remote.button.*",), unit="rad", stands_by_torque=True
    ),
    "sim_robot": KnownRobot(is_simulated=True),
}


_SERVO_LEADER = KnownRobot(unit="deg", unit_without_degrees="percent")
_IN_DEGREES = KnownRobot(unit="deg", unit_without_degrees="deg")
_IN_PERCENT = KnownRobot(unit="percent")

KNOWN_LEADERS = {  # Likewise, the teleoperators that give joints.
    **dict.fromkeys(["so_leader", "bi_so_leader"], _SERVO_LEADER),
    **dict.fromkeys(["koch_leader", "omx_leader", "homunculus_arm", "homunculus_glove"], _IN_PERCENT),
    **dict.fromkeys(["openarm_leader", "bi_openarm_leader", "openarm_mini", "bi_openarm_mini"], _IN_DEGREES),
    **dict.fromkeys(["rebot_102_leader", "bi_rebot_102_leader"], _IN_DEGREES),
    "unitree_g1": KnownRobot(unit="rad"),
}


def unit_of_teleoperator(teleoperator: Any) -> JointUnit | None:
    name = str(getattr(teleoperator, "name", ""))
    if name == "composite":  # Its arm comes after its keyboard or gamepad.
        return unit_of_teleoperator(teleoperator.devices[-1][0])
    return KNOWN_LEADERS.get(name, KnownRobot()).unit_of(teleoperator)


def known_as(robot: Any) -> KnownRobot:
    """Of any other robot nothing is known, but whether it says `is_simulated`."""
    unknown = KnownRobot(is_simulated=bool(getattr(robot, "is_simulated", False)))
    return KNOWN_ROBOTS.get(str(getattr(robot, "name", "")), unknown)


def arms_of(robot: Any) -> dict[str, Any]:
    """Return a robot's two arms, or else itself, by the prefix of their commands."""
    sides = {f"{side}_": getattr(robot, f"{side}_arm", None) for side in ("left", "right")}
    return sides if all(hasattr(arm, "config") for arm in sides.values()) else {"": robot}


def torque_switches(robot: Any) -> list[Any]:
    """Return the configs that say whether disconnecting cuts the torque. They are all of its arms', or none."""
    configs = _configs(robot)
    return configs if all(hasattr(config, "disable_torque_on_disconnect") for config in configs) else []


def _configs(robot: Any) -> list[Any]:
    return [arm.config for arm in arms_of(robot).values() if hasattr(arm, "config")]
