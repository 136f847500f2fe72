"""Lone readings far outside a column's range, as a glitching encoder gives. One is enough to ruin its normalisation."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pfp.core.spec import Spec
from pfp.data.checks.angles import FULL_TURNS
from pfp.data.table import Rows, Table
from pfp.data.vectors import VectorColumn, vector_columns

_TAIL = 0.025  # The share at each end that an entry's usual range leaves out.
_FAR = 8  # A value is far if it lies this many usual ranges outside the usual range.
_TREMOR = 0.02  # What a joint at rest may shake by, as a share of the widest usual range.
_LARGEST_COMMAND = 255  # An entry that is all but constant may hold rare commands, such as a button's.
_NEAR_A_TURN = 0.1  # In turns.
_MAX_SPIKE_STEPS = 3  # Anything longer is a motion.


@dataclass(frozen=True)
class _Spike:
    """A few consecutive rows in which one entry of a vector is far from its usual range."""

    entry: int
    rows: range


def spike_faults(table: Table, spec: Spec) -> Iterator[str]:
    """Yield a message for each observed vector or target that has spikes."""
    for column in vector_columns(table, spec):
        spikes = list(_find_spikes(column))
        if not spikes:
            continue
        entry = spikes[0].entry
        row = spikes[0].rows.start
        (episode,), (step,) = column.locate(np.array([row]))
        number = table.number_of(episode)
        usual_low, usual_high = np.nanquantile(column.at(column.sampled_rows())[:, entry], [_TAIL, 1 - _TAIL])
        yield (
            f"{column.key!r} has {len(spikes)} spike(s). The first is {column.at_row(row)[entry]:g} in column "
            f"{entry} at step {step} of episode {number}, where nearly all values are from {usual_low:.4g} to "
            f"{usual_high:.4g}. It would stretch the normalisation. To replace each from its neighbours, set "
            "dataset.spikes=interpolate; if they are real, dataset.spikes=keep."
        )


def without_spikes(table: Table, spec: Spec) -> Table:
    """Return a copy of the table in which each spike lies on the line between its neighbours.

    At an episode's edge, a spike takes the value of its one neighbour.
    """
    columns = dict(table.columns)
    if table.labelled:
        for column in vector_columns(table, spec):
            mended_rows = _interpolate_spikes(column)
            if mended_rows:
                columns[column.key] = _PatchedColumn(columns[column.key], mended_rows)
    return replace(table, columns=columns)


def _find_spikes(column: VectorColumn) -> Iterator[_Spike]:
    for entry, far_rows in sorted(_far_rows_by_entry(column).items()):
        episodes, _ = column.locate(far_rows)
        run_starts = np.flatnonzero((np.diff(far_rows) > 1) | (np.diff(episodes) > 0)) + 1
        for run, run_episodes in zip(np.split(far_rows, run_starts), np.split(episodes, run_starts), strict=True):
            has_neighbour = len(run) < column.table.lengths[run_episodes[0]]
            if len(run) <= _MAX_SPIKE_STEPS and has_neighbour:
                yield _Spike(entry, range(int(run[0]), int(run[-1]) + 1))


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


def _interpolate_spikes(column: VectorColumn) -> dict[int, NDArray]:
    """Return the mended (size,) vector of each row that has a spike."""
    mended_rows: dict[int, NDArray] = {}
    for spike in _find_spikes(column):
        # Either is empty at an episode's edge.
        row_before = column.with_room(np.array([spike.rows[0]]), before=1) - 1
        row_after = column.with_room(np.array([spike.rows[-1]]), after=1) + 1
        neighbours = np.concatenate([row_before, row_after])
        neighbour_values = column.at(neighbours)[:, spike.entry]
        for row in spike.rows:
            vector = mended_rows.setdefault(row, column.at_row(row))
            vector[spike.entry] = np.interp(row, neighbours, neighbour_values)
    return mended_rows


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
