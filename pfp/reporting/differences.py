"""B minus A, with a 95% interval and a two-sided test that assumes no distribution."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

LEVEL = 0.05
# Up to this many rearrangements are all tried. Past it they are sampled, which leaves the level exact.
_REARRANGEMENTS = 20_000


@dataclass(frozen=True)
class Difference:
    """`least_p` is the smallest p-value that data of this size could have given."""

    value: float
    interval: tuple[float, float]
    p_value: float
    least_p: float

    @property
    def is_clear(self) -> bool:
        return self.p_value <= LEVEL


def paired(first: NDArray, second: NDArray) -> Difference:
    """Of (N,) outcomes from 0 to 1 on the same episodes."""
    changes = np.asarray(second, dtype=float) - np.asarray(first, dtype=float)
    count, least_p = len(changes), min(1.0, 2.0 ** (1 - len(changes)))
    if np.isin([first, second], (0, 1)).all():
        # McNemar's exact test, and the adjusted Wald interval of Bonett and Price (2012).
        gains, losses = int((changes > 0).sum()), int((changes < 0).sum())
        up, down = (gains + 1) / (count + 2), (losses + 1) / (count + 2)
        half = stats.norm.isf(LEVEL / 2) * math.sqrt((up + down - (up - down) ** 2) / (count + 2))
        p_value = stats.binomtest(gains, gains + losses).pvalue if gains + losses else 1.0
        return Difference(changes.mean(), _bounded(up - down, half), p_value, least_p)
    if count < 2:
        return Difference(changes.mean(), (-1.0, 1.0), 1.0, least_p)
    half, moved = stats.t.isf(LEVEL / 2, count - 1) * stats.sem(changes), changes[changes != 0]
    p_value = _rearranged([moved], np.mean, "samples") if len(moved) > 1 else 1.0
    return Difference(changes.mean(), _bounded(changes.mean(), half), p_value, least_p)


def between_runs(first: NDArray, second: NDArray) -> Difference:
    """Of each side's runs' means, at least two a side: Welch's interval, and a test that reassigns the runs."""
    value, variances = second.mean() - first.mean(), np.array([own.var(ddof=1) / len(own) for own in (first, second)])
    half = 0.0
    if variances.any():
        freedom = variances.sum() ** 2 / (variances**2 / [len(first) - 1, len(second) - 1]).sum()
        half = stats.t.isf(LEVEL / 2, freedom) * math.sqrt(variances.sum())
    p_value = _rearranged([second, first], lambda own, other, axis: own.mean(axis) - other.mean(axis), "independent")
    return Difference(value, _bounded(value, half), p_value, 2 / math.comb(len(first) + len(second), len(first)))


def _rearranged(samples: list[NDArray], statistic: object, kind: str) -> float:
    options = {"n_resamples": _REARRANGEMENTS, "batch": 1000, "rng": np.random.default_rng(0), "vectorized": True}
    return float(stats.permutation_test(samples, statistic, permutation_type=kind, **options).pvalue)


def _bounded(centre: float, half: float) -> tuple[float, float]:
    return max(-1.0, float(centre - half)), min(1.0, float(centre + half))
