"""Which step's action explains each of the robot's moves."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pfp.data.checks.idleness import scale_of
from pfp.data.vectors import VectorColumn
from pfp.diagnostics.causes.demonstrations import Demonstrations

LAGS = np.arange(-8, 9)
_LEAST_STEPS = 60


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
    moves = states.at(rows + 1) - states.at(rows)
    if spec.state_layout and spec.state_layout.positions:  # Objects move only when they are touched.
        moves = moves[:, spec.state_layout.positions[0].span]
    moves = _tamed(moves)

    def actions_at(lag: int) -> NDArray:
        return actions.at(rows - steps + np.clip(steps + offset + lag, 0, demos.table.lengths[episodes] - 1))

    # A delta is the move itself. Of an absolute target, it is the change that the robot follows.
    is_inside = [(steps + offset + lag >= 1) & (steps + offset + lag < demos.table.lengths[episodes]) for lag in LAGS]
    fits = [
        [
            _residuals(actions_at(lag) - is_absolute * actions_at(lag - 1), moves, kept)
            for lag, kept in zip(LAGS, is_inside, strict=True)
        ]
        for is_absolute in (False, True)
    ]
    sizes = np.square(moves).sum(axis=1)
    explained = np.array([[_explained(residuals, sizes) for residuals in by_lag] for by_lag in fits])
    kind, lag = np.unravel_index(explained.argmax(), explained.shape)
    residuals = fits[kind][lag]
    counted = ~np.isnan(residuals)
    with np.errstate(invalid="ignore"):
        counts = np.bincount(episodes[counted], minlength=len(demos))
        misfit = np.bincount(episodes[counted], residuals[counted], len(demos)) / counts / max(sizes.mean(), 1e-12)
    return Response(explained[kind], misfit)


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
