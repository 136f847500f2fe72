"""Runs that differ only in their seed, as a row each."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from pfp.errors import PfpError
from pfp.reporting.runs import Evaluation, Run, usual_metric

log = logging.getLogger(__name__)

HEADER = ("Runs", "Differs in", "Metric", "Seeds", "Episodes", "Final", "Best", "Last ten")
CAPTION = (
    "Mean ± standard deviation over training seeds. Final is on the reported episodes. Best and Last ten are the best "
    "and the mean of the last ten evaluations during training, on the episodes that chose best/, so Best is optimistic."
)
_MOST_DIFFERENCES = 4


@dataclass
class Row:
    """`values` holds each run's final, best and last-ten value, or nothing where a run lacks it."""

    name: str
    differences: str
    metric: str
    seeds: int
    episodes: int | None
    values: list[list[float]]

    def moments(self) -> list[tuple[float | None, float | None]]:
        return [(fmean(own) if own else None, stdev(own) if len(own) > 1 else None) for own in self.values]

    def cells(self) -> list[str]:
        shown = [
            "-" if mean is None else f"{mean:.3f}" + ("" if spread is None else f" ± {spread:.3f}")
            for mean, spread in self.moments()
        ]
        return [self.name, self.differences, self.metric, str(self.seeds), str(self.episodes or "-"), *shown]


def summarize_runs(paths: Sequence[Path], metric: str | None) -> list[Row]:
    groups: dict[str, list[Run]] = {}
    for path in paths:
        if (run := Run.open(path)) is None or not run.record.finished:
            log.warning("Leaving out %r, which is %s.", str(path), "not finished" if run else "no run")
        else:
            groups.setdefault(json.dumps([run.experiment, _scored_on(run)], sort_keys=True), []).append(run)
    if not groups:
        raise PfpError("None of those is a finished run.")
    experiments = [{**runs[0].experiment, "episodes": _scored_on(runs[0])} for runs in groups.values()]
    keys = sorted(
        {key for own in experiments for key in own if any(other.get(key) != own[key] for other in experiments)}
    )
    keys.sort(key=lambda key: not key.endswith(".name"))
    rows = [
        _row(runs, {key: own.get(key) for key in keys}, metric)
        for runs, own in zip(groups.values(), experiments, strict=True)
    ]
    if metric and not any(any(row.values) for row in rows):
        raise PfpError(f"No run logged the metric {metric!r}. Try success_rate or score.")
    return rows


def _scored_on(run: Run) -> list[int]:
    """The first seed and the number of its final episodes."""
    seeds = list(Evaluation.open(run.path).episodes) if (run.path / "rollouts" / "final").exists() else []
    return [*seeds[:1], len(seeds)]


def _row(runs: list[Run], differences: dict[str, Any], metric: str | None) -> Row:
    config, seeds = runs[0].record.config, [run.record.config["seed"] for run in runs]
    if len(set(seeds)) < len(seeds):
        twins = [run.path.name for run, seed in zip(runs, seeds, strict=True) if seeds.count(seed) > 1]
        raise PfpError(f"The runs {twins} have the same settings and seed, so one would count twice. Leave it out.")
    is_played = any(runs[0].series(f"{kind}/score") for kind in ("final", "rollout"))
    if is_played:
        metric = metric or config["rollout"]["metric"] or usual_metric(config["task"])
        final, during, pick = f"final/{metric}", f"rollout/{metric}", max
    else:
        metric = metric or ("action_error" if runs[0].series("metrics/valid/action_error") else "loss")
        final, during, pick = f"metrics/valid/{metric}", f"metrics/valid/{metric}", min  # type: ignore[assignment]
        metric = f"validation {metric}"

    def over_runs(name: str, reduce: Any) -> list[float]:
        series = [[value for _, value in run.series(name)] for run in runs]
        return list(map(reduce, series)) if all(series) else []

    names = [run.path.absolute().name for run in runs]
    shown = [f"{key}={value}" for key, value in differences.items() if value is not None]
    more = [f"{len(shown) - _MOST_DIFFERENCES} more"] * (len(shown) > _MOST_DIFFERENCES)
    return Row(
        names[0] if len(runs) == 1 else f"{commonprefix(names)}*",  # noqa: RUF071  # They are names.
        ", ".join(shown[:_MOST_DIFFERENCES] + more),
        metric,
        len(runs),
        _scored_on(runs[0])[-1],
        [
            over_runs(final, lambda own: own[-1]),
            over_runs(during, pick),
            over_runs(during, lambda own: fmean(own[-10:])),
        ],
    )
