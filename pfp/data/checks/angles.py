"""Finding, among columns of unknown meaning, the angles that wrap and the rotations that flip their sign.

Learnt as plain numbers, their jumps make a policy command the values in between, which point the other way.
Each test here asks the same thing: do the values jump, while the rotation that they would stand for hardly moves?
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from pfp.core.layouts import Layout, Part
from pfp.data.checks.wraps import REACH, measured_period, passes_the_seam, step_size, wrapped
from pfp.data.column_names import suggests_gripper
from pfp.data.vectors import VectorColumn, all_transitions

FULL_TURNS = {"angle": 2 * np.pi, "angle_deg": 360.0}  # By the layout's word.
ENCODER_TURNS = {f"angle_{2**bits}": float(2**bits) for bits in range(10, 21)}

_SMALL_MOVE = 0.1  # In turns: how far an angle may really move in the step in which it wraps.
_MAX_JUMPS = 4096  # More would not change the verdict.


@dataclass(frozen=True)
class FoundAngles:
    """What the values show of a vector's plain parts.

    Attributes:
        layout: With the angles and rotations that are certain. It is the declared one if there are none.
        doubtful: The entries that jump as an angle might, and as something else might too.
        if_all_wrap: The layout in which those are angles as well.
    """

    layout: Layout | None
    doubtful: list[int]
    if_all_wrap: Layout | None


@dataclass(frozen=True)
class _Wrap:
    word: str
    is_certain: bool = True


def find_angles(layout: Layout | None, columns: list[VectorColumn], is_sent: bool) -> FoundAngles:
    """Search a layout's plain parts for angles and rotations.

    Args:
        layout: What is declared of the column, if anything.
        columns: The same column in each dataset.
        is_sent: Whether it holds the actions. Only there does a wrap of an unusual period do harm.
    """
    declared = layout or Layout.unknown(columns[0].size)
    if not any(part.is_plain for part in declared):
        return FoundAngles(layout, [], layout)
    search = _AngleSearch(columns, is_sent)

    def refined(with_doubtful: bool) -> Layout | None:
        words = []
        for part in declared:
            words += _refine_part(part, search, with_doubtful) if part.is_plain else [str(part)]
        return layout if Layout.parse(words) == declared else Layout.parse(words)

    certain = refined(with_doubtful=False)
    return FoundAngles(certain, search.doubtful, refined(with_doubtful=True) if search.doubtful else certain)


def _refine_part(part: Part, search: "_AngleSearch", with_doubtful: bool) -> list[str]:
    """Split a plain part into layout words, such as `other:8` into `other:3`, `quaternion` and `other:1`."""
    word_at: dict[int, str] = {}  # By the first entry of what was found.
    unclaimed = set(part.columns)

    def claim(word: str, size: int, starts: Sequence[int]) -> None:
        for start in starts:
            entries = range(start, start + size)
            if unclaimed.issuperset(entries):
                word_at[start] = word
                unclaimed.difference_update(entries)

    if part.name == "other":  # Joints may wrap, but several of them never make one rotation.
        claim("quaternion", 4, [start for start in part.columns[:-3] if search.is_flipping_quaternion(start)])
        claim("axis_angle", 3, search.rank_rotation_vectors(part.columns[:-2]))
    for entry in sorted(unclaimed):
        wrap = search.wrap_of(entry)
        if wrap and (wrap.is_certain or with_doubtful):
            claim(wrap.word, 1, [entry])

    words = []
    for is_plain, run in groupby(sorted({*unclaimed, *word_at}), key=lambda entry: entry in unclaimed):
        entries = list(run)
        words += [f"{part.name}:{len(entries)}"] if is_plain else [word_at[entry] for entry in entries]
    return words


class _AngleSearch:
    """The tests for angles and rotations in one column of several datasets.

    Each first consults the statistics below, and only then looks for jumps, which reads every row.
    """

    def __init__(self, columns: list[VectorColumn], is_sent: bool) -> None:
        self._columns = columns
        self._is_sent = is_sent
        self._wraps: dict[int, _Wrap | None] = {}
        lows, highs = zip(*(column.bounds for column in columns), strict=True)
        self._low = np.min(lows, axis=0)
        self._high = np.max(highs, axis=0)
        self._largest_magnitude = np.maximum(-self._low, self._high)

        sampled = []
        one_step_later = []
        for column in columns:
            rows = column.with_room(column.sampled_rows(), after=1)
            sampled.append(column.at(rows))
            one_step_later.append(column.at(rows + 1))
        self._sample = np.concatenate(sampled)
        self._sampled_changes = np.concatenate(one_step_later) - self._sample

        block_maxima = [np.abs(after - before).max(axis=0, initial=0) for before, after in all_transitions(columns)]
        self._largest_change = np.max(block_maxima, axis=0)

    def is_flipping_quaternion(self, start: int) -> bool:
        """Tell whether the four entries from `start` have unit length, and jump from q to about -q."""
        span = slice(start, start + 4)
        length_errors = np.abs(np.linalg.norm(self._sample[:, span], axis=1) - 1)
        # Three small deltas beside a gripper's -1 or 1 have about unit length too, but that owes nothing to them.
        largest_errors = np.abs(np.abs(self._sample[:, span]).max(axis=1) - 1)
        is_unit = (length_errors <= 0.01).all() and length_errors.sum() < largest_errors.sum() / 2
        # A unit quaternion has an entry of at least 0.5, which a flip changes by about 1.
        may_flip = self._largest_change[span].max() > 0.9
        if not (is_unit and may_flip and self._is_smooth(span, max_median_change=0.5)):
            return False
        before, after = self._jumps(span, min_change=1.0)
        is_flip = (before * after).sum(axis=1) < -0.9
        return bool(len(is_flip) > 0 and is_flip.mean() > 0.9)

    def rank_rotation_vectors(self, starts: Sequence[int]) -> list[int]:
        """Keep the `starts` of three entries that flip as a rotation vector does, and put the likeliest first."""
        jump_angles = {}
        for start in starts:
            angle = self._rotation_across_jumps(slice(start, start + 3))
            if angle is not None:
                jump_angles[start] = angle
        return sorted(jump_angles, key=lambda start: jump_angles[start])

    def _rotation_across_jumps(self, span: slice) -> float | None:
        """Return the mean rotation across the jumps in radians, or None if the entries are no rotation vector.

        A rotation vector jumps at half a turn, where pi * axis and -pi * axis are the same rotation.
        """
        is_within_a_turn = self._largest_magnitude[span].max() < 2 * np.pi
        may_flip = self._largest_change[span].max() > 2
        if not (is_within_a_turn and may_flip and self._is_smooth(span, max_median_change=1.0)):
            return None
        before, after = self._jumps(span, min_change=4.0)
        if len(before) == 0:
            return None
        from scipy.spatial.transform import Rotation  # It loads slowly.

        move_as_rotation = (Rotation.from_rotvec(before).inv() * Rotation.from_rotvec(after)).magnitude()
        move_as_three_angles = np.linalg.norm(wrapped(after - before, 2 * np.pi), axis=1)
        is_near_half_turn = np.abs(np.linalg.norm(before, axis=1) - np.pi) < 1
        is_flip = is_near_half_turn & (move_as_rotation < 0.6)
        beats_three_angles = move_as_rotation.mean() < 0.7 * move_as_three_angles.mean()
        # All three entries change their sign. A joint that wraps leaves its neighbours as they were.
        is_minor = np.abs(before) < np.abs(before).max(axis=1, keepdims=True)
        products = (before * after)[is_minor]
        flips_whole = products.sum() < -0.5 * np.abs(products).sum()
        return move_as_rotation.mean() if is_flip.mean() > 0.9 and beats_three_angles and flips_whole else None

    @property
    def doubtful(self) -> list[int]:
        return [entry for entry, wrap in self._wraps.items() if wrap and not wrap.is_certain]

    def wrap_of(self, entry: int) -> _Wrap | None:
        """Return the layout's word for an entry that wraps, such as `angle_deg`, or None if it does not."""
        if entry not in self._wraps:
            self._wraps[entry] = self._find_wrap(entry)
        return self._wraps[entry]

    def _find_wrap(self, entry: int) -> _Wrap | None:
        extent = self._high[entry] - self._low[entry]
        if self._largest_change[entry] <= extent / 3 or len(np.unique(self._sample[:, entry])) < 3:
            return None  # A command that only ever switches between two values is no angle.
        for word, turn in (FULL_TURNS | ENCODER_TURNS).items():
            if not self._jumps_by(entry, turn):
                continue
            if wrap := self._wrap_by(entry, word, turn):
                return wrap
        return self._unusual_wrap(entry) if self._is_sent else None

    def _jumps_by(self, entry: int, turn: float) -> bool:
        """Tell whether an entry moves smoothly around a circle of length `turn`, and jumps by about that much."""
        jumps_by_a_turn = (1 - _SMALL_MOVE) * turn < self._largest_change[entry] < 2.01 * turn
        if not jumps_by_a_turn or self._largest_magnitude[entry] > 1.01 * turn:
            return False
        usual_moves = np.abs(wrapped(self._sampled_changes[:, entry], turn))
        if np.quantile(usual_moves, 0.9) > _SMALL_MOVE * turn:
            return False
        before, after = self._jumps(slice(entry, entry + 1), min_change=turn / 4)
        is_wrap = np.abs(wrapped(after - before, turn)) < _SMALL_MOVE * turn
        return bool(is_wrap.mean() >= 0.75)

    def _wrap_by(self, entry: int, word: str, turn: float) -> _Wrap | None:
        """Judge an entry that jumps by about `turn`."""
        values = self._around_jumps(entry, min_change=turn / 2)
        is_centred = self._largest_magnitude[entry] < 0.505 * turn
        has_one_sign = self._low[entry] > -1e-5 * turn or self._high[entry] < 1e-5 * turn
        if not (is_centred or has_one_sign):
            # The difference of two wrapped angles stays near zero, but for outliers of a full turn either way.
            steps = values[np.abs(values[:, REACH + 1]) > turn / 2, 1:]
            stays_near_zero = np.abs(wrapped(self._sample[:, entry], turn)).max() < _SMALL_MOVE * turn
            # It cannot wrap the same way twice in a row, whereas a gripper stays at its far end.
            is_brief = len(steps) > 0 and (np.abs(steps[:, REACH + 1] - steps[:, REACH]) > turn / 2).mean() >= 0.5
            is_delta = stays_near_zero and is_brief and passes_the_seam(steps, turn).mean() >= 0.5
            return _Wrap(f"delta_{word}") if is_delta else None

        steps = np.diff(values, axis=1)
        if word in ENCODER_TURNS and (measured := measured_period(steps)) and abs(measured[0] - turn) > measured[1] / 2:
            return None  # A turn of 1,000 is not one of 1,024.
        ends = np.array([-self._low[entry], self._high[entry]]) / turn
        ends_at_half_a_turn = word == "angle" and ((ends > 0.499) & (ends < 0.5001)).all()  # No stroke is -π to π.
        if passes_the_seam(steps, turn).mean() >= 0.5 or ends_at_half_a_turn:
            return _Wrap(word)
        from_the_seam = np.abs(wrapped(self._sample[:, entry] - (turn / 2 if is_centred else 0), turn))
        leaves_its_ends = np.quantile(from_the_seam, 0.95) > 5 * step_size(steps, turn)
        names = self._columns[0].names
        is_gripper = names is not None and suggests_gripper(names[entry])
        return _Wrap(word, is_certain=False) if leaves_its_ends and not is_gripper else None

    def _unusual_wrap(self, entry: int) -> _Wrap | None:
        """Look for any other period. The values only estimate it, so the user is asked."""
        extent = self._high[entry] - self._low[entry]
        if np.quantile(np.abs(self._sampled_changes[:, entry]), 0.8) > _SMALL_MOVE * extent:
            return None
        measured = measured_period(np.diff(self._around_jumps(entry, min_change=0.8 * extent), axis=1))
        if measured is None:
            return None
        period, error = measured
        roundings = [float(f"{period:.{digits}g}") for digits in range(1, 6)]
        roundest = next((rounded for rounded in roundings if abs(rounded - period) <= error / 2), roundings[-1])
        return _Wrap(f"angle_{np.format_float_positional(roundest, trim='-')}", is_certain=False)

    def _around_jumps(self, entry: int, min_change: float) -> NDArray:
        """Return an entry's (jump, 2 * REACH + 2) values around each step that changes it by more than `min_change`."""
        found: list[NDArray] = [np.empty((0, 2 * REACH + 2))]
        for column in self._columns:
            for block in column.row_blocks():
                rows = column.with_room(block, after=1)
                is_jump = np.abs(column.at(rows + 1)[:, entry] - column.at(rows)[:, entry]) > min_change
                room = _MAX_JUMPS - sum(map(len, found))
                found.append(column.around(rows[is_jump][:room], np.arange(-REACH, REACH + 2))[..., entry])
        return np.concatenate(found)

    def _is_smooth(self, span: slice, max_median_change: float) -> bool:
        changes = np.linalg.norm(self._sampled_changes[:, span], axis=1)
        return len(changes) > 0 and np.median(changes) < max_median_change

    def _jumps(self, span: slice, min_change: float) -> tuple[NDArray, NDArray]:
        """Return the (jump, span) values before and after each step that changes them by more than `min_change`."""
        before_jumps = []
        after_jumps = []
        n_jumps = 0
        for before, after in all_transitions(self._columns):
            is_jump = np.linalg.norm(after[:, span] - before[:, span], axis=1) > min_change
            before_jumps.append(before[is_jump, span])
            after_jumps.append(after[is_jump, span])
            n_jumps += is_jump.sum()
            if n_jumps > _MAX_JUMPS:
                break
        return np.concatenate(before_jumps), np.concatenate(after_jumps)
