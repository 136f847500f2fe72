"""Actions that were stored after they took effect. A policy then copies its input, and never starts a move."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pfp.core.spec import Spec
from pfp.data.table import Table
from pfp.data.vectors import Vectors

_LAGS = 3
_FEWEST_STEPS = 10


@dataclass(frozen=True)
class Lateness:
    """The action's `columns` repeat what `against` showed, and would be on time at `offset`. `on_time` ones are now."""

    offset: int
    against: str
    columns: list[int]
    on_time: list[int]


def find_lateness(table: Table, spec: Spec) -> Lateness | None:
    """Targets that equal what has just been observed far more closely than what is observed next."""
    if spec.action_key in spec.keys:
        return None
    actions = Vectors(table, spec.action_key)
    offset = spec.action_offsets[0]
    for item in spec.of_kind("vector"):
        states = Vectors(table, item.key)
        sampled = min(actions.sampled_rows(), states.sampled_rows(), key=len)
        for lag in range(_LAGS):
            rows = actions.inside(sampled, before=lag + 1, after=max(offset, 1))
            blocks = [actions.at(rows + offset), *(states.at(rows - lag + step) for step in (-1, 0, 1))]
            is_known = ~np.isnan(np.hstack(blocks)).any(axis=1)
            targets, earlier, present, following = (block[is_known] for block in blocks)
            if len(targets) < _FEWEST_STEPS:
                break
            moves = present - earlier, following - present
            late = _explained(targets, *moves, any_scale=True) | _explained(targets, present, following)
            if late.any():
                timely = _explained(targets, *moves[::-1], any_scale=True) | _explained(targets, following, present)
                columns, on_time = (np.flatnonzero(flags).tolist() for flags in (late, timely & ~late))
                return Lateness(offset + lag + 1, item.key, columns, on_time)
    return None


def _explained(targets: NDArray, by: NDArray, not_by: NDArray, any_scale: bool = False) -> NDArray[np.bool_]:
    """(A,): which of (N, A) `targets` some column of (N, D) `by` explains, and the same one of `not_by` does not."""

    def squared_errors(values: NDArray) -> NDArray:
        of_targets = (targets**2).sum(axis=0)[:, None]
        of_values = (values**2).sum(axis=0)
        cross = targets.T @ values
        scale = np.maximum(cross, 0) / np.maximum(of_values, 1e-30) if any_scale else 1.0
        return of_targets - 2 * scale * cross + scale**2 * of_values

    variation = len(targets) * targets.var(axis=0)[:, None]
    error = squared_errors(by)
    other_error = squared_errors(not_by)
    is_match = (error < 0.02 * variation) & (error < 0.05 * other_error) & (other_error > 1e-6 * variation)
    return is_match.any(axis=1) & (np.ptp(targets, axis=0) > 0)
