"""The steps in which a robot only waits."""

import logging

import numpy as np
from numpy.typing import NDArray

from pfp.core.columns import stated_meaning
from pfp.core.spec import Spec
from pfp.data.checks.late_actions import ActionTiming
from pfp.data.column_names import may_show_impacts, suggests_gripper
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
_SETTLING = 0.2  # Of an entry's range. A state that goes no farther under one command only settles.
_MOST_IN_TRANSIT = 0.25  # The share of its steps that a gripper spends between open and closed.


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
    waits = start_waits(table, spec)
    # The windows of a wait all look alike. Where most of them say to stay, a policy that starts there stays for ever.
    if waits.mean() <= min(_HARMLESS_WAIT, max(2, len(spec.action_offsets) / 2)) * spec.stride:
        return None
    log.info(
        "Episodes wait for %.0f steps on average before they move, and a policy would go on waiting. Those steps are "
        "left out, with any move of the gripper before the wait. If the robot is to wait for something that it sees, "
        "set dataset.trim_idle=false.",
        waits.mean(),
    )
    return waits


def start_waits(table: Table, spec: Spec) -> NDArray[np.int64]:
    """Count, for each episode, the steps up to the end of the wait with which it begins."""
    columns = vector_columns(table, spec)
    sizes = [column.size for column in columns]
    is_action = np.repeat([column.key == spec.action_key for column in columns], sizes)
    is_gripper = np.concatenate([_gripper_entries(column, spec) for column in columns])
    tolerance = np.concatenate([_tolerance(column) for column in columns])
    flicker = np.concatenate([_flicker(column, spec) for column in columns])
    tolerance = np.where(is_action, tolerance, np.maximum(tolerance, flicker))
    is_felt = np.array([may_show_impacts(label) for column in columns for label in _labels(column)])
    # A force's tolerance takes any early change for noise, and would hide one that builds up.
    noise = np.where(is_felt, flicker, tolerance)
    settling = np.maximum(noise, np.concatenate([_settling(column) for column in columns]))
    settling[is_gripper] = np.inf
    # A gripper's move is lost with the wait after it, so a pause in which a grasp takes hold is no reason.
    least_rests = ((is_action, _HARMLESS_WAIT), (is_action & ~is_gripper, 2 * _HARMLESS_WAIT * spec.stride))

    waits = np.zeros(len(table.lengths), np.int64)
    for episode, (first_row, length) in enumerate(zip(table.first_rows, table.lengths, strict=True)):
        vectors = np.hstack([column.at(first_row + np.arange(length)) for column in columns])
        waits[episode] = _steps_at_rest(vectors, tolerance)
        # The robot may come to rest only after its first steps, while its arm is still given the first command.
        for commands, least_rest in least_rests:
            held = _steps_at_rest(vectors[:, commands], tolerance[commands])
            moves = np.abs(vectors[: held + 1] - vectors[0])
            has_gripped = (moves > tolerance)[:, is_gripper].any(axis=1, keepdims=True)  # That changes what is felt.
            has_only_settled = ((moves <= settling) | (is_felt & np.logical_or.accumulate(has_gripped))).all(axis=1)
            early = vectors[: np.logical_and.accumulate(has_only_settled).sum()]
            start = _last_rest(early, tolerance, least_rest)
            if start:
                commanded = _steps_at_rest(vectors[start:, is_action], tolerance[is_action])
                # What is left of the settling would pass for a gentle start, so only the action is traced back.
                observed = _first_step_away(_distances(vectors[start:], tolerance))
                end = start + min(commanded, observed)
                if len(early) >= end - _HARMLESS_WAIT:  # Else more than settling comes before that end.
                    waits[episode] = max(waits[episode], end)
    if waits.mean() > 2:
        waits[_starts_on_the_move(table, spec)] = 0
    return waits


def _distances(vectors: NDArray, tolerance: NDArray) -> NDArray:
    """Return the (step,) distances of (step, d) vectors from the first, in (d,) tolerances."""
    return (np.abs(vectors - vectors[0]) / tolerance).max(axis=1, initial=0)


def _last_rest(vectors: NDArray, tolerance: NDArray, steps: int) -> int:
    """Find the last of (step, d) vectors after which nothing moves for so many steps. It is 0 if there is none."""
    for start in range(len(vectors) - steps - 1, 0, -1):
        if (_distances(vectors[start : start + steps + 1], tolerance) <= 1).all():
            return start
    return 0


