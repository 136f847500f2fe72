"""`results.json`: each episode's record, their summary, and what is needed to repeat them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pfp.bundle import model_hash, package_versions
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.statistics import evenness, score_interval, wilson_interval
from pfp.evaluation.wording import RESULTS_FILE
from pfp.migrations import FORMAT_VERSION
from pfp.storage import write_json
from pfp.tasks.base import SimulatedTask


@dataclass(frozen=True)
class EpisodeRecord:
    """`status` is `success`, `failure`, or `error` with a `cause`. `video` is relative to the results file."""

    seed: int
    status: str
    success: bool
    score: float
    steps: int
    metrics: dict[str, float]
    cause: str | None
    video: str | None
    labels: dict[str, str] = field(default_factory=dict)


def summarize(records: Sequence[EpisodeRecord]) -> dict[str, Any]:
    """An episode with an error counts as a failure with score 0; `metrics` are means over the others."""
    successes, scores = sum(record.success for record in records), [record.score for record in records]
    finished = [record.metrics for record in records if record.status != "error"]
    return {
        "n_episodes": len(records),
        "n_successes": successes,
        "success_rate": successes / len(records),
        "success_interval": wilson_interval(successes, len(records)),
        "score": float(np.mean(scores)),
        "score_interval": score_interval(scores),
        "metrics": {name: float(np.mean([item[name] for item in finished])) for name in (finished or [{}])[0]},
        "metric_ranges": {
            name: [extreme(item[name] for item in finished) for extreme in (min, max)] for name in (finished or [{}])[0]
        },
        "errors": [{"seed": record.seed, "cause": record.cause} for record in records if record.status == "error"],
        "by_label": _by_label(records),
    }


def _by_label(records: Sequence[EpisodeRecord]) -> dict[str, dict[str, dict[str, Any]]]:
    groups: dict[str, dict[str, list[bool]]] = {}
    for record in records:
        for name, value in record.labels.items():
            groups.setdefault(name, {}).setdefault(value, []).append(record.success)
    return {
        name: {
            value: {"n_episodes": len(own), "n_successes": sum(own), "success_rate": sum(own) / len(own)}
            for value, own in sorted(values.items())
        }
        for name, values in groups.items()
    }


def mean_of_all(results: Mapping[str, Any], metric: str) -> float:
    """As for the score, an episode with an error counts as 0."""
    if metric in ("success_rate", "score"):
        return results[metric]
    return float(np.mean([episode["metrics"].get(metric, 0.0) for episode in results["episodes"]]))


def write_results(
    folder: Path,
    records: Sequence[EpisodeRecord],
    model: Any,
    task: SimulatedTask,
    settings: RolloutSettings,
    step: int | None = None,
    source: Path | None = None,
) -> dict[str, Any]:
    orders = [sum(record.labels.get("order") == order for record in records) for order in task.orders]
    results = {
        "format_version": FORMAT_VERSION,
        **summarize(records),
        **({"order_evenness": evenness(orders)} if orders else {}),
        "task": {**task.config(), "max_steps": settings.max_steps or task.max_steps},
        "num_envs": settings.num_envs or task.default_num_envs,
        "ensemble": model.description["ensemble"] if settings.ensemble is None else settings.ensemble,
        "obs_keys": list(model.spec.keys),
        "model": model.description["model"],
        "weights": model.description["weights"],
        "bundle_hash": model_hash(model),
        **({"source": str(source.absolute())} if source else {}),
        "step": step,
        "run_id": model.description["run_id"],
        "data": model.description["data"],
        "versions": package_versions(task.packages),
        "episodes": [asdict(record) for record in records],
    }
    write_json(folder / RESULTS_FILE, results)
    return results
