"""Which step's action explains each of the robot's moves."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pfp.data.checks.idleness import scale_of
from pfp.data.vectors import VectorColumn
from pfp.diagnostics.causes.demonstrations import Demonstrations

LAGS = np.arange(-8, 9)
_LEAST_STEPS = 60
_GOOD_FIT = 0.7


@dataclass(frozen=True)
class Response:
    """A linear fit of the state's moves to the actions.

    Attributes:
        explained: For each of `LAGS`, the share of the moves that the actions of so many steps later explain.
        misfit: (episodes,), the share that the best fit leaves unexplained in each. NaN for one that is too short.
    """

    explained: NDArray
    misfit: NDArray

    @property
    def best_lag(self) -> int:
        return int(LAGS[self.explained.argmax()])


def fit_response(demos: Demonstrations) -> Response | None:
    """Return None if the actions are the robot's own states, or if it has no state or too few steps."""
    spec = demos.spec
    if spec.state_key in (None, spec.action_key):
        return None
    states = VectorColumn(demos.table, str(spec.state_key))
    actions = VectorColumn(demos.table, spec.action_key)
    offset = spec.action_offsets[0]
    rows = states.with_room(states.sampled_rows(), after=1)
    episodes, steps = states.locate(rows)
    if len(rows) < _LEAST_STEPS:
        return None
    moving = slice(None)
    if spec.state_layout and spec.state_layout.positions:  # Objects move only when they are touched.
        moving = spec.state_layout.positions[0].span
    moves = _tamed((states.at(rows + 1) - states.at(rows))[:, moving])
    sizes = np.square(moves).sum(axis=1)

    def actions_at(lag: int) -> NDArray:
        return actions.at(rows - steps + np.clip(steps + offset + lag, 0, demos.table.lengths[episodes] - 1))

    def fitted(commands_at: Callable[[int], NDArray]) -> Response:
        residuals = []
        for lag in LAGS:
            action_steps = steps + offset + lag
            is_inside = (action_steps >= 1) & (action_steps < demos.table.lengths[episodes])
            residuals.append(_residuals(commands_at(lag), moves, is_inside))
        explained = np.array([_explained(of_lag, sizes) for of_lag in residuals])
        best = residuals[explained.argmax()] / max(sizes.mean(), 1e-12)
        counted = ~np.isnan(best)
        totals = np.bincount(episodes[counted], best[counted], len(demos))
        counts = np.bincount(episodes[counted], minlength=len(demos))
        return Response(explained, np.where(counts > 0, totals / np.maximum(counts, 1), np.nan))

    # A delta is the move itself. Of a target that the robot follows closely, the change is.
    responses = [fitted(actions_at), fitted(lambda lag: actions_at(lag) - actions_at(lag - 1))]
    if max(response.explained.max() for response in responses) < _GOOD_FIT:
        # A far target pulls by its distance. This comes last, since a later one on a smooth path seems to pull too.
        responses.append(fitted(lambda lag: np.hstack([actions_at(lag), states.at(rows)[:, moving]])))
    return max(responses, key=lambda response: response.explained.max())


def _tamed(values: NDArray) -> NDArray:
    """Centre and scale (n, d) values, and cut off the few that are huge, such as an angle's jump by a turn."""
    clipped = np.clip(values, *np.quantile(values, [0.005, 0.995], axis=0))
    return (clipped - clipped.mean(axis=0)) / scale_of(clipped)


def _residuals(commands: NDArray, moves: NDArray, kept: NDArray[np.bool_]) -> NDArray:
    """Fit the `kept` moves to their commands, and return each (n,) squared error. The others' are NaN."""
    inputs = np.hstack([_tamed(commands), np.ones((len(commands), 1))])
    weights, *_ = np.linalg.lstsq(inputs[kept], moves[kept])
    return np.where(kept, np.square(inputs @ weights - moves).sum(axis=1), np.nan)


def _explained(residuals: NDArray, sizes: NDArray) -> float:
    counted = ~np.isnan(residuals)
    if counted.sum() < _LEAST_STEPS // 2:
        return 0.0
    return 1 - residuals[counted].sum() / max(sizes[counted].sum(), 1e-12)
