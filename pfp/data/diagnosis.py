"""Faults in demonstrations that let a policy validate well and fail on the robot."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pfp.data.split import Split
from pfp.data.table import Table
from pfp.spec import Spec

_IDLE_STEPS = 10  # Or a second's steps, if those are more.
_IDLE_CHANGE = 1e-3  # Of a column's range, in one step.
_ECHO_LAGS = 3
_ECHO_EPISODES = 200


def listed(items: Sequence[object], most: int = 8) -> str:
    return ", ".join(map(str, items[:most])) + (f" and {len(items) - most} more" if len(items) > most else "")


@dataclass
class _Vectors:
    """One low-dimensional column of a table."""

    table: Table
    key: str

    def __post_init__(self) -> None:
        self.low: NDArray = np.array(np.inf)
        self.high: NDArray = np.array(-np.inf)
        for values in self:
            self.low, self.high = np.minimum(self.low, values.min(axis=0)), np.maximum(self.high, values.max(axis=0))

    def __getitem__(self, episode: int) -> NDArray:
        values = self.table.episode(self.key, episode)
        return values.reshape(len(values), -1).astype(np.float64)

    def __iter__(self) -> Iterator[NDArray]:
        return (self[episode] for episode in range(len(self.table.lengths)))


def diagnose(data: Split, spec: Spec, angles_handled: Collection[str] = ()) -> list[str]:
    """Warnings about each training dataset. The model makes the angles in the columns `angles_handled` continuous."""
    warnings = []
    for number, part in enumerate(data.train.parts, 1):
        keys = dict.fromkeys([*(item.key for item in spec.of_kind("vector")), spec.action_key])
        columns = {key: _Vectors(part.table, key) for key in keys}
        found = [
            *_unlikely_layouts(columns, spec),
            *_echoes(columns, spec),
            *_duplicates(part.table, spec),
            *_idle_stretches(list(columns.values()), spec),
            *(line for key in keys if key not in angles_handled for line in _angle_jumps(columns[key], spec)),
            *(line for column in columns.values() for line in _constants(column, spec)),
        ]
        warnings += [f"In dataset {number}: {line}" if len(data.train.parts) > 1 else line for line in found]
    return warnings + list(_leaks(data, spec))


def _rotation_columns(key: str, spec: Spec) -> list[int]:
    layout = {spec.state_key: spec.state_layout, spec.action_key: spec.action_layout}.get(key)
    return layout.by_role().get("rotation", []) if layout else []


def _unlikely_layouts(columns: dict[str, _Vectors], spec: Spec) -> Iterator[str]:
    for key, layout in {spec.state_key: spec.state_layout, spec.action_key: spec.action_layout}.items():
        for part in (part for part in layout or () if key and part.degrees and not part.delta):
            if np.abs([columns[str(key)].low[part.span], columns[str(key)].high[part.span]]).max() < 2.01 * np.pi:
                yield f"{key!r} is declared as {part.name}, but all its angles are within ±2π. Are they radians?"
    targets = [part for part in spec.action_parts if part.kind == "position"]
    agents = spec.state_layout.positions if spec.state_layout else []
    if not (targets and agents and targets[0].size == agents[0].size) or spec.action_key == spec.state_key:
        return
    actions, states = (
        np.concatenate([values[:, part.span] for values in islice(columns[str(key)], _ECHO_EPISODES)])
        for key, part in ((spec.action_key, targets[0]), (spec.state_key, agents[0]))
    )
    from_agent, from_zero = np.abs(actions - states).mean(), np.abs(actions).mean()
    if targets[0].delta and from_agent < 0.25 * from_zero:
        yield "dataset.action_layout declares deltas, but the actions follow the agent's position. Are they absolute?"
    if not targets[0].delta and from_zero < 0.25 * from_agent:
        yield "dataset.action_layout declares positions, but the actions are far from the agent's. Are they deltas?"


def _constants(column: _Vectors, spec: Spec) -> Iterator[str]:
    expected = _rotation_columns(column.key, spec)  # A rotation about one axis leaves some constant, which is no fault.
    if constant := [int(index) for index in np.flatnonzero(column.low == column.high) if index not in expected]:
        yield f"{column.key!r} is constant in columns {listed(constant)}. The policy learns nothing about other values."


def _duplicates(table: Table, spec: Spec) -> Iterator[str]:
    digests = table.digests[spec.action_key]
    groups: dict[str, list[int]] = {digest: [] for digest, count in Counter(digests).items() if count > 1}
    for episode, digest in enumerate(digests):
        groups.get(digest, []).append(episode)
    if groups:
        yield (
            f"Duplicate episodes, with identical {spec.action_key!r}: {listed(list(groups.values()), 4)}. "
            "A split keeps each group on one side."
        )


def _leaks(data: Split, spec: Spec) -> Iterator[str]:
    trained, validated = (
        [part.table.digests[spec.action_key][episode] for part in side.parts for episode in part.episodes]
        if side
        else []
        for side in (data.train, data.valid)
    )
    if count := sum(map(set(trained).__contains__, validated)):
        yield f"{count} validation episodes are duplicates of training episodes, so validation will look too good."


def _idle_stretches(columns: Sequence[_Vectors], spec: Spec) -> Iterator[str]:
    shortest, found = max(_IDLE_STEPS, round(spec.control_hz or 0)), {}
    for episode, values in enumerate(zip(*columns, strict=True)):
        limits = np.concatenate([_IDLE_CHANGE * (column.high - column.low) for column in columns])
        still = (np.abs(np.diff(np.hstack(values), axis=0)) <= limits).all(axis=1)
        edges = np.flatnonzero(np.diff(still, prepend=False, append=False)).reshape(-1, 2)
        if stretches := [(int(stop - start), int(start)) for start, stop in edges if stop - start >= shortest]:
            found[episode] = max(stretches)
    if found:
        worst = max(found, key=found.__getitem__)
        yield (
            f"Idle stretches in episodes {listed(list(found))}; the longest is {found[worst][0]} steps from step "
            f"{found[worst][1]} of episode {worst}. A policy learns to stay where they paused: cut them out."
        )


def _angle_jumps(column: _Vectors, spec: Spec) -> Iterator[str]:
    may_be_angle = (column.high - column.low < 2.05 * np.pi) & (np.maximum(-column.low, column.high) < 2.05 * np.pi)
    jumps, moves = np.zeros((2, len(may_be_angle)), dtype=int)
    for values in column:
        changes = np.abs(np.diff(values, axis=0))
        jumps += (changes > 2 * np.pi - 0.6).sum(axis=0)
        moves += (changes > 0).sum(axis=0)
    jumps *= may_be_angle & (moves > jumps)  # A command that only ever switches between two values is no angle.
    jumps[_rotation_columns(column.key, spec)] = 0
    if jumps.any():
        yield (
            f"{column.key!r} jumps by 2π in columns {listed(np.flatnonzero(jumps).tolist())}, {jumps.sum()} times. "
            "Nearby poses then look far apart: declare Euler angles in the layout, and store other angles unwrapped."
        )


def _echoes(columns: dict[str, _Vectors], spec: Spec) -> Iterator[str]:
    """Targets that equal what has just been observed far more closely than what is observed next."""
    if spec.action_key in spec.keys:
        return
    actions, offset = columns[spec.action_key], spec.action_offsets[0]
    for item in spec.of_kind("vector"):
        for lag in range(_ECHO_LAGS):
            targets, states = _aligned(actions, columns[item.key], offset, lag)
            if len(targets) < 10:
                break
            earlier, present, following = states
            found = {
                "move": _matches(targets, present - earlier, following - present, any_scale=True),
                "state": _matches(targets, present, following, any_scale=False),
            }
            if parts := [
                f"the last observed {what} in columns {listed(echoes)}" for what, echoes in found.items() if echoes
            ]:
                yield (
                    f"The actions merely repeat {' and '.join(parts)} of {spec.action_key!r} "
                    f"(against {item.key!r}): each was stored after it took effect. A policy will copy its input, "
                    f"validate well, and never start a move or a grasp. Set dataset.action_offset={offset + lag + 1}."
                )
                return


def _aligned(actions: _Vectors, states: _Vectors, offset: int, lag: int) -> tuple[NDArray, NDArray]:
    """Each step's first target (N, A), and the states (3, N, D) before, at and after the step `lag` earlier."""
    targets, around = [], []
    for episode in range(min(len(actions.table.lengths), _ECHO_EPISODES)):
        steps = np.arange(lag + 1, actions.table.lengths[episode] - max(offset, 1))
        targets.append(actions[episode][steps + offset])
        around.append(states[episode][steps - lag + np.array([[-1], [0], [1]])])
    return np.concatenate(targets), np.concatenate(around, axis=1)


def _matches(targets: NDArray, past: NDArray, coming: NDArray, any_scale: bool) -> list[int]:
    """The columns of (N, A) `targets` that some column of (N, D) `past` explains, and the same one of `coming` not."""

    def squared_errors(values: NDArray) -> NDArray:
        own, other, cross = (targets**2).sum(axis=0)[:, None], (values**2).sum(axis=0), targets.T @ values
        scale = np.maximum(cross, 0) / np.maximum(other, 1e-30) if any_scale else 1.0
        return own - 2 * scale * cross + scale**2 * other

    variation = len(targets) * targets.var(axis=0)[:, None]
    past_error, coming_error = squared_errors(past), squared_errors(coming)
    is_echo = (past_error < 0.02 * variation) & (past_error < 0.05 * coming_error) & (coming_error > 1e-6 * variation)
    return np.flatnonzero(is_echo.any(axis=1) & (np.ptp(targets, axis=0) > 0)).tolist()
