"""Every check of a robot against a policy that needs no connection."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.description import CameraRecord
from pfp.core.errors import PfpError
from pfp.data.episodes import are_one_rate
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.commands import Commands, settle_commands
from pfp.deploy.robot.finding import require_interface
from pfp.deploy.robot.known_robots import KnownRobot, known_as, torque_switches
from pfp.deploy.robot.poses import Poses
from pfp.deploy.robot.settings import RunSettings
from pfp.deploy.robot.step_limit import StepLimit
from pfp.deploy.robot.units import is_on_ticks_in, require_unit_of_home, require_unit_of_type
from pfp.deploy.robot.wiring import Wiring

# In seconds. A speed stays in force while nothing answers, where a target is simply reached.
_TIMEOUT_WITH_SPEEDS = 0.4
_TIMEOUT = 1.0
_TIMEOUT_STEPS = 1.5  # A slow robot's reading may take a whole step.


@dataclass(frozen=True)
class Fit:
    """All that was settled of a robot and a policy before connecting.

    Attributes:
        timeout: The seconds for which a moving robot may be silent, stale or behind its rate.
        typed_home: (A,): the user's, and NaN where that is the pose in which it was connected.
        why_not_home: If its targets alone do not bring it to where it may be released, the reason.
        checks_units: Whether its pose is held against the demonstrations' before its first command.
        is_unit_known: Whether its type has said what unit it is in.
        cameras: By column, what its pictures are held against at each start.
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
    cameras: Mapping[str, CameraRecord]


def fit_robot(robot: Any, facts: PolicyFacts, wiring: Wiring, settings: RunSettings) -> Fit:
    require_interface(robot)
    wiring.require_fit(robot)
    known = known_as(robot)
    commands = settle_commands(facts, wiring, robot, known, settings)
    poses = Poses(facts, commands)
    unit = known.unit_of(robot)
    has_same_units = settings.same_units or (unit is not None and is_on_ticks_in(unit, robot, commands, poses))
    if unit and not has_same_units:
        require_unit_of_type(unit, robot, commands, poses)
    typed_home = np.array([settings.home.get(name, np.nan) for name in commands.names], np.float32)
    if not has_same_units:
        require_unit_of_home(typed_home, commands, poses)
    if not settings.paced and (known.meanings or torque_switches(robot)):
        raise PfpError("paced=false is for simulators. It would drive this robot as fast as its bus allows.")

    recorded_hz = facts.spec.control_hz
    control_hz = settings.control_hz or recorded_hz
    if control_hz is None:
        raise PfpError("The policy's data states no rate. Give the one that it was recorded at as control_hz=.")
    speeds = commands.are("speed")
    if speeds.any() and recorded_hz and not known.is_simulated and not are_one_rate([control_hz, recorded_hz]):
        raise PfpError(
            f"At control_hz={control_hz:g}, each of the speeds {commands.named(speeds)} would last for another time "
            f"than in the data, which has {recorded_hz:g} Hz. Leave control_hz out."
        )
    usual_timeout = max(_TIMEOUT_WITH_SPEEDS if speeds.any() else _TIMEOUT, _TIMEOUT_STEPS / control_hz)
    may_be_miswired = settings.robot == "replay" or not known.is_simulated
    return Fit(
        wiring,
        commands,
        poses,
        StepLimit(commands, poses, facts, settings.max_change, control_hz),
        control_hz,
        timeout=settings.timeout or usual_timeout,
        typed_home=typed_home,
        why_not_home=_why_not_home(robot, known, commands),
        is_simulated=known.is_simulated,
        checks_units=not has_same_units and may_be_miswired,
        is_unit_known=unit is not None,
        cameras=facts.cameras if settings.guard and may_be_miswired else {},
    )


def _why_not_home(robot: Any, known: KnownRobot, commands: Commands) -> str | None:
    """Speeds are taken to drive a base, which cannot fall, unless they are declared joints or its torque is cut."""
    if known.stands_by_torque:
        return "it stands only by its torque"
    is_joint = np.array([part.kind == "joints" for part in commands.layout.part_of_each_column()])
    goes_limp = not known.meanings and any(config.disable_torque_on_disconnect for config in torque_switches(robot))
    is_astray = (commands.are("change") | (commands.are("speed") & (is_joint | goes_limp))) & ~commands.is_gripper
    return f"no target can bring {commands.named(is_astray)} home" if is_astray.any() else None
