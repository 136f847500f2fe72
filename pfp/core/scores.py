"""Statistics over evaluated episodes. All confidence intervals are 95%."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

SIGNIFICANCE_LEVEL = 0.05
_SMALLEST_SHOWN_P = 0.001
_DRAWS = 10_000
_DRAWS_AT_ONCE = 500  # Bounds the memory.


def wilson_interval(successes: int, episodes: int) -> tuple[float, float]:
    """Return Wilson's confidence interval for a success rate, as (low, high)."""
    z = NormalDist().inv_cdf(0.975)  # Written out, since a robot's computer has no SciPy.
    denominator = 2 * (episodes + z**2)
    centre = (2 * successes + z**2) / denominator
    half_width = z * math.sqrt(4 * successes * (1 - successes / episodes) + z**2) / denominator
    return (centre - half_width if successes else 0.0), (centre + half_width if successes < episodes else 1.0)


def score_interval(scores: Sequence[float]) -> tuple[float, float]:
    """Return a confidence interval for the mean of `scores`, which lie between 0 and 1.

    It is Wilson's if every score is 0 or 1, and otherwise Gaffke's.
    """
    if set(scores) <= {0.0, 1.0}:
        return wilson_interval(int(sum(scores)), len(scores))
    return BoundedMean(scores, 0, 1).interval


class BoundedMean:
    """Gaffke's interval and test for the mean of (n,) values that can lie only from `least` to `greatest`.

    It is the Bayesian bootstrap with one more value, at the bound that speaks against the claim. That value stands for
    what is too rare to have been seen, such as a good policy's total failures, which Student's interval and the plain
    bootstrap take to be impossible. For values of 0 or 1 it is Clopper and Pearson's interval.
    """

    def __init__(self, values: ArrayLike, least: float, greatest: float) -> None:
        distinct, counts = np.unique(values, return_counts=True)
        rng = np.random.default_rng(0)
        seen_means = np.concatenate(
            [rng.dirichlet(counts, _DRAWS_AT_ONCE) @ distinct for _ in range(_DRAWS // _DRAWS_AT_ONCE)]
        )
        # The quantiles of Beta(1, n) in place of draws, so that a verdict on equal values does not rest on chance.
        unseen_shares = 1 - ((np.arange(_DRAWS) + 0.5) / _DRAWS) ** (1 / counts.sum())
        self._low_means: NDArray = seen_means + unseen_shares * (least - seen_means)
        self._high_means: NDArray = seen_means + unseen_shares * (greatest - seen_means)

    @property
    def interval(self) -> tuple[float, float]:
        tail = SIGNIFICANCE_LEVEL / 2
        low = np.quantile(self._low_means, tail, method="lower")
        return float(low), float(np.quantile(self._high_means, 1 - tail, method="higher"))

    def p_value(self, mean: float) -> float:
        """Test, on both sides, that the true mean is `mean`."""
        beyond = min((self._low_means <= mean).sum(), (self._high_means >= mean).sum())
        return min(1.0, 2 * (int(beyond) + 1) / (_DRAWS + 1))


def signed_range(interval: tuple[float, float]) -> str:
    low, high = interval
    return f"{low:+.3f} to {high:+.3f}"


def p_text(p_value: float) -> str:
    """Word it to follow "p"."""
    return f"< {_SMALLEST_SHOWN_P}" if p_value < _SMALLEST_SHOWN_P else f"= {p_value:.2g}"


def evenness(counts: Sequence[int]) -> float:
    """Measure how evenly `counts` are spread: entropy(counts) / log(len(counts)).

    It is 1 if all are equal, and 0 if at most one is above zero.
    """
    if not any(counts):
        return 0.0
    from scipy.stats import entropy  # It loads slowly.

    return float(entropy(counts, base=len(counts)))


def summarize(episodes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Compute the summary that a results file holds from its entries for single episodes.

    An episode whose simulator crashed says nothing of the policy, so it is only listed under "errors".
    """
    crashed = [episode for episode in episodes if episode["status"] == "error"]
    scored = [episode for episode in episodes if episode["status"] != "error"]
    successes = sum(episode["success"] for episode in scored)
    scores = [episode["score"] for episode in scored]
    metrics = _measurements_by_metric(scored)
    return {
        "n_episodes": len(scored),
        "n_successes": successes,
        "success_rate": successes / len(scored) if scored else None,
        "success_interval": wilson_interval(successes, len(scored)) if scored else None,
        "score": float(np.mean(scores)) if scored else None,
        "score_interval": score_interval(scores) if scored else None,
        "metrics": {name: float(np.mean(measured)) for name, measured in metrics.items()},
        "metric_ranges": {name: [min(measured), max(measured)] for name, measured in metrics.items()},
        "errors": [{"seed": episode["seed"], "cause": episode["cause"]} for episode in crashed],
        "by_label": _successes_by_label(scored),
    }


def how_played(results: Mapping[str, Any]) -> str:
    """Say what sets a score apart from that of the policy's own chunks, executed at once. Empty if nothing does."""
    ways = []
    if results.get("chunking"):
        ways.append(f"delayed by {results['delay_steps']} steps, joined by {results['chunking']}")
    if results.get("ensemble"):
        ways.append("ensembled")
    if results.get("ranking"):
        ways.append(f"ranked, the best of {results['ranking']['proposals']} chunks; {_unranked(results['unranked'])}")
    return ", ".join(ways)


def _unranked(summary: Mapping[str, Any] | None) -> str:
    if not summary or not summary["n_episodes"]:
        return "not scored unranked"
    return f"unranked, success {summary['n_successes']}/{summary['n_episodes']} and score {summary['score']:.3f}"


def _measurements_by_metric(episodes: Sequence[Mapping[str, Any]]) -> dict[str, list[float]]:
    measurements = defaultdict(list)
    for episode in episodes:
        for name, measurement in episode["metrics"].items():
            measurements[name].append(measurement)
    return measurements


def _successes_by_label(episodes: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, dict[str, Any]]]:
    """Count the successes for each value of each label, as {label: {value: counts}}."""
    outcomes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for episode in episodes:
        for label, value in episode["labels"].items():
            outcomes[label][value].append(episode["success"])

    counts = {}
    for label, by_value in outcomes.items():
        counts[label] = {value: _count_successes(by_value[value]) for value in sorted(by_value)}
    return counts


def _count_successes(outcomes: Sequence[bool]) -> dict[str, Any]:
    successes = sum(outcomes)
    return {
        "n_episodes": len(outcomes),
        "n_successes": successes,
        "success_rate": successes / len(outcomes),
        "success_interval": wilson_interval(successes, len(outcomes)),
    }
