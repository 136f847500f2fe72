"""Lone readings far outside a column's range, as a glitching encoder gives. One is enough to ruin its normalisation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pfp.core.spec import Spec
from pfp.data.checks.angles import TURNS
from pfp.data.table import Rows, Table
from pfp.data.vectors import Vectors, vector_keys

_TAIL = 0.025  # The share at each end that a column's usual range leaves out.
_FAR = 8  # Usual ranges beyond it.
_TREMOR = 0.02  # Of the widest usual range: what a joint at rest may shake by, however still it mostly is.
_LONGEST = 3  # steps. Anything longer is a motion.
_LARGEST_COMMAND = 255  # A column that is all but constant may hold rare commands, such as a button's.


def _limits(column: Vectors) -> tuple[NDArray, NDArray]:
    """Each column's bounds, outside which a value is far."""
    sample = column.at(column.sampled_rows())
    sample = sample[~np.isnan(sample).any(axis=1)]
    low = np.quantile(sample, _TAIL, axis=0, method="higher")
    high = np.quantile(sample, 1 - _TAIL, axis=0, method="lower")
    spans = np.maximum(high - low, 0)
    margins = np.maximum(_FAR * np.maximum(spans, np.median(spans)), _TREMOR * spans.max())
    margins = np.where(spans > 0, margins, np.maximum(_FAR * spans.max(), _LARGEST_COMMAND))
    return low - margins, high + margins


def find_spikes(column: Vectors) -> Iterator[tuple[int, int, int]]:
    """Each spike's column, its first row, and the row after its last."""
    low, high = _limits(column)
    rows_by_column: dict[int, list[NDArray]] = {}
    for rows in column.blocks():
        values = column.at(rows)
        is_far = (values < low) | (values > high)
        for turn in TURNS:  # The difference of two wrapped angles.
            is_far &= ~(np.abs(np.abs(values) - turn) < 0.1 * turn)
        for index in np.flatnonzero(is_far.any(axis=0)):
            rows_by_column.setdefault(int(index), []).append(rows[is_far[:, index]])
    for index, blocks in sorted(rows_by_column.items()):
        rows = np.concatenate(blocks)
        episodes = column.locate(rows)[0]
        for run in np.split(rows, np.flatnonzero((np.diff(rows) > 1) | (np.diff(episodes) > 0)) + 1):
            if len(run) <= _LONGEST and len(run) < column.table.lengths[column.locate(run[:1])[0][0]]:
                yield index, int(run[0]), int(run[-1]) + 1


def spike_faults(table: Table, spec: Spec) -> Iterator[str]:
    for key in vector_keys(spec):
        column = Vectors(table, key)
        if spikes := list(find_spikes(column)):
            index, row, _ = spikes[0]
            (episode,), (step,) = column.locate(np.array([row]))
            usual = np.nanquantile(column.at(column.sampled_rows())[:, index], [_TAIL, 1 - _TAIL])
            yield (
                f"{key!r} has {len(spikes)} spike(s). The first is {column.at(np.array([row]))[0, index]:g} in column "
                f"{index} at step {step} of episode {episode}, where nearly all values are from {usual[0]:.4g} to "
                f"{usual[1]:.4g}. It would stretch the normalisation. To replace each from its neighbours, set "
                "dataset.spikes=interpolate; if they are real, dataset.spikes=keep."
            )


class _Patched:
    """A column with some rows replaced."""

    def __init__(self, stored: Rows, replacements: dict[int, NDArray]) -> None:
        self._stored = stored
        self._rows = np.array(sorted(replacements))
        self._values = np.stack([replacements[row] for row in self._rows])

    def __getitem__(self, rows: NDArray) -> NDArray:
        values = self._stored[rows]
        is_replaced = np.isin(rows, self._rows)
        replaced = self._values[np.searchsorted(self._rows, rows[is_replaced])]
        values[is_replaced] = replaced.reshape(-1, *values.shape[rows.ndim :])
        return values


def without_spikes(table: Table, spec: Spec) -> Table:
    """Each on the line between its neighbours, or at its one neighbour at an episode's edge."""
    columns = dict(table.columns)
    for key in vector_keys(spec) if table.labelled else ():
        column = Vectors(table, key)
        replacements: dict[int, NDArray] = {}
        for index, start, stop in find_spikes(column):
            neighbours = np.concatenate(
                [column.inside(np.array([start]), before=1) - 1, column.inside(np.array([stop - 1]), after=1) + 1]
            )
            for row in range(start, stop):
                values = replacements.setdefault(row, column.at(np.array([row]))[0])
                values[index] = np.interp(row, neighbours, column.at(neighbours)[:, index])
        if replacements:
            columns[key] = _Patched(columns[key], replacements)
    return replace(table, columns=columns)
