"""How the observed vectors answer the actions: which follow them, and which they only repeat.

An action that was stored after it took effect repeats the state. A policy would copy it, and never start a move.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pfp.core.columns import stated_meaning
from pfp.core.spec import Spec
from pfp.data.column_names import suggests_gripper
from pfp.data.table import Table
from pfp.data.vectors import VectorColumn

_PAST_LAGS = (0, -1, -2)
_FUTURE_LAGS = range(1, 9)  # A follower trails its leader by a few frames.
_MIN_STEPS = 10  # Fewer prove nothing.
# Shares of an action's variance that a match leaves unexplained.
_CLOSE_FIT = 0.02
_LOOSE_FIT = 0.3
_EXACT_FIT = 1e-6  # Below it rounding alone chooses between two matches.
# Ratios of a match's error to that of the same entry at another step.
_FAR_BETTER = 0.05
_BETTER = 0.5
_SAME_SCALE = 0.05


@dataclass(frozen=True)
class ActionLag:
    """Evidence that actions were stored late.

    Attributes:
        offset: The `dataset.action_offset` at which they would be on time.
        against: The observed vector that they repeat.
        columns: The entries of the action that are late.
        on_time: The other entries, which the state follows as they are.
        copied: Those of `columns` that another entry of the state copies a step later. That is either a robot which
            follows an observed target, or the state's own history.
    """

    offset: int
    against: str
    columns: list[int]
    on_time: list[int]
    copied: list[int]


@dataclass(frozen=True)
class Tracking:
    """An entry of the vector `key` that takes an action's values or, if `by_moves`, moves by `scale` times them."""

    key: str
    entry: int
    by_moves: bool
    scale: float

    @property
    def is_to_scale(self) -> bool:
        return abs(self.scale - 1) < _SAME_SCALE


@dataclass(frozen=True)
class _Fit:
    """Each entry of the actions against each of one vector at one lag, as (action, d) arrays.

    Attributes:
        error: The share of the action's variance that is left unexplained.
        rival_error: The same, at the lag that it is compared with.
        scale: By which the vector's moves are multiplied. It is 1 for its values.
    """

    key: str
    by_moves: bool
    error: NDArray
    rival_error: NDArray
    scale: NDArray

    def wins(self, most_error: float, most_ratio: float) -> NDArray[np.bool_]:
        """Tell which of the (action,) entries match one of the vector's here, and not at the rival's lag."""
        is_better = (self.error < most_ratio * self.rival_error) & (self.rival_error > _EXACT_FIT)
        return ((self.error < most_error) & is_better).any(axis=1)


def find_action_lag(table: Table, spec: Spec) -> ActionLag | None:
    """Look for actions that match what has just been observed far better than anything that is observed later."""
    return ActionTiming(table, spec).lateness()


