"""Which step's action explains each of the robot's moves."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pfp.data.vectors import VectorColumn
from pfp.diagnostics.causes.demonstrations import Demonstrations

LEAST_EXPLAINED = 0.3  # Of an entry's moves. A fit below it says nothing of their timing.
_GOOD_FIT = 0.7
_LEAST_STEPS = 60
_LONGEST_LAG = 1.5  # seconds, either way
_LEAST_LAGS = 8  # steps, at any rate


@dataclass(frozen=True)
class Response:
    """A linear fit of the state's moves to the actions, for those of its entries that answer them at all.

    Attributes:
        lags: (lag,) steps from a move to an action.
        by_entry: (lag, entry), the share of each entry's moves that the actions of so many steps later explain.
        misfit: (episodes,), the share that the best fit leaves unexplained in each. NaN for one that is too short.
    """

    lags: NDArray[np.int64]
    by_entry: NDArray
    misfit: NDArray

    @property
    def explained(self) -> NDArray:
        """(lag,) shares of the median entry, so that a gripper which reports its last command does not decide."""
        return np.median(self.by_entry, axis=1)

    @property
    def best_lag(self) -> int:
        return int(self.lags[self.explained.argmax()])


def fit_response(demos: Demonstrations) -> Response | None:
    """Return None if the actions are the robot's own states, or if it has no state or too few steps."""
    spec = demos.spec
    if spec.state_key in (None, spec.action_key):
        return None
    states = VectorColumn(demos.table, str(spec.state_key))
    actions = VectorColumn(demos.table, spec.action_key)
    rows = states.with_room(states.sampled_rows(), after=1)
    episodes, steps = states.locate(rows)
    if len(rows) < _LEAST_STEPS:
        return None
    moving = slice(None)
    if spec.state_layout and spec.state_layout.positions:  # Objects move only when they are touched.
        moving = spec.state_layout.positions[0].span
    positions = states.at(rows)[:, moving]
    moves = _tamed(states.at(rows + 1)[:, moving] - positions)
    moves = moves[:, moves.std(axis=0) >= min(0.5, moves.std(axis=0).max())]  # The others never move.
    lengths = demos.table.lengths[episodes]
    reach = max(_LEAST_LAGS, int(min(_LONGEST_LAG * (spec.control_hz or 0), np.median(lengths) / 4)))
    lags = np.arange(-reach, reach + 1)

    def actions_at(lag: int) -> NDArray:
        return actions.at(rows - steps + np.clip(steps + spec.action_offsets[0] + lag, 0, lengths - 1))

    def fitted(commands_at: Callable[[int], NDArray]) -> tuple[NDArray, Response]:
        """Return the (d,) best share of every entry too."""

        def errors_at(lag: int) -> tuple[NDArray, NDArray[np.bool_]]:
            action_steps = steps + spec.action_offsets[0] + lag
            is_inside = (action_steps >= 1) & (action_steps < lengths)
            return _squared_errors(commands_at(lag), moves, is_inside), is_inside

        by_entry = np.array(
            [_explained(errors, moves[is_inside]) for errors, is_inside in map(errors_at, lags.tolist())]
        )
        answers = by_entry.max(axis=0) >= min(LEAST_EXPLAINED, by_entry.max())
        errors, is_inside = errors_at(int(lags[np.median(by_entry[:, answers], axis=1).argmax()]))
        misfit = _misfit(errors[:, answers], moves[is_inside][:, answers], episodes[is_inside], len(demos))
        return by_entry.max(axis=0), Response(lags, by_entry[:, answers], misfit)

    # A delta is the move itself. Of a target that the robot follows closely, the change is.
    fits = [fitted(actions_at), fitted(lambda lag: actions_at(lag) - actions_at(lag - 1))]
    if max(np.median(shares) for shares, _ in fits) < _GOOD_FIT:
        # A far target pulls by its distance. This comes last, since a later one on a smooth path seems to pull too.
        fits.append(fitted(lambda lag: np.hstack([actions_at(lag), positions])))
    return max(fits, key=lambda fit: fit[0].sum())[1]


def _tamed(values: NDArray) -> NDArray:
    """Standardise (n, d) values, and cut off the few that are huge, such as an angle's jump by a turn."""
    clipped = np.clip(values, *np.quantile(values[:: len(values) // 2000 + 1], [0.005, 0.995], axis=0))
    return (clipped - clipped.mean(axis=0)) / np.maximum(clipped.std(axis=0), 1e-12)


def _squared_errors(commands: NDArray, moves: NDArray, kept: NDArray[np.bool_]) -> NDArray:
    """Fit the `kept` of (n, d) moves to their commands, and return their (kept, d) squared errors."""
    inputs = np.hstack([_tamed(commands), np.ones((len(commands), 1))])[kept]
    weights, *_ = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ moves[kept], rcond=1e-10)
    return np.square(inputs @ weights - moves[kept])


def _explained(errors: NDArray, moves: NDArray) -> NDArray:
    """Return the (d,) shares of the variance of (n, d) moves that a fit with these squared errors explains."""
    if len(moves) < _LEAST_STEPS // 2:
        return np.zeros(moves.shape[1])
    variances = moves.var(axis=0)
    return np.where(variances > 1e-6, 1 - errors.mean(axis=0) / np.maximum(variances, 1e-6), 0)


def _misfit(errors: NDArray, moves: NDArray, episodes: NDArray, n_episodes: int) -> NDArray:
    """Relate each episode's (n, d) squared errors to the usual move or, if it is quicker, to its own."""
    with np.errstate(invalid="ignore"):
        counts = np.bincount(episodes, minlength=n_episodes)
        error, size = (np.bincount(episodes, values.mean(axis=1), n_episodes) / counts for values in (errors, moves**2))
    return error / np.maximum(size, 1)
