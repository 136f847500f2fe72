"""Lone readings far outside a column's range, as a glitching encoder gives. One is enough to ruin its normalisation.

An impact on a force sensor is as brief and as far out, and so is an angle's dip across its seam. Those are no spikes.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pfp.core.columns import entry_label
from pfp.core.spec import Spec
from pfp.data.checks.angles import ENCODER_TURNS, FULL_TURNS
from pfp.data.checks.wraps import wrapped
from pfp.data.column_names import may_show_impacts
from pfp.data.table import Rows, Table
from pfp.data.vectors import VectorColumn, vector_columns

_TAIL = 0.025  # The share at each end that an entry's usual range leaves out.
_FAR = 8  # A value is far if it lies this many usual ranges outside the usual range.
_TREMOR = 0.02  # What a joint at rest may shake by, as a share of the widest usual range.
_LARGEST_COMMAND = 255  # An entry that is all but constant may hold rare commands, such as a button's.
_NEAR_A_TURN = 0.1  # In turns.
_MAX_SPIKE_STEPS = 3  # Anything longer is a motion.
_ERROR_CODES = (9999, 32767, 32768, 65535, 99999)  # What drivers report for a failed reading, with either sign.
_ABSURD = 1e6  # No force is as large, in any usual unit.
_RECURRING_SHARE = 0.5  # Of the episodes.
_MIN_RECURRENCES = 3
_MAX_PEAK_RATIO = 10  # Of the strongest impact to the median one.
_FOLLOWING_CORRELATION = 0.9


@dataclass(frozen=True)
class _Spike:
    """A few consecutive rows in which one entry of a vector is far from its usual range."""

    entry: int
    rows: range


def spike_faults(table: Table, spec: Spec, find_impacts: bool = True) -> Iterator[str]:
    """Yield a message for each observed vector or target that has spikes."""
    for column in vector_columns(table, spec):
        spikes = _find_spikes(column, spec, find_impacts)
        if not spikes:
            continue
        entry = spikes[0].entry
        row = spikes[0].rows.start
        (episode,), (step,) = column.locate(np.array([row]))
        number = table.number_of(episode)
        usual_low, usual_high = np.nanquantile(column.at(column.sampled_rows())[:, entry], [_TAIL, 1 - _TAIL])
        yield (
            f"{column.key!r} has {len(spikes)} spike(s). The first is {column.at_row(row)[entry]:g} in "
            f"{entry_label(column.names, entry)} at step {step} of episode {number}, where nearly all values are from "
            f"{usual_low:.4g} to {usual_high:.4g}. It would stretch the normalisation. To replace each from its "
            "neighbours, set dataset.spikes=interpolate. If they are real, set dataset.spikes=keep."
        )


def without_spikes(table: Table, spec: Spec, find_impacts: bool = True) -> Table:
    """Return a copy of the table in which each spike lies on the line between its neighbours.

    At an episode's edge, a spike takes the value of its one neighbour.
    """
    columns = dict(table.columns)
    if table.labelled:
        for column in vector_columns(table, spec):
            despiked_rows = _interpolate_spikes(column, _find_spikes(column, spec, find_impacts))
            if despiked_rows:
                columns[column.key] = _PatchedColumn(columns[column.key], despiked_rows)
    return replace(table, columns=columns)


def _find_spikes(column: VectorColumn, spec: Spec, find_impacts: bool) -> list[_Spike]:
    spikes = []
    for entry, far_rows in sorted(_far_rows_by_entry(column).items()):
        brief = list(_brief_runs(column, entry, far_rows))
        if find_impacts and brief:
            brief = _without_impacts(column, spec, _without_wraps(column, brief))
        spikes += brief
    return spikes


def _brief_runs(column: VectorColumn, entry: int, far_rows: NDArray) -> Iterator[_Spike]:
    episodes, _ = column.locate(far_rows)
    run_starts = np.flatnonzero((np.diff(far_rows) > 1) | (np.diff(episodes) > 0)) + 1
    for run, run_episodes in zip(np.split(far_rows, run_starts), np.split(episodes, run_starts), strict=True):
        has_neighbour = len(run) < column.table.lengths[run_episodes[0]]
        if len(run) <= _MAX_SPIKE_STEPS and has_neighbour:
            yield _Spike(entry, range(int(run[0]), int(run[-1]) + 1))


def _neighbours(column: VectorColumn, spike: _Spike) -> NDArray:
    """Return the rows before and after a spike. At an episode's edge there is only one."""
    row_before = column.with_room(np.array([spike.rows[0]]), before=1) - 1
    row_after = column.with_room(np.array([spike.rows[-1]]), after=1) + 1
    return np.concatenate([row_before, row_after])


def _without_wraps(column: VectorColumn, spikes: list[_Spike]) -> list[_Spike]:
    """Leave out those of one entry's spikes that are an ordinary step across an angle's seam."""
    entry = spikes[0].entry
    rows = column.with_room(column.sampled_rows(), after=1)
    usual_step = np.nanquantile(np.abs(column.at(rows + 1) - column.at(rows))[:, entry], 1 - 4 * _TAIL)
    turns = np.array([*FULL_TURNS.values(), *ENCODER_TURNS.values()])

    def is_wrap(spike: _Spike) -> bool:
        value = column.at_row(spike.rows[0])[entry]
        if abs(value) in _ERROR_CODES:
            return False
        jump = value - column.at(_neighbours(column, spike))[0, entry]
        turn = turns[np.argmin(np.abs(turns - abs(jump)))]
        return abs(jump) > turn / 2 and abs(wrapped(jump, turn)) <= min(3 * usual_step, _NEAR_A_TURN * turn)

    return [spike for spike in spikes if not is_wrap(spike)]


