"""A trial's policies, each checked against the robot and against the first, before anything is connected."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from pfp.core.errors import PfpError, require_choice
from pfp.data.episodes import are_one_rate
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.fitting import Fit, fit_robot
from pfp.deploy.robot.run import require_a_task
from pfp.deploy.robot.settings import RunSettings
from pfp.deploy.robot.wiring import Wiring


@dataclass(frozen=True)
class Entrant:
    name: str
    controller: Any
    facts: PolicyFacts
    model_hash: str


class SharedWiring(Wiring):
    """The first policy's, which also spreads the arrays that only the others read."""

    def __init__(self, facts: PolicyFacts, typed_names: Mapping[str, Any], others: Sequence[Wiring]) -> None:
        super().__init__(facts, names_for(facts, typed_names))
        self._others = others

    def with_arrays_spread(self, readings: Mapping[str, Any]) -> Mapping[str, Any]:
        for wiring in self._others:
            readings = wiring.with_arrays_spread(readings)
        return super().with_arrays_spread(readings)


@contextmanager
def naming(policy: str) -> Iterator[None]:
    """Say which policy is refused. That gives nothing away in a check that all of them pass in a fixed order."""
    try:
        yield
    except PfpError as error:
        raise PfpError(f"With the policy {policy!r}: {error}") from error


def names_for(facts: PolicyFacts, typed_names: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the `names` of one policy's columns."""
    return {key: name for key, name in typed_names.items() if key in _columns_of(facts)}


def _columns_of(facts: PolicyFacts) -> set[str]:
    return {*facts.spec.raw_keys, facts.spec.action_key}


def require_different(entrants: Sequence[Entrant]) -> None:
    name_of_hash: dict[str, str] = {}
    for entrant in entrants:
        if (twin := name_of_hash.setdefault(entrant.model_hash, entrant.name)) != entrant.name:
            raise PfpError(f"{twin!r} and {entrant.name!r} have the same weights and settings. Leave one of them out.")


def fit_all(robot: Any, entrants: Sequence[Entrant], settings: RunSettings) -> dict[str, Fit]:
    """Return each policy's fit, by its name."""
    for key in settings.names:
        require_choice("A key of names", key, set().union(*(_columns_of(entrant.facts) for entrant in entrants)))
    fits = {}
    first = entrants[0]
    for entrant in entrants:
        with naming(entrant.name):
            wiring = Wiring(entrant.facts, names_for(entrant.facts, settings.names))
            fits[entrant.name] = fit_robot(robot, entrant.facts, wiring, settings)
            require_a_task(robot, entrant.controller, settings)
        if difference := _difference(first, entrant, fits):
            raise PfpError(f"{first.name!r} and {entrant.name!r} cannot share a trial, because they {difference}.")
    return fits


def _difference(first: Entrant, second: Entrant, fits: Mapping[str, Fit]) -> str | None:
    """One connection and one clock serve all policies, and each is set the same task."""
    rates = [fits[entrant.name].control_hz for entrant in (first, second)]
    commands, other = (fits[entrant.name].commands for entrant in (first, second))
    specs = [first.facts.spec, second.facts.spec]
    if not are_one_rate(rates):
        return "act at {:g} and {:g} Hz, which the operator would see".format(*rates)
    if commands.names != other.names:
        return f"order their commands as {commands.names} and {other.names}"
    if (is_unlike := commands.meanings != other.meanings).any():
        return f"mean different things by {commands.named(is_unlike)}"
    if commands.readings != other.readings:
        return "pair their targets with different readings. Say which with read_as.COMMAND=READING"
    if not np.array_equal(commands.hold_action.rest, other.hold_action.rest, equal_nan=True):
        return "stand still by different commands. Say which with still.COMMAND=NUMBER"
    if len({(bool(spec.language), bool(spec.goal)) for spec in specs}) > 1:
        return "are not told their task alike: only one takes an instruction, or a goal"
    return None
