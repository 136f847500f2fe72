"""B minus A, with a 95% interval and a two-sided test that assumes no distribution."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # It loads `stats` on first use, which takes a second.
from numpy.typing import NDArray

SIGNIFICANCE_LEVEL = 0.05
# Up to this many permutations are all tried. Past it they are sampled, which leaves the level exact.
_MAX_PERMUTATIONS = 20_000


@dataclass(frozen=True)
class Difference:
    """B's mean minus A's. `least_p` is the smallest p-value that data of this size could have given."""

    value: float
    interval: tuple[float, float]
    p_value: float
    least_p: float

    @property
    def is_clear(self) -> bool:
        return self.p_value <= SIGNIFICANCE_LEVEL


def paired(outcomes_a: NDArray, outcomes_b: NDArray) -> Difference:
    """Compare two models' (episode,) outcomes, from 0 to 1, on the same episodes.

    Scores get Student's interval, and a test that flips the signs of their changes.
    """
    changes = np.asarray(outcomes_b, dtype=float) - np.asarray(outcomes_a, dtype=float)
    count = len(changes)
    least_p = min(1.0, 2.0 ** (1 - count))
    if np.isin([outcomes_a, outcomes_b], (0, 1)).all():
        return _paired_successes(changes, least_p)
    if count < 2:
        return Difference(changes.mean(), (-1.0, 1.0), 1.0, least_p)
    half_width = scipy.stats.t.isf(SIGNIFICANCE_LEVEL / 2, count - 1) * scipy.stats.sem(changes)
    nonzero_changes = changes[changes != 0]
    p_value = _permutation_p([nonzero_changes], np.mean, "samples") if len(nonzero_changes) > 1 else 1.0
    return Difference(changes.mean(), _interval(changes.mean(), half_width), p_value, least_p)


def _paired_successes(changes: NDArray, least_p: float) -> Difference:
    """Apply McNemar's exact test, and the adjusted Wald interval of Bonett and Price (2012)."""
    gains = int((changes > 0).sum())
    losses = int((changes < 0).sum())
    adjusted_count = len(changes) + 2
    gain_rate = (gains + 1) / adjusted_count
    loss_rate = (losses + 1) / adjusted_count
    variance = (gain_rate + loss_rate - (gain_rate - loss_rate) ** 2) / adjusted_count
    half_width = scipy.stats.norm.isf(SIGNIFICANCE_LEVEL / 2) * math.sqrt(variance)
    p_value = scipy.stats.binomtest(gains, gains + losses).pvalue if gains + losses else 1.0
    return Difference(changes.mean(), _interval(gain_rate - loss_rate, half_width), p_value, least_p)


def between_runs(means_a: NDArray, means_b: NDArray) -> Difference:
    """Compare the (run,) mean outcomes of two groups, each of at least two runs.

    The interval is Welch's, and the test reassigns the runs to the groups.
    """
    runs_a = len(means_a)
    runs_b = len(means_b)
    difference = means_b.mean() - means_a.mean()
    variances = np.array([means_a.var(ddof=1) / runs_a, means_b.var(ddof=1) / runs_b])
    half_width = 0.0
    if variances.any():  # SciPy's Welch test has no answer for two groups without spread.
        degrees_of_freedom = variances.sum() ** 2 / (variances**2 / [runs_a - 1, runs_b - 1]).sum()
        half_width = scipy.stats.t.isf(SIGNIFICANCE_LEVEL / 2, degrees_of_freedom) * math.sqrt(variances.sum())
    p_value = _permutation_p([means_b, means_a], _difference_of_means, "independent")
    least_p = 2 / math.comb(runs_a + runs_b, runs_a)
    return Difference(difference, _interval(difference, half_width), p_value, least_p)


def _difference_of_means(means_b: NDArray, means_a: NDArray, axis: int) -> NDArray:
    return means_b.mean(axis) - means_a.mean(axis)


def _permutation_p(samples: list[NDArray], statistic: Callable[..., Any], permutation_type: str) -> float:
    result = scipy.stats.permutation_test(
        samples,
        statistic,
        permutation_type=permutation_type,
        n_resamples=_MAX_PERMUTATIONS,
        batch=1000,
        rng=np.random.default_rng(0),
        vectorized=True,
    )
    return float(result.pvalue)


def _interval(centre: float, half_width: float) -> tuple[float, float]:
    """Cut the interval to the differences that outcomes from 0 to 1 can have."""
    return max(-1.0, float(centre - half_width)), min(1.0, float(centre + half_width))
