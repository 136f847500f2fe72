"""Anytime-valid tests and intervals, which hold whenever and however often the data are looked at.

They test by betting, with a mixture martingale. Against the claim that values x in [0, 1] have a mean of at most m, a
gambler stakes the share c of their wealth on each:

    K(m) = sum_c weight(c) prod_t (1 - c + c x_t / m)

If the claim is true, K(m) is a supermartingale, and by Ville's inequality it ever reaches 1 / alpha with a probability
of at most alpha. benchmarks/faults/trial_errors.py measures the errors and the power.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # It loads `optimize` on first use.
from numpy.typing import NDArray

from pfp.core.scores import SIGNIFICANCE_LEVEL

# The best stake for a gain that 20 to 100 pairs can show is from 0.8 to 0.4, so the weights are those of Beta(4, 3).
_STAKES = np.linspace(0.05, 0.95, 19)
_WEIGHTS = _STAKES**3 * (1 - _STAKES) ** 2
_LEAST_MEAN = 1e-9


def log_wealth(values: NDArray, mean: float) -> NDArray:
    """Return log K(`mean`) after each of the (..., n) `values`."""
    by_stake = np.log1p(_STAKES * (values[..., None] / mean - 1)).cumsum(axis=-2)
    return np.logaddexp.reduce(by_stake + np.log(_WEIGHTS / _WEIGHTS.sum()), axis=-1)


def lower_bound(values: NDArray, alpha: float) -> float:
    """Return the greatest mean that the (n,) `values` refute. K falls as the mean rises, so all below it are too."""

    def excess(mean: float) -> float:
        return float(log_wealth(values, mean)[-1]) + math.log(alpha)

    return 0.0 if excess(_LEAST_MEAN) <= 0 else scipy.optimize.brentq(excess, _LEAST_MEAN, 1.0)


def rate_interval(outcomes: NDArray) -> tuple[float, float]:
    """Return a 95% interval for the success rate of (n,) outcomes: 1, 0, or NaN for one that may have been either."""
    tail = SIGNIFICANCE_LEVEL / 2
    return lower_bound(_at_worst(outcomes), tail), 1 - lower_bound(_at_worst(1 - outcomes), tail)


def _at_worst(outcomes: NDArray) -> NDArray:
    return np.nan_to_num(outcomes, nan=0.0)


@dataclass(frozen=True)
class PairedTest:
    """Compares each pair of several policies that played the same starts.

    An unknown outcome counts against whichever claim is tested, so no way of losing outcomes can favour a claim.
    Bonferroni's correction makes all pairs' tests and intervals hold together.

    Attributes:
        outcomes: (..., policy, start): 1, 0, or NaN for unknown. Only `winners` and `beats` take leading axes.
    """

    outcomes: NDArray

    @property
    def _policies(self) -> int:
        return self.outcomes.shape[-2]

    @property
    def _alpha(self) -> float:
        """That of one claim, "this policy is better than that one"."""
        return SIGNIFICANCE_LEVEL / math.perm(self._policies, 2)

    def _gains(self, policy: int, rival: int) -> NDArray:
        """(..., start): 1 for a win, 0 for a loss and 1/2 for a tie, on which a bet against equality pays nothing."""
        return (_at_worst(self.outcomes[..., policy, :]) + _at_worst(1 - self.outcomes[..., rival, :])) / 2

    def beats(self, policy: int, rival: int) -> NDArray[np.bool_]:
        """Tell, after each start, whether `policy` is shown to be the better."""
        return log_wealth(self._gains(policy, rival), 0.5) >= -math.log(self._alpha)

    def winners(self) -> NDArray[np.intp]:
        """Return, after each start, the policy that beats all others, or -1."""
        winners = np.full(self.outcomes[..., 0, :].shape, -1)
        for policy in range(self._policies):
            rivals = set(range(self._policies)) - {policy}
            winners[np.all([self.beats(policy, rival) for rival in rivals], axis=0)] = policy
        return winners

    def interval(self, policy: int, rival: int) -> tuple[float, float]:
        """Bound the success rate of `policy` minus that of `rival`. It leaves out 0 just if one beats the other."""
        low = lower_bound(self._gains(policy, rival), self._alpha)
        high = 1 - lower_bound(self._gains(rival, policy), self._alpha)
        return 2 * low - 1, 2 * high - 1

    def p_value(self, policy: int, rival: int) -> float:
        """Test, on both sides, that the two are equal. It is corrected for the number of pairs."""
        evidence = max(log_wealth(self._gains(*pair), 0.5)[-1] for pair in ((policy, rival), (rival, policy)))
        return math.exp(min(0.0, math.log(SIGNIFICANCE_LEVEL / self._alpha) - evidence))
