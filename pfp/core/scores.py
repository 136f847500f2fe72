"""Statistics over episodes. Intervals are 95%."""

from collections.abc import Mapping, Sequence
from typing import Any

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


def summarize(episodes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Of the entries of a results file. One whose simulator crashed says nothing of the policy, and is only listed."""
    scored = [episode for episode in episodes if episode["status"] != "error"]
    successes = sum(episode["success"] for episode in scored)
    scores = [episode["score"] for episode in scored]
    metrics: dict[str, list[float]] = {}
    for episode in scored:
        for name, value in episode["metrics"].items():
            metrics.setdefault(name, []).append(value)
    return {
        "n_episodes": len(scored),
        "n_successes": successes,
        "success_rate": successes / len(scored) if scored else None,
        "success_interval": wilson_interval(successes, len(scored)) if scored else None,
        "score": float(np.mean(scores)) if scored else None,
        "score_interval": score_interval(scores) if scored else None,
        "metrics": {name: float(np.mean(values)) for name, values in metrics.items()},
        "metric_ranges": {name: [min(values), max(values)] for name, values in metrics.items()},
        "errors": [{"seed": item["seed"], "cause": item["cause"]} for item in episodes if item["status"] == "error"],
        "by_label": _by_label(scored),
    }


def _by_label(episodes: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, dict[str, Any]]]:
    groups: dict[str, dict[str, list[bool]]] = {}
    for episode in episodes:
        for name, value in episode["labels"].items():
            groups.setdefault(name, {}).setdefault(value, []).append(episode["success"])
    return {
        name: {
            value: {"n_episodes": len(flags), "n_successes": sum(flags), "success_rate": sum(flags) / len(flags)}
            for value, flags in sorted(values.items())
        }
        for name, values in groups.items()
    }
