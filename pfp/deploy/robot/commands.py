"""Settling what each of a robot's commands means, what stops it and what reads it, before anything is connected."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.control.hold_action import HoldAction
from pfp.control.interval import Interval
from pfp.core.columns import Follower, Meaning, listed, stated_meaning
from pfp.core.errors import PfpError, require_choice
from pfp.core.layouts import Layout, Part
from pfp.core.spec import Spec
from pfp.data.column_names import suggests_gripper
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.known_robots import KnownRobot
from pfp.deploy.robot.settings import KEEP_LAST, RunSettings
from pfp.deploy.robot.wiring import Wiring

_UNDECLARED = Layout.unknown(1).parts[0]
_FAR_FROM_ZERO = 10  # No speed in metres or radians a second stays above it.
_SAME_UNIT_FACTOR = 5  # A reading whose values in the data were so many times its command's is in another unit.


@dataclass(frozen=True)
class Commands:
    """What is known of each of an action's (A,) entries, on one robot.

    Attributes:
        meanings: Words, as in `Meaning`.
        readings: By entry, for the targets that have one, the name of the robot's reading in the same unit.
        observed_as: By entry, where the policy observes that reading.
        is_gripper: Declared or named as one. It only makes checks lenient, since a gripper may close on something.
    """

    names: list[str]
    layout: Layout
    meanings: NDArray[np.str_]
    hold_action: HoldAction
    readings: dict[int, str]
    observed_as: dict[int, Follower]
    is_gripper: NDArray[np.bool_]

    def are(self, *meanings: Meaning) -> NDArray[np.bool_]:
        return np.isin(self.meanings, meanings)

    @property
    def is_read(self) -> NDArray[np.bool_]:
        return np.isin(np.arange(len(self.names)), list(self.readings))

    def named(self, flags: NDArray[np.bool_]) -> str:
        return listed([self.names[entry] for entry in np.flatnonzero(flags)])


def settle_commands(
    facts: PolicyFacts, wiring: Wiring, robot: Any, known: KnownRobot, settings: RunSettings
) -> Commands:
    """Take the user's keys, then the robot's type and the bundle, which must agree. Refuse what none of them says.

    A simulator moves only when it is stepped, so nothing is refused for it. A replay rehearses the refusals too.
    """
    names = wiring.commands
    typed_meanings = _by_command("meanings", settings.meanings, names)
    settings = replace(settings, meanings=typed_meanings, still=_by_command("still", settings.still, names))
    for section in ("read_as", "home"):
        for name in getattr(settings, section):
            require_choice(f"A key of {section}", name, names)
    is_strict = settings.robot == "replay" or not known.is_simulated
    layout = facts.spec.action_parts
    is_declared_gripper = np.array([part.role == "gripper" for part in layout.part_of_each_column()])

    of_the_data = facts.description.action.meanings
    meanings = [_meaning_of(name, meaning, known, settings) for name, meaning in zip(names, of_the_data, strict=True)]
    if is_strict and None in meanings:
        unknown = [name for name, meaning in zip(names, meanings, strict=True) if meaning is None]
        raise PfpError(
            f"pfp does not know what the robot does with {listed(unknown)}, and so not how to make it stand still. "
            "It was not connected. Each is a target to go to, a change for one step, a speed that stays in force, or "
            f"a choice among a few commands. A * stands for any letters of a name. Put the right word in each of: "
            f"{_keys('meanings', unknown, 'WORD')}"
        )
    hold_action = _hold_action_of(names, layout, meanings, known, settings)
    is_unstoppable = (~hold_action.is_kept & ~hold_action.is_cancelled) | _rests_off_zero(facts, meanings, names, known)
    if is_strict and (
        unknown := [names[entry] for entry in np.flatnonzero(is_unstoppable) if names[entry] not in settings.still]
    ):
        raise PfpError(
            f"pfp does not know which value of {listed(unknown)} makes the robot stand still. It was not connected. "
            f"Give that number, or {KEEP_LAST} for a choice that moves nothing if it stays, as a gripper's: "
            f"{_keys('still', unknown, 'NUMBER')}"
        )

    targets = [entry for entry, meaning in enumerate(meanings) if meaning == "target"]
    numbers = [name for name, kind in robot.observation_features.items() if not isinstance(kind, list | tuple)]
    readings = _readings_of(targets, facts, wiring, numbers, settings)
    unread = [names[entry] for entry in targets if entry not in readings and not is_declared_gripper[entry]]
    # A recording for a policy that observes no numbers shows none, though the robot will.
    has_readings = settings.robot != "replay" or bool(wiring.motors)
    if is_strict and has_readings and (unplaced := [name for name in unread if name not in settings.home]):
        raise PfpError(
            f"pfp knows no reading of the targets {listed(unplaced)} in their own unit, so it could neither limit the "
            f"first step nor bring the robot home. It was not connected. "
            f"The robot reads {listed(numbers) if numbers else 'no number'}. "
            f"Name a reading for each: {_keys('read_as', unplaced, 'READING')}. Or, if there is none, say where it "
            f"stands at the start: {_keys('home', unplaced, 'NUMBER')}"
        )
    if others := [name for name in [*settings.home, *settings.read_as] if names.index(name) not in targets]:
        raise PfpError(f"home and read_as are for targets, and {listed(others)} is none. Leave it out.")

    observed = _observed_places(wiring)
    return Commands(
        names,
        layout,
        np.array([meaning or "" for meaning in meanings]),
        hold_action,
        readings,
        observed_as={entry: observed[name] for entry, name in readings.items() if name in observed},
        is_gripper=is_declared_gripper | [suggests_gripper(name) for name in names],
    )


def _by_command(section: str, typed: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Spell out the keys that are patterns. A command's own key goes before those."""
    values: dict[str, Any] = {}
    for pattern, value in typed.items():
        matches = [name for name in names if pattern not in names and fnmatchcase(name, pattern)]
        if not matches:
            require_choice(f"A key of {section}", pattern, names)
        values |= dict.fromkeys(matches, value)
    return values | {name: value for name, value in typed.items() if name in names}