class ActionTiming:
    """The comparison of a dataset's actions, at the spec's offset, with its observed vectors."""

    def __init__(self, table: Table, spec: Spec) -> None:
        self._spec = spec
        self._offset = spec.action_offsets[0]
        self._actions = VectorColumn(table, spec.action_key)
        # Arrays are left out: taxels follow no command, and a history repeats the state at every lag.
        keys = [vector.key for vector in spec.vectors if len(vector.shape) < 2 or vector.key == spec.state_key]
        self._states = [] if spec.action_key in spec.keys else [VectorColumn(table, key) for key in keys]

    def lateness(self) -> ActionLag | None:
        """Find the actions that are late. Switches and speeds count only if the other entries bear them out.

        A robot often reports a gripper or a base by its last command, whenever the actions were stored.
        """
        varies = np.ptp(self._actions.bounds, axis=0) > 0
        for lag, fits in self._past.items():
            is_late = self._late_among(fits, _CLOSE_FIT, _FAR_BETTER)
            if not is_late.any():
                continue
            others = varies & ~self._may_be_echoed
            is_borne_out = (self._late_among(fits, _LOOSE_FIT, _BETTER) & others).any() and not self._is_on_time.any()
            if (is_late & others).any() or is_borne_out or (is_late == varies).all():
                return ActionLag(
                    offset=self._offset + 1 - lag,
                    against=next(fit.key for fit in fits if (fit.wins(_CLOSE_FIT, _FAR_BETTER) & is_late).any()),
                    columns=np.flatnonzero(is_late).tolist(),
                    on_time=np.flatnonzero(self._is_on_time & ~is_late).tolist(),
                    copied=np.flatnonzero(self._is_copied & is_late).tolist(),
                )
        return None

    def echoes(self) -> list[int]:
        """List the entries that the state already shows in their own step."""
        return np.flatnonzero(self._late_among(self._past[0], _CLOSE_FIT, _FAR_BETTER)).tolist()

    def trackings(self, entry: int) -> list[Tracking]:
        """List what follows one entry of the actions, or moves with it, from its own step on. The closest is first."""
        fits = [fit for fit in self._past[0] if not fit.by_moves] + self._future
        found = []
        for fit in sorted(fits, key=lambda fit: fit.error[entry].min()):
            nearest = int(fit.error[entry].argmin())
            if fit.error[entry, nearest] < _CLOSE_FIT:
                found.append(Tracking(fit.key, nearest, fit.by_moves, 1 / float(fit.scale[entry, nearest])))
        return found

    def _late_among(self, fits: list[_Fit], most_error: float, most_ratio: float) -> NDArray[np.bool_]:
        is_late = self._any(fit.wins(most_error, most_ratio) for fit in fits)
        # An action that repeats one entry and that the robot then follows is a target which is in view.
        if not is_late.any():
            return is_late
        repeats_values = self._any(fit.wins(most_error, most_ratio) for fit in fits if not fit.by_moves)
        are_others_on_time = (self._is_on_time & ~is_late).any()
        may_be_history = self._is_copied & repeats_values & ~self._is_followed_by_namesake & ~are_others_on_time
        return is_late & ~(self._is_on_time & ~may_be_history)

    @cached_property
    def _is_on_time(self) -> NDArray[np.bool_]:
        return self._any(fit.wins(_CLOSE_FIT, _BETTER) for fit in self._future)

    @cached_property
    def _is_copied(self) -> NDArray[np.bool_]:
        return self._any(fit.wins(_EXACT_FIT, _BETTER) for fit in self._future if not fit.by_moves)

    @cached_property
    def _is_followed_by_namesake(self) -> NDArray[np.bool_]:
        flags = []
        for fit in self._future:
            names = self._actions.table.names.get(fit.key)
            if names and self._actions.names:
                is_namesake = np.array(self._actions.names)[:, None] == np.array(names)
                flags.append(replace(fit, error=np.where(is_namesake, fit.error, np.inf)).wins(_CLOSE_FIT, _BETTER))
        return self._any(flags)

    @cached_property
    def _may_be_echoed(self) -> NDArray[np.bool_]:
        flags = self._actions.has_two_levels.copy()
        for part in self._spec.action_parts:
            for entry in part.columns:
                name = self._actions.names[entry] if self._actions.names else None
                meaning = stated_meaning(part, name)
                is_speed = meaning is not None and meaning.value == "speed"
                flags[entry] |= is_speed or part.role == "gripper" or suggests_gripper(name or "")
        return flags

    def _any(self, flags: Iterable[NDArray[np.bool_]]) -> NDArray[np.bool_]:
        return np.any([np.zeros(self._actions.size, bool), *flags], axis=0)

    @cached_property
    def _past(self) -> dict[int, list[_Fit]]:
        return {lag: list(self._fits(lag, rival_lag=lag + 1)) for lag in _PAST_LAGS}

    @cached_property
    def _future(self) -> list[_Fit]:
        return [fit for lag in _FUTURE_LAGS for fit in self._fits(lag, rival_lag=0)]

    def _fits(self, lag: int, rival_lag: int) -> Iterator[_Fit]:
        """Compare the actions with each vector's values `lag` steps later, and with the moves that led to those."""
        for states in self._states:
            rows = min(self._actions.sampled_rows(), states.sampled_rows(), key=len)
            rows = states.with_room(rows, before=1 - min(lag, rival_lag), after=max(self._offset, lag, rival_lag))
            blocks = [states.at(rows + step) for step in (lag, lag - 1, rival_lag, rival_lag - 1)]
            actions, at_lag, before_lag, at_rival, before_rival = _without_padding(
                self._actions.at(rows + self._offset), *blocks
            )
            if len(actions) < _MIN_STEPS:
                continue
            for by_moves, signals, rivals in (
                (False, at_lag, at_rival),
                (True, at_lag - before_lag, at_rival - before_rival),
            ):
                error, scale = _unexplained(actions, signals, any_scale=by_moves)
                yield _Fit(states.key, by_moves, error, _unexplained(actions, rivals, any_scale=by_moves)[0], scale)


def _without_padding(*blocks: NDArray) -> list[NDArray]:
    """Drop from each (n, ...) block the rows that are NaN in any of them."""
    is_known = ~np.isnan(np.hstack(blocks)).any(axis=1)
    return [block[is_known] for block in blocks]


def _unexplained(actions: NDArray, signals: NDArray, any_scale: bool) -> tuple[NDArray, NDArray]:
    """Return |y - s x|^2 / |y - mean(y)|^2 and s, as (action, d), for (n, action) actions y and (n, d) signals x.

    The scale s is 1 or, with `any_scale`, the best one that is not negative: max(x.y, 0) / x.x. A constant action
    matches nothing.
    """
    signal_energy = (signals**2).sum(axis=0)
    cross = actions.T @ signals
    scale = np.maximum(cross, 0) / np.maximum(signal_energy, 1e-30) if any_scale else np.ones_like(cross)
    errors = (actions**2).sum(axis=0)[:, None] - 2 * scale * cross + scale**2 * signal_energy
    variation = len(actions) * actions.var(axis=0)[:, None]
    varies = np.ptp(actions, axis=0)[:, None] > 0
    return np.where(varies, errors / np.maximum(variation, 1e-30), np.inf), np.maximum(scale, 1e-30)
