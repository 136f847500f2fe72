"""B minus A, with a 95% interval and a two-sided test of equality. benchmarks/faults/error_rates.py measures both."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # It loads `stats` on first use, which takes a second.
from numpy.typing import NDArray

from pfp.core.scores import SIGNIFICANCE_LEVEL, BoundedMean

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
        return self.p_value <= SIGNIFICANCE_LEVEL and not self.interval[0] <= 0 <= self.interval[1]


@dataclass(frozen=True)
class Variance:
    """What one source of noise adds to the variance of a difference, and the degrees of freedom of that estimate."""

    value: float
    freedom: int


def paired(outcomes_a: NDArray, outcomes_b: NDArray) -> Difference:
    """Compare two models' (episode,) outcomes, from 0 to 1, on the same episodes."""
    changes = np.asarray(outcomes_b, dtype=float) - np.asarray(outcomes_a, dtype=float)
    least_p = _least_paired_p(len(changes))
    mean_change = BoundedMean(changes, -1, 1)
    if not np.isin(changes, (-1, 0, 1)).all():
        return Difference(changes.mean(), mean_change.interval, mean_change.p_value(0), least_p)
    # McNemar's exact test is what Gaffke's comes to on such changes, without the sampling.
    gains = int((changes > 0).sum())
    flips = np.count_nonzero(changes)
    p_value = scipy.stats.binomtest(gains, flips).pvalue if flips else 1.0
    return Difference(changes.mean(), mean_change.interval, p_value, least_p)


def paired_median(values_a: NDArray, values_b: NDArray) -> Difference:
    """Compare two models' (episode,) values, which have no bounds, by the median of their differences.

    The sign test and its interval of order statistics hold for any distribution. Without bounds, none does for a mean.
    """
    changes = values_b - values_a
    test = scipy.stats.quantile_test(changes, q=0)
    low, high = test.confidence_interval(1 - SIGNIFICANCE_LEVEL)  # NaN for fewer than 6 episodes.
    interval = (float(np.fmax(low, -np.inf)), float(np.fmin(high, np.inf)))
    return Difference(float(np.median(changes)), interval, float(test.pvalue), _least_paired_p(len(changes)))


def _least_paired_p(episodes: int) -> float:
    return min(1.0, 2.0 ** (1 - episodes))


def between_groups(outcomes_a: NDArray, outcomes_b: NDArray, bound: float = 1.0) -> Difference:
    """Compare the (run, episode) outcomes of two groups of at least two runs on the same episodes.

    Episodes that happen to suit one method favour all its runs alike, so the runs' spread does not show that noise. It
    is the method-by-episode component of a crossed analysis of variance. No difference can exceed `bound`.
    """
    n_episodes = outcomes_a.shape[1]
    # One unseen episode in favour of each side, as in Bonett and Price (2012). Else equal outcomes would be certainty.
    of_episodes = 2 / (n_episodes + 2) ** 2
    if n_episodes > 1:
        changes = outcomes_b.mean(axis=0) - outcomes_a.mean(axis=0)
        in_runs_spread = sum(_residual_variance(outcomes) / len(outcomes) for outcomes in (outcomes_a, outcomes_b))
        of_episodes += max(0.0, changes.var(ddof=1) - in_runs_spread) / n_episodes
    shared = Variance(of_episodes, max(1, n_episodes - 1))
    return between_runs(outcomes_a.mean(axis=1), outcomes_b.mean(axis=1), [shared], bound)


def _residual_variance(outcomes: NDArray) -> float:
    """Measure the scatter of (run, episode) outcomes that neither the run nor the episode explains."""
    return float((outcomes - outcomes.mean(axis=1, keepdims=True)).var(axis=0, ddof=1).sum() / (outcomes.shape[1] - 1))


def between_runs(means_a: NDArray, means_b: NDArray, shared: Sequence[Variance] = (), bound: float = 1.0) -> Difference:
    """Compare the (run,) mean outcomes of two groups, each of at least two runs, with any noise that all runs share.

    The interval is Banerjee's, ± √(Σ t² v) with each variance's own t. For normal means it covers at any sizes and
    spreads, which Welch's does not. Its test must agree with reassigning the runs to the groups, which is exact for two
    groups of any one distribution, but alone would take unequal spreads for unequal means.
    """
    difference = float(means_b.mean() - means_a.mean())
    variances = [*(Variance(means.var(ddof=1) / len(means), len(means) - 1) for means in (means_a, means_b)), *shared]

    def half_width(level: float) -> float:
        return math.sqrt(sum(scipy.special.stdtrit(part.freedom, level / 2) ** 2 * part.value for part in variances))

    p_value = _reassigning_p(means_a, means_b)
    if abs(difference) <= half_width(1):  # That is 0, but for rounding.
        p_value = 1.0
    elif abs(difference) < half_width(p_value):
        p_value = scipy.optimize.brentq(lambda level: half_width(level) - abs(difference), p_value, 1)
    reach = half_width(SIGNIFICANCE_LEVEL)
    least_p = 2 / math.comb(len(means_a) + len(means_b), len(means_a))
    return Difference(difference, (max(-bound, difference - reach), min(bound, difference + reach)), p_value, least_p)


def _reassigning_p(means_a: NDArray, means_b: NDArray) -> float:
    def difference(of_a: NDArray, of_b: NDArray, axis: int) -> NDArray:
        return of_b.mean(axis) - of_a.mean(axis)

    rng = np.random.default_rng(0)
    options = {"n_resamples": _MAX_PERMUTATIONS, "batch": 1000, "vectorized": True}
    return float(scipy.stats.permutation_test([means_a, means_b], difference, rng=rng, **options).pvalue)