def _labels(column: VectorColumn) -> list[str]:
    return [f"{column.key} {name}" for name in column.names or [""] * column.size]


def _gripper_entries(column: VectorColumn, spec: Spec) -> NDArray[np.bool_]:
    """Flag the (size,) entries that are declared or named as grippers, or are mostly at an end of their range."""
    is_stated = np.array([suggests_gripper(label) for label in _labels(column)])
    layout = {spec.state_key: spec.state_layout, spec.action_key: spec.action_parts}.get(column.key)
    if layout:
        is_stated |= [part.kind == "gripper" for part in layout.part_of_each_column()]
    low, high = column.bounds
    is_in_transit = np.abs(column.at(column.sampled_rows()) - (low + high) / 2) < 0.4 * (high - low)
    has_two_ends = (high > low) & (is_in_transit.mean(axis=0) < _MOST_IN_TRANSIT)
    # Where most entries have two ends, they are an arm that goes between two poses.
    return is_stated if is_stated.any() or has_two_ends.mean() > 0.5 else has_two_ends


def _settling(column: VectorColumn) -> NDArray:
    """Return the (size,) changes that are too small to be a part of the task."""
    extents = np.ptp(column.bounds, axis=0)
    return _SETTLING * np.maximum(extents, np.median(extents))


def _flicker(column: VectorColumn, spec: Spec) -> NDArray:
    """Return the (size,) changes that a sensor makes by itself, though too seldom for its mean noise to cover them."""
    now, in_one_step, in_several = np.moveaxis(
        column.around(column.sampled_rows(), np.array([0, 1, _HARMLESS_WAIT])), 1, 0
    )
    short = np.abs(in_one_step - now)
    long = np.abs(in_several - now)
    flicker = np.where(_is_noise(short.mean(axis=0), long.mean(axis=0)), short.max(axis=0), 0)
    is_array = any(vector.key == column.key and len(vector.shape) > 1 for vector in spec.vectors)
    if is_array or may_show_impacts(column.key):  # Its taxels are alike, so what one does at rest any may do.
        starts = column.around(column.table.first_rows, np.arange(2 * _HARMLESS_WAIT))
        short, long = (np.abs(starts[:, lag:] - starts[:, :-lag]) for lag in (1, _HARMLESS_WAIT))
        if _is_noise(short.mean(), long.mean()):
            flicker = np.maximum(flicker, short.max())
    return 2.5 * flicker  # From one count below the resting value to one above it.


def _is_noise(in_one_step: NDArray, in_several: NDArray) -> NDArray[np.bool_]:
    """Noise goes no farther in several steps than in one. Even a random walk goes twice as far in four."""
    return in_several < 1.5 * in_one_step


def _tolerance(column: VectorColumn) -> NDArray:
    """Return the (size,) changes that are more than a resting robot's noise and sway."""
    starts = column.around(column.table.first_rows, np.arange(2 * _HARMLESS_WAIT))
    in_one_step, in_several = (
        np.abs(starts[:, lag:] - starts[:, :-lag]).mean(axis=(0, 1)) for lag in (1, _HARMLESS_WAIT)
    )
    is_noise = _is_noise(in_one_step, in_several) | [may_show_impacts(label) for label in _labels(column)]
    extents = np.ptp(column.bounds, axis=0)
    tolerance = np.maximum(_DEPARTURE * extents, np.where(is_noise, _NOISE_MARGIN * in_several, 0))
    # An unused joint has only its encoder's flicker for a range.
    changes = np.abs(np.diff(starts, axis=1))
    tick = np.min(changes, axis=(0, 1), where=changes > 0, initial=np.inf)
    return np.maximum(tolerance, np.where(tick < _FINEST_MOVE * extents.max(), 1.5 * tick, 1e-12))


def _first_step_away(distances: NDArray) -> int:
    """Find the first two of (step,) distances in a row that are more than a tolerance. It is 0 if there are none."""
    is_away = (distances[:-1] > 1) & (distances[1:] > 1)
    return int(is_away.argmax()) if is_away.any() else 0


def _steps_at_rest(vectors: NDArray, tolerance: NDArray) -> int:
    """Count the first of (step, d) vectors, up to the step in which the first move sets in."""
    distances = _distances(vectors, tolerance)
    step = _first_step_away(distances)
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
