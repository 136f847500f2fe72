"""Statistics over episodes. Intervals are 95%."""

from collections.abc import Sequence

import numpy as np
from scipy import stats


def wilson_interval(successes: int, episodes: int) -> tuple[float, float]:
    low, high = stats.binomtest(successes, episodes).proportion_ci(method="wilson")
    return float(low), float(high)


def score_interval(scores: Sequence[float]) -> tuple[float, float]:
    """For the mean of scores between 0 and 1: a percentile bootstrap, or Wilson's if all are 0 or 1."""
    if set(scores) <= {0.0, 1.0}:
        return wilson_interval(int(sum(scores)), len(scores))
    if len(scores) < 2:
        return 0.0, 1.0
    resampled = stats.bootstrap([scores], np.mean, method="percentile", batch=500, rng=np.random.default_rng(0))
    return float(resampled.confidence_interval.low), float(resampled.confidence_interval.high)


def evenness(counts: Sequence[int]) -> float:
    """Their entropy as a share of the most possible: 1 if all are equal, and 0 if at most one is above zero."""
    return float(stats.entropy(counts, base=len(counts))) if any(counts) else 0.0
