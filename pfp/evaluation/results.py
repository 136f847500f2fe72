"""`results.json`: each episode's record, their summary, and what is needed to repeat them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pfp.bundle import model_hash, package_versions
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.statistics import score_interval, wilson_interval
from pfp.evaluation.wording import RESULTS_FILE
from pfp.storage import write_json
from pfp.tasks.base import SimulatedTask

FORMAT_VERSION = 1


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
    }


def write_results(
    folder: Path, records: Sequence[EpisodeRecord], model: Any, task: SimulatedTask, settings: RolloutSettings
) -> dict[str, Any]:
    results = {
        "format_version": FORMAT_VERSION,
        **summarize(records),
        "task": {**task.config(), "max_steps": settings.max_steps or task.max_steps},
        "num_envs": settings.num_envs or task.default_num_envs,
        "ensemble": model.description["ensemble"] if settings.ensemble is None else settings.ensemble,
        "obs_keys": list(model.spec.keys),
        "model": model.description["model"],
        "weights": model.description["weights"],
        "bundle_hash": model_hash(model),
        "data": model.description["data"],
        "versions": package_versions(task.packages),
        "episodes": [asdict(record) for record in records],
    }
    write_json(folder / RESULTS_FILE, results)
    return results