def _rests_off_zero(
    facts: PolicyFacts, meanings: Sequence[Meaning | None], names: Sequence[str], known: KnownRobot
) -> NDArray[np.bool_]:
    """Flag the speeds that were never near zero, as a pulse width is not. For those, 0 may be full reverse."""
    recorded = facts.recorded[facts.spec.action_key]
    gaps = np.abs(np.clip(0, recorded.low, recorded.high))
    is_speed = [
        meaning == "speed" and not known.meaning_of(name) for meaning, name in zip(meanings, names, strict=True)
    ]
    return (gaps > np.maximum(_FAR_FROM_ZERO, recorded.widths / 2)) & is_speed


def _meaning_of(name: str, of_the_data: Meaning | None, known: KnownRobot, settings: RunSettings) -> Meaning | None:
    if name in settings.meanings:
        return settings.meanings[name]
    if known.is_inert_at_zero(name):
        return "choice"
    by_convention = stated_meaning(_UNDECLARED, name)
    of_the_robot = known.meaning_of(name) or (by_convention.value if by_convention else None)
    is_switch = of_the_robot == "target" and of_the_data == "choice"  # A gripper that is sent only its two ends.
    if of_the_robot and of_the_data and of_the_robot != of_the_data and not is_switch:
        raise PfpError(
            f"The robot takes {name} as a {of_the_robot}, but the policy has learnt a {of_the_data}. It was not "
            f"connected. If both mean the same, say which: {_keys('meanings', [name], of_the_robot)}"
        )
    return of_the_robot or of_the_data


def _hold_action_of(
    names: Sequence[str], layout: Layout, meanings: Sequence[Meaning | None], known: KnownRobot, settings: RunSettings
) -> HoldAction:
    hold_action = HoldAction.of(layout, meanings)
    for entry, name in enumerate(names):
        value = settings.still.get(name, 0 if known.is_inert_at_zero(name) else None)
        if value is None:
            continue
        if meanings[entry] == "target" or (value == KEEP_LAST and meanings[entry] in ("speed", "change")):
            raise PfpError(f"still.{name}={value} would move the robot, because that is a {meanings[entry]}.")
        hold_action.is_kept[entry] = value == KEEP_LAST
        hold_action.rest[entry] = np.nan if value == KEEP_LAST else value
    return hold_action


def _readings_of(
    targets: Collection[int], facts: PolicyFacts, wiring: Wiring, numbers: Collection[str], settings: RunSettings
) -> dict[int, str]:
    """Pair each target with the typed reading, or its namesake, or what followed it, or its place in the layouts."""
    observed = _observed_places(wiring)
    readings = {}
    for entry in targets:
        name = wiring.commands[entry]
        follower = facts.description.action.entries[entry].follower
        if name in settings.read_as:
            require_choice(f"read_as.{name}", settings.read_as[name], numbers)
            readings[entry] = settings.read_as[name]
        elif name in numbers and (name not in observed or _shared_a_unit(facts, entry, observed[name])):
            readings[entry] = name
        elif follower is not None:
            readings[entry] = wiring.motors[follower.key][follower.entry]
    for commanded, read in _alike_parts(facts.spec):
        places = {
            entry: Follower(str(facts.spec.state_key), index)
            for entry, index in zip(commanded.columns, read.columns, strict=True)
        }
        by_place = {entry: wiring.motors[place.key][place.entry] for entry, place in places.items()}
        agrees = all(readings.get(entry, name) == name for entry, name in by_place.items())
        if agrees and all(entry in targets and _shared_a_unit(facts, entry, place) for entry, place in places.items()):
            readings |= by_place
    return readings


def _alike_parts(spec: Spec) -> Iterator[tuple[Part, Part]]:
    """Pair the action's parts with the state's that are declared alike, in order. A gripper's units may differ."""
    for word in {str(part) for part in spec.action_parts if part.kind not in ("other", "gripper")}:
        commanded = [part for part in spec.action_parts if str(part) == word]
        read = [part for part in spec.state_layout or () if str(part) == word]
        yield from zip(commanded, read, strict=False)


def _observed_places(wiring: Wiring) -> dict[str, Follower]:
    return {name: Follower(key, entry) for key, names in wiring.motors.items() for entry, name in enumerate(names)}


def _shared_a_unit(facts: PolicyFacts, entry: int, place: Follower) -> bool:
    """A constant command shows no unit, and nor does a rotation's reading, which has no recorded range."""
    commanded = _entry_of(facts.recorded[facts.spec.action_key], entry)
    read = _entry_of(facts.recorded[place.key], place.entry)
    if commanded.widths == 0 or not np.isfinite(read.widths):
        return True
    smaller, larger = sorted([float(commanded.magnitudes), float(read.magnitudes)])
    return larger <= _SAME_UNIT_FACTOR * smaller


def _entry_of(interval: Interval, entry: int) -> Interval:
    return Interval(interval.low[entry], interval.high[entry])


def _keys(section: str, commands: Sequence[str], value: str) -> str:
    return shlex.join(f"{section}.{name}={value}" for name in commands)
