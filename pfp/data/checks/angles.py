"""Finding, among columns of unknown meaning, the angles that wrap and the rotations that flip their sign.

Learnt as plain numbers, their jumps make a policy command the values in between, which point the other way.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from pfp.core.layouts import Layout
from pfp.data.vectors import Vectors

TURNS = (2 * np.pi, 360.0)
_NEAR = 0.1  # Of a turn: how far an angle may move in the step in which it wraps.
_MOST_JUMPS = 4096  # That are looked at.


def wrapped(angles: NDArray, turn: float) -> NDArray:
    """To within half a turn of zero."""
    return angles - turn * np.round(angles / turn)


def _jumps(columns: Sequence[Vectors], span: slice, least: float) -> tuple[NDArray, NDArray]:
    """The (N, span) values before and after the steps in which they move by more than `least`."""
    sides: list[NDArray] = []
    for before, after in (pair for column in columns for pair in column.steps()):
        is_jump = np.linalg.norm(after[:, span] - before[:, span], axis=1) > least
        sides.append(np.stack([before[is_jump, span], after[is_jump, span]]))
        if sum(side.shape[1] for side in sides) > _MOST_JUMPS:
            break
    before, after = np.concatenate(sides, axis=1)
    return before, after


class _Search:
    """Over one column of several datasets. Its cheap tests come first, since the others read every row."""

    def __init__(self, columns: Sequence[Vectors]) -> None:
        self._columns = columns
        self._low = np.min([column.range[0] for column in columns], axis=0)
        self._high = np.max([column.range[1] for column in columns], axis=0)
        rows = [column.inside(column.sampled_rows(), after=1) for column in columns]
        self._sample = np.concatenate([column.at(own) for column, own in zip(columns, rows, strict=True)])
        following = np.concatenate([column.at(own + 1) for column, own in zip(columns, rows, strict=True)])
        self._changes = following - self._sample
        self._largest_changes = np.max(
            [np.abs(after - before).max(axis=0, initial=0) for column in columns for before, after in column.steps()],
            axis=0,
        )

    def quaternions(self, starts: Sequence[int]) -> Iterator[int]:
        """The `starts` of four columns of unit length that change their sign all at once."""
        for start in starts:
            span = slice(start, start + 4)
            is_unit = np.allclose(np.linalg.norm(self._sample[:, span], axis=1), 1, atol=0.01)
            if is_unit and self._largest_changes[span].max() > 0.9 and self._is_smooth(span, 0.5):
                before, after = _jumps(self._columns, span, 1.0)
                if len(before) and np.mean((before * after).sum(axis=1) < -0.9) > 0.9:
                    yield start

    def rotation_vectors(self, starts: Sequence[int]) -> list[int]:
        """The `starts` of three columns whose jumps are small turns, the likeliest first."""
        found = {}
        for start in starts:
            span = slice(start, start + 3)
            fits = np.maximum(-self._low[span], self._high[span]).max() < 2 * np.pi
            if not (fits and self._largest_changes[span].max() > 2 and self._is_smooth(span, 1.0)):
                continue
            before, after = _jumps(self._columns, span, 4.0)
            if len(before) == 0:
                continue
            from scipy.spatial.transform import Rotation  # It loads slowly.

            as_rotation = (Rotation.from_rotvec(before).inv() * Rotation.from_rotvec(after)).magnitude()
            as_angles = np.linalg.norm(wrapped(after - before, 2 * np.pi), axis=1)
            is_half_turn = np.abs(np.linalg.norm(before, axis=1) - np.pi) < 1
            if np.mean(is_half_turn & (as_rotation < 0.6)) > 0.9 and as_rotation.mean() < 0.7 * as_angles.mean():
                found[start] = as_rotation.mean()
        return sorted(found, key=found.__getitem__)

    def angle(self, index: int) -> str | None:
        """The layout's word for a column that wraps."""
        low, high, span = self._low[index], self._high[index], slice(index, index + 1)
        for turn, unit in zip(TURNS, ("", "_deg"), strict=True):
            if not (1 - _NEAR) * turn < self._largest_changes[index] < 2.01 * turn or max(-low, high) > 1.01 * turn:
                continue
            moves = np.abs(wrapped(self._changes[:, index], turn))
            # A command that only ever switches between two values is no angle.
            if len(np.unique(self._sample[:, index])) < 3 or np.quantile(moves, 0.9) > _NEAR * turn:
                continue
            before, after = _jumps(self._columns, span, turn / 4)
            if np.mean(np.abs(wrapped(after - before, turn)) < _NEAR * turn) < 0.75:
                continue
            about_zero = max(-low, high) < 0.505 * turn
            if about_zero or low > -1e-5 * turn or high < 1e-5 * turn:
                return f"angle{unit}"
            if np.abs(wrapped(self._sample[:, index], turn)).max() < _NEAR * turn:
                return f"delta_angle{unit}"
        return None

    def _is_smooth(self, span: slice, most: float) -> bool:
        return len(self._changes) > 0 and np.median(np.linalg.norm(self._changes[:, span], axis=1)) < most


def with_found_angles(layout: Layout | None, columns: Sequence[Vectors]) -> Layout | None:
    """`layout`, with the angles and rotations that its plain parts hold in these datasets. Itself if there are none."""
    whole = layout or Layout.parse([f"other:{columns[0].size}"])
    if not any(part.is_plain for part in whole):
        return layout
    search = _Search(columns)
    words = []
    for part in whole:
        if not part.is_plain:
            words.append(str(part))
            continue
        found: dict[int, str] = {}  # By first column.
        free = set(part.columns)
        for kind, size, find in [("quaternion", 4, search.quaternions), ("axis_angle", 3, search.rotation_vectors)]:
            starts = part.columns[: 1 - size] if part.name == "other" else ()
            for start in find(starts):
                if free.issuperset(range(start, start + size)):
                    found[start] = kind
                    free.difference_update(range(start, start + size))
        found.update({index: word for index in free if (word := search.angle(index))})
        for is_found, group in groupby(sorted({*free, *found}), key=found.__contains__):
            indices = list(group)
            words += [found[index] for index in indices] if is_found else [f"{part.name}:{len(indices)}"]
    refined = Layout.parse(words)
    return layout if refined == whole else refined
