"""The steps in which a robot only waits."""

import numpy as np
from numpy.typing import NDArray

from pfp.core.spec import Spec
from pfp.data.table import Table
from pfp.data.vectors import VectorColumn

_STILL_SHARE = 0.15  # Of a brisk step. A slower one counts as standing still.
_BRISK_QUANTILE = 0.75
_LEAST_SPREAD = 0.1  # Of the widest entry's, so that an entry which is only noise counts little.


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
