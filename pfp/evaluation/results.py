"""`results.json`: each episode's record, their summary, and what is needed to repeat them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pfp.control.joining import chunking_for
from pfp.core import local_paths
from pfp.core.scores import BoundedMean, evenness, summarize
from pfp.core.spec import Spec
from pfp.core.storage import write_json
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.simulators import pool_size
from pfp.evaluation.summary import RESULTS_FILE
from pfp.models.model import Model
from pfp.runs.bundle import model_hash
from pfp.runs.description import package_versions
from pfp.runs.migrations import FORMAT_VERSION
from pfp.tasks.base import SimulatedTask


@dataclass(frozen=True)
class EpisodeRecord:
    """How one episode ended.

    Attributes:
        status: `success`, `failure`, or `error` if the simulator failed.
        score: From 0 to 1.
        metrics: The other numbers that the simulator reported.
        cause: What cut the episode short, if anything did.
        video: A file name, relative to the results file.
        labels: The groups that the episode belongs to, such as the order in which it reached its goals.
    """

    seed: int
    status: str
    success: bool
    score: float
    steps: int
    metrics: dict[str, float]
    cause: str | None
    video: str | None
    labels: dict[str, str] = field(default_factory=dict)


def mean_of_scored(results: Mapping[str, Any], metric: str) -> float:
    """Average a metric over the episodes in which the simulator did not fail.

    An episode that the policy ended with a non-finite action counts as 0, as it does for the score.
    """
    if metric in ("success_rate", "score"):
        return results[metric]
    scored = [episode for episode in results["episodes"] if episode["status"] != "error"]
    return float(np.mean([episode["metrics"].get(metric, 0.0) for episode in scored]))


def best_of_selection(evaluations: Sequence[Mapping[str, Any]], metric: str) -> dict[str, Any] | None:
    """Summarise the results on the seeds that choose `best/`, given in the order of their steps, as papers do."""
    scored = [results for results in evaluations if results["n_episodes"]]
    if not scored:
        return None
    values = [mean_of_scored(results, metric) for results in scored]
    best = max(reversed(range(len(values))), key=values.__getitem__)  # Of equals, `best/` is the latest.
    return {
        "metric": metric,
        "evaluations": len(values),
        "episodes": scored[best]["n_episodes"],
        "best": values[best],
        "best_step": scored[best]["step"],
        "mean_of_last_10": float(np.mean(values[-10:])),
    }


def _beside_ranked(unranked: Sequence[EpisodeRecord], ranked: Sequence[EpisodeRecord]) -> dict[str, Any]:
    """Summarise the unranked play of the episodes that have a ranked score, and what ranking gains in them."""
    pairs = [(alone, other) for alone, other in zip(unranked, ranked, strict=True) if other.status != "error"]
    episodes = [asdict(alone) for alone, _ in pairs]
    gains = [other.score - alone.score for alone, other in pairs if alone.status != "error"]
    return {
        **summarize(episodes),
        "score_gain": float(np.mean(gains)) if gains else None,
        "score_gain_interval": BoundedMean(gains, -1, 1).interval if gains else None,
        "episodes": episodes,
    }


def provenance(model: Model, folder: Path, source: Path | None, step: int | None) -> dict[str, Any]:
    """Say, for a file of results in `folder`, which model was measured."""
    return {
        "obs_keys": list(model.spec.keys),
        "model": local_paths.hide(model.description["model"], "model"),
        "weights": model.description["weights"],
        "bundle_hash": model_hash(model),
        "source": source and local_paths.shareable_relative_path(source, folder),
        "step": step,
        "run_id": model.description["run_id"],
        "data": model.description["data"],
    }


def write_results(
    folder: Path,
    records: Sequence[EpisodeRecord],
    model: Model,
    task: SimulatedTask,
    settings: RolloutSettings,
    step: int | None = None,
    source: Path | None = None,
    ranking: Mapping[str, Any] | None = None,
    spec: Spec | None = None,
    unranked: Sequence[EpisodeRecord] = (),
    selection: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write `results.json` into `folder`, and return what it holds.

    Args:
        step: The training step of the weights that were evaluated.
        source: The run or bundle that the model was loaded from.
        ranking: What chose among the model's chunks, if anything did.
        spec: The controller's, if it observes more than the model.
        unranked: With `ranking`, the same episodes as the policy plays them alone.
        selection: For a run's final evaluation, what `best_of_selection` gave.
    """
    episodes = [asdict(record) for record in records]
    results = {"format_version": FORMAT_VERSION, **summarize(episodes)}
    if task.orders:
        orders_taken = Counter(record.labels.get("order") for record in records)
        results["order_evenness"] = evenness([orders_taken[order] for order in task.orders])
    results |= {
        "task": {**local_paths.hide(task.config(), "task"), "max_steps": settings.max_steps or task.max_steps},
        "num_envs": pool_size(model, task, spec or model.spec, settings).num_envs,
        "ensemble": model.description["ensemble"] if settings.ensemble is None else settings.ensemble,
        "ranking": ranking,
        "unranked": _beside_ranked(unranked, records) if ranking else None,
        "delay_steps": settings.delay_steps,
        "chunking": chunking_for(model, settings.chunking) if settings.delay_steps or settings.chunking else None,
        **provenance(model, folder, source, step),
        "versions": package_versions(task.packages),
        "episodes": episodes,
    }
    if selection:
        unseen = mean_of_scored(results, selection["metric"]) if results["n_episodes"] else None
        results["selection"] = {**selection, "last_on_unseen_seeds": unseen}
    write_json(folder / RESULTS_FILE, results)
    return results
