"""Statistics over evaluated episodes. All confidence intervals are 95%."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy  # It loads `stats` on first use, which takes a second.

_RESAMPLES_AT_ONCE = 500  # Bounds the bootstrap's memory.


def wilson_interval(successes: int, episodes: int) -> tuple[float, float]:
    """Return Wilson's confidence interval for a success rate, as (low, high)."""
    low, high = scipy.stats.binomtest(successes, episodes).proportion_ci(method="wilson")
    return float(low), float(high)


def score_interval(scores: Sequence[float]) -> tuple[float, float]:
    """Return a confidence interval for the mean of `scores`, which lie between 0 and 1.

    It is Wilson's if every score is 0 or 1, and otherwise a percentile bootstrap with a fixed seed.
    """
    if set(scores) <= {0.0, 1.0}:
        return wilson_interval(int(sum(scores)), len(scores))
    if len(scores) < 2:
        return 0.0, 1.0
    rng = np.random.default_rng(0)
    bootstrap = scipy.stats.bootstrap([scores], np.mean, method="percentile", batch=_RESAMPLES_AT_ONCE, rng=rng)
    low, high = bootstrap.confidence_interval
    return float(low), float(high)


def evenness(counts: Sequence[int]) -> float:
    """Measure how evenly `counts` are spread: entropy(counts) / log(len(counts)).

    It is 1 if all are equal, and 0 if at most one is above zero.
    """
    if not any(counts):
        return 0.0
    return float(scipy.stats.entropy(counts, base=len(counts)))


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
