"""Actions that were stored after they took effect. A policy then copies its input, and never starts a move."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pfp.core.spec import Spec
from pfp.data.table import Table
from pfp.data.vectors import VectorColumn

_LAGS_TRIED = 3
_MIN_STEPS = 10  # Fewer prove nothing.
_MAX_UNEXPLAINED = 0.02  # The share of a target's variance that a match may leave.
_MAX_ERROR_RATIO = 0.05  # Of a match's error to its rival's.
_MIN_RIVAL_UNEXPLAINED = 1e-6  # Below this share both fit, and rounding alone would choose between them.


@dataclass(frozen=True)
class Lateness:
    """Evidence that actions were stored late.

    Attributes:
        offset: The `dataset.action_offset` at which they would be on time.
        against: The observed vector that they repeat.
        columns: The entries of the action that are late.
        on_time: The entries that are on time as they are.
    """

    offset: int
    against: str
    columns: list[int]
    on_time: list[int]


def find_lateness(table: Table, spec: Spec) -> Lateness | None:
    """Look for targets that match what has just been observed far better than what is observed next.

    A late absolute action equals the present state. A late delta is proportional to the move that led to it.
    """
    if spec.action_key in spec.keys:
        return None
    actions = VectorColumn(table, spec.action_key)
    for vector in spec.of_kind("vector"):
        lateness = _lateness_against(VectorColumn(table, vector.key), actions, spec.action_offsets[0])
        if lateness:
            return lateness
    return None


def _lateness_against(states: VectorColumn, actions: VectorColumn, offset: int) -> Lateness | None:
    sampled_rows = min(actions.sampled_rows(), states.sampled_rows(), key=len)
    for lag in range(_LAGS_TRIED):
        rows = actions.with_room(sampled_rows, before=lag + 1, after=max(offset, 1))
        targets, previous, present, following = _without_padding(
            actions.at(rows + offset), states.at(rows - lag - 1), states.at(rows - lag), states.at(rows - lag + 1)
        )
        if len(targets) < _MIN_STEPS:
            return None
        last_move = present - previous
        next_move = following - present

        is_late = _matches(targets, present, rival=following)
        is_late |= _matches(targets, last_move, rival=next_move, any_scale=True)
        if is_late.any():
            is_on_time = _matches(targets, following, rival=present)
            is_on_time |= _matches(targets, next_move, rival=last_move, any_scale=True)
            return Lateness(
                offset=offset + lag + 1,
                against=states.key,
                columns=np.flatnonzero(is_late).tolist(),
                on_time=np.flatnonzero(is_on_time & ~is_late).tolist(),
            )
    return None


def _without_padding(*blocks: NDArray) -> list[NDArray]:
    """Drop from each (n, ...) block the rows that are NaN in any of them."""
    is_known = ~np.isnan(np.hstack(blocks)).any(axis=1)
    return [block[is_known] for block in blocks]


def _matches(targets: NDArray, candidate: NDArray, rival: NDArray, any_scale: bool = False) -> NDArray[np.bool_]:
    """Tell which entries of the targets match some entry of `candidate`, and not the same entry of `rival`.

    Args:
        targets: (n, action).
        candidate, rival: (n, d).
        any_scale: Let a target be any positive multiple of what it matches.

    Returns:
        (action,) flags.
    """
    variation = len(targets) * targets.var(axis=0)[:, None]
    error = _squared_errors(targets, candidate, any_scale)
    rival_error = _squared_errors(targets, rival, any_scale)
    fits = error < _MAX_UNEXPLAINED * variation
    beats_rival = (error < _MAX_ERROR_RATIO * rival_error) & (rival_error > _MIN_RIVAL_UNEXPLAINED * variation)
    varies = np.ptp(targets, axis=0) > 0
    return (fits & beats_rival).any(axis=1) & varies


def _squared_errors(targets: NDArray, signals: NDArray, any_scale: bool) -> NDArray:
    """Return (action, d): |y - s x|^2 for each entry y of (n, action) targets and x of (n, d) signals.

    The scale s is 1 or, with `any_scale`, the best one that is not negative: max(x.y, 0) / x.x.
    """
    target_energy = (targets**2).sum(axis=0)[:, None]
    signal_energy = (signals**2).sum(axis=0)
    cross = targets.T @ signals
    scale = np.maximum(cross, 0) / np.maximum(signal_energy, 1e-30) if any_scale else 1.0
    return target_energy - 2 * scale * cross + scale**2 * signal_energy