def _without_impacts(column: VectorColumn, spec: Spec, spikes: list[_Spike]) -> list[_Spike]:
    """Leave out those of one entry's spikes that the robot has felt."""
    if not spikes or column.key == "action":
        return spikes
    entry = spikes[0].entry
    peaks = np.array([max(column.at(np.array(spike.rows))[:, entry], key=abs) for spike in spikes])
    is_code = np.isin(np.abs(peaks), _ERROR_CODES) | (np.abs(peaks) >= _ABSURD)
    name = column.names[entry] if column.names else ""
    is_array = any(vector.key == column.key and len(vector.shape) > 1 for vector in spec.vectors)
    feels_impacts = may_show_impacts(column.key) or may_show_impacts(name) or is_array
    if feels_impacts or (_recur(column, entry, peaks[~is_code]) and not _follows_an_action(column, spec, entry)):
        return [spike for spike, is_glitch in zip(spikes, is_code, strict=True) if is_glitch]
    return spikes


def _recur(column: VectorColumn, entry: int, peaks: NDArray) -> bool:
    """Tell whether most episodes leave the entry's usual range as these peaks do. A glitch gives one value, or any."""
    if len(set(peaks)) <= len(peaks) / 2 or np.abs(peaks).max() >= _MAX_PEAK_RATIO * np.median(np.abs(peaks)):
        return False
    # By its own range: beside much wider entries, only the hardest impacts count as spikes.
    low, high = np.nanquantile(column.at(column.sampled_rows())[:, entry], [_TAIL, 1 - _TAIL])
    episodes: set[int] = set()
    for rows in column.row_blocks():
        is_far = np.abs(column.at(rows)[:, entry] - (low + high) / 2) > _FAR * (high - low)
        episodes.update(column.locate(rows[is_far])[0].tolist())
    return len(episodes) >= max(_MIN_RECURRENCES, _RECURRING_SHARE * len(column.table.lengths))


def _follows_an_action(column: VectorColumn, spec: Spec, entry: int) -> bool:
    """Tell whether the entry is a commanded joint's reading, which cannot leap and come back."""
    rows = column.sampled_rows()
    readings = column.at(rows)[:, entry]
    low, high = np.nanquantile(readings, [2 * _TAIL, 1 - 2 * _TAIL])
    is_usual = (readings >= low) & (readings <= high)
    actions = VectorColumn(column.table, spec.action_key).at(rows[is_usual])
    with np.errstate(invalid="ignore", divide="ignore"):  # A constant action correlates with nothing.
        correlations = np.corrcoef(readings[is_usual], actions, rowvar=False)[0, 1:]
    return bool((np.abs(correlations) > _FOLLOWING_CORRELATION).any())


def _far_rows_by_entry(column: VectorColumn) -> dict[int, NDArray]:
    low, high = _plausible_bounds(column)
    blocks_by_entry = defaultdict(list)
    for rows in column.row_blocks():
        vectors = column.at(rows)
        is_far = (vectors < low) | (vectors > high)
        for turn in FULL_TURNS.values():
            # The difference of two wrapped angles is now and then a full turn, which is no glitch.
            is_near_a_turn = np.abs(np.abs(vectors) - turn) < _NEAR_A_TURN * turn
            is_far &= ~is_near_a_turn
        for entry in np.flatnonzero(is_far.any(axis=0)):
            blocks_by_entry[int(entry)].append(rows[is_far[:, entry]])
    return {entry: np.concatenate(blocks) for entry, blocks in blocks_by_entry.items()}


def _plausible_bounds(column: VectorColumn) -> tuple[NDArray, NDArray]:
    """Return the (size,) lower and upper bounds outside which a value is far."""
    sample = column.at(column.sampled_rows())
    sample = sample[~np.isnan(sample).any(axis=1)]
    usual_low = np.quantile(sample, _TAIL, axis=0, method="higher")
    usual_high = np.quantile(sample, 1 - _TAIL, axis=0, method="lower")
    ranges = np.maximum(usual_high - usual_low, 0)

    # An entry that seldom moves may still move as far as the others do.
    margin_if_moving = np.maximum(_FAR * np.maximum(ranges, np.median(ranges)), _TREMOR * ranges.max())
    margin_if_constant = np.maximum(_FAR * ranges.max(), _LARGEST_COMMAND)
    margins = np.where(ranges > 0, margin_if_moving, margin_if_constant)
    return usual_low - margins, usual_high + margins


def _interpolate_spikes(column: VectorColumn, spikes: list[_Spike]) -> dict[int, NDArray]:
    """Return the interpolated (size,) vector of each row that has a spike."""
    despiked_rows: dict[int, NDArray] = {}
    for spike in spikes:
        neighbours = _neighbours(column, spike)
        neighbour_values = column.at(neighbours)[:, spike.entry]
        for row in spike.rows:
            vector = despiked_rows.setdefault(row, column.at_row(row))
            vector[spike.entry] = np.interp(row, neighbours, neighbour_values)
    return despiked_rows


class _PatchedColumn:
    """A column with some rows replaced. The stored column may be a read-only cache, and stays as it is."""

    def __init__(self, stored: Rows, replacements: dict[int, NDArray]) -> None:
        self._stored = stored
        self._patched_rows = np.array(sorted(replacements))
        self._patches = np.stack([replacements[row] for row in self._patched_rows])

    def __getitem__(self, rows: NDArray) -> NDArray:
        vectors = self._stored[rows]
        is_patched = np.isin(rows, self._patched_rows)
        flat_patches = self._patches[np.searchsorted(self._patched_rows, rows[is_patched])]
        step_shape = vectors.shape[rows.ndim :]
        vectors[is_patched] = flat_patches.reshape(-1, *step_shape)
        return vectors
