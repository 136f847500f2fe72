"""The steps in which a robot only waits."""

import logging

import numpy as np
from numpy.typing import NDArray

from pfp.core.columns import stated_meaning
from pfp.core.spec import Spec
from pfp.data.checks.late_actions import ActionTiming
from pfp.data.column_names import may_show_impacts
from pfp.data.table import Table
from pfp.data.vectors import VectorColumn, vector_columns

log = logging.getLogger(__name__)

_STILL_SHARE = 0.15  # Of a brisk step. A slower one counts as standing still.
_BRISK_QUANTILE = 0.75
_LEAST_SPREAD = 0.1  # Of the widest entry's, so that an entry which is only noise counts little.
_DEPARTURE = 0.02  # Of an entry's range. A robot that has gone as far from its start is under way.
_NOISE_MARGIN = 6  # Times the mean change that an entry's noise makes.
_FINEST_MOVE = 0.005  # Of the widest range. A larger change is no encoder's tick.
_HARMLESS_WAIT = 4  # In a model's steps. A policy executes about as many at a time, and so gets past such a wait.


def scale_of(vectors: NDArray) -> NDArray:
    """Return the (d,) sizes by which (n, d) vectors are made comparable, entry by entry."""
    spreads = vectors.std(axis=0)
    return np.maximum(spreads, max(_LEAST_SPREAD * spreads.max(), 1e-12))


def still_steps(table: Table, spec: Spec) -> list[NDArray[np.bool_]]:
    """Flag, for each episode, the steps after which the robot's state has hardly changed.

    Without an observed state it goes by the actions: by their size if they are deltas, and else by their change.
    """
    column = VectorColumn(table, spec.state_key or spec.action_key)
    deltas = [] if spec.state_key else [entry for part in spec.action_parts if part.delta for entry in part.columns]
    scale = scale_of(column.at(column.sampled_rows()))
    speeds = []
    for first_row, length in zip(table.first_rows, table.lengths, strict=True):
        vectors = column.at(first_row + np.arange(length)) / scale
        moves = vectors[:-1, deltas] if deltas else np.diff(vectors, axis=0)
        speeds.append(np.linalg.norm(moves, axis=1))
    brisk = np.quantile(np.concatenate([*speeds, [0.0]]), _BRISK_QUANTILE)
    return [speed < _STILL_SHARE * brisk for speed in speeds]


def idle_start(is_still: NDArray[np.bool_]) -> int:
    """Count an episode's steps before it first moves for two in a row. It is 0 for one that never does."""
    is_under_way = ~is_still[:-1] & ~is_still[1:]
    return int(is_under_way.argmax()) if is_under_way.any() else 0


def skipped_steps(table: Table, spec: Spec, trim_idle: bool | None) -> NDArray[np.int64] | None:
    """Count the first steps of each episode in which no window starts, as `dataset.trim_idle` asks. None skips none."""
    if trim_idle is False or not table.labelled or spec.action_group:
        return None
    if trim_idle:
        return np.array([idle_start(is_still) for is_still in still_steps(table, spec)])
    waits = _waits(table, spec)
    # The windows of a wait all look alike. Where most of them say to stay, a policy that starts there stays for ever.
    if waits.mean() <= min(_HARMLESS_WAIT, max(2, len(spec.action_offsets) / 2)) * spec.stride:
        return None
    log.info(
        "Episodes wait for %.0f steps on average before they move, and a policy would go on waiting. Those steps are "
        "left out. If the robot is to wait for something that it sees, set dataset.trim_idle=false.",
        waits.mean(),
    )
    return waits


def _waits(table: Table, spec: Spec) -> NDArray[np.int64]:
    """Count, for each episode, the first steps in which every observed vector and the action stay as they began."""
    columns = vector_columns(table, spec)
    tolerances = [_tolerance(column) for column in columns]
    waits = np.zeros(len(table.lengths), np.int64)
    for episode, (first_row, length) in enumerate(zip(table.first_rows, table.lengths, strict=True)):
        distances = []
        for column, tolerance in zip(columns, tolerances, strict=True):
            vectors = column.at(first_row + np.arange(length))
            distances.append((np.abs(vectors - vectors[0]) / tolerance).max(axis=1))
        waits[episode] = _steps_before_departure(np.max(distances, axis=0))
    if waits.mean() > 2:
        waits[_starts_on_the_move(table, spec)] = 0
    return waits


def _tolerance(column: VectorColumn) -> NDArray:
    """Return the (size,) changes that are more than a resting robot's noise and sway."""
    starts = column.around(column.table.first_rows, np.arange(2 * _HARMLESS_WAIT))
    in_one_step, in_several = (
        np.abs(starts[:, lag:] - starts[:, :-lag]).mean(axis=(0, 1)) for lag in (1, _HARMLESS_WAIT)
    )
    # Noise goes no farther in several steps than in one. Even a random walk goes twice as far in four.
    is_noise = in_several < 1.5 * in_one_step
    is_noise |= [may_show_impacts(f"{column.key} {name}") for name in column.names or [""] * column.size]
    extents = np.ptp(column.bounds, axis=0)
    tolerance = np.maximum(_DEPARTURE * extents, np.where(is_noise, _NOISE_MARGIN * in_several, 0))
    # An unused joint has only its encoder's flicker for a range.
    changes = np.abs(np.diff(starts, axis=1))
    tick = np.min(changes, axis=(0, 1), where=changes > 0, initial=np.inf)
    return np.maximum(tolerance, np.where(tick < _FINEST_MOVE * extents.max(), 1.5 * tick, 1e-12))


def _steps_before_departure(distances: NDArray) -> int:
    """Given the (step,) distances from the start in tolerances, count the steps before the first move sets in."""
    is_away = (distances[:-1] > 1) & (distances[1:] > 1)
    step = int(is_away.argmax()) if is_away.any() else 0
    while step > 0 and distances[step - 1] < distances[step]:  # A gentle start is part of the move.
        step -= 1
    return step


def _starts_on_the_move(table: Table, spec: Spec) -> NDArray[np.bool_]:
    """Tell which episodes begin with a steady speed or change, which moves what no observed vector shows."""
    actions = VectorColumn(table, spec.action_key)
    tolerance = _tolerance(actions)
    is_often_zero = (np.abs(actions.at(actions.sampled_rows())) <= tolerance).mean(axis=0) > 0.1
    timing = ActionTiming(table, spec)
    is_rate = np.zeros(actions.size, bool)
    for entry, part in enumerate(spec.action_parts.part_of_each_column()):
        meaning = stated_meaning(part, actions.names[entry] if actions.names else None)
        if meaning:
            is_rate[entry] = meaning.value in ("change", "speed") and part.kind not in ("quaternion", "rot6d")
        elif is_often_zero[entry] and not actions.has_two_levels[entry] and spec.action_key == "action":
            is_rate[entry] = not timing.trackings(entry)
    return (np.abs(actions.at(table.first_rows)) > tolerance)[:, is_rate].sum(axis=1) > 0
