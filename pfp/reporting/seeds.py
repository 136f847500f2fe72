"""Runs that differ only in their seed, as a row each."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from pfp.core.errors import PfpError
from pfp.core.local_paths import without_folders
from pfp.evaluation.summary import RESULTS_FILE
from pfp.reporting.runs import Evaluation, Run, usual_metric

log = logging.getLogger(__name__)

HEADER = ("Runs", "Differs in", "Metric", "Seeds", "Episodes", "Evaluations", "Final", "Best", "Last ten")
CAPTION = (
    "Mean ± standard deviation over training seeds. Final is on the reported episodes. Best and Last ten are over the "
    "evaluations during training (all of them, if fewer than ten), on the episodes that chose best/, so Best is "
    "optimistic. Without rollouts, all three are validation errors."
)
_MOST_DIFFERENCES = 4


@dataclass
class Row:
    """`values` holds each run's final, best and last-ten value, or nothing where a run lacks it."""

    name: str
    differences: list[str]
    metric: str
    seeds: int
    episodes: int
    evaluations: int
    values: list[list[float]]
    unfinished: int = 0  # Runs of its experiment that are in no figure.
    crashed: int = 0  # Of all its runs' final episodes.
    most_evaluations: int = 0  # Of a run, where `evaluations` is the fewest.

    def moments(self) -> list[tuple[float | None, float | None]]:
        return [(fmean(own) if own else None, stdev(own) if len(own) > 1 else None) for own in self.values]

    def cells(self) -> list[str]:
        form = ".3g" if self.metric.startswith("validation") else ".3f"
        shown = [" ± ".join(format(value, form) for value in own if value is not None) or "-" for own in self.moments()]
        more = [f"{len(self.differences) - _MOST_DIFFERENCES} more"] * (len(self.differences) > _MOST_DIFFERENCES)
        names = [self.name, ", ".join(self.differences[:_MOST_DIFFERENCES] + more), self.metric]
        counts = [
            f"{self.seeds}" + (f" of {self.seeds + self.unfinished} finished" if self.unfinished else ""),
            f"{self.episodes or '-'}" + (f" ({self.crashed} crashed, left out)" if self.crashed else ""),
            f"{self.evaluations or '-'}"
            + (f" to {self.most_evaluations}" if self.most_evaluations > self.evaluations else ""),
        ]
        return [*names, *counts, *shown]


def summarize_runs(paths: Sequence[Path], metric: str | None) -> list[Row]:
    groups: dict[str, list[Run]] = {}
    unfinished: list[Run] = []
    for path in paths:
        if (run := Run.open(path)) is None:
            log.info("Leaving out %r, which is no run.", str(path))
        elif not run.record.finished:
            unfinished.append(run)
        else:
            groups.setdefault(json.dumps([run.experiment, _scored_on(run)], sort_keys=True), []).append(run)
    if not groups:
        raise PfpError("None of those is a finished run. For all the runs in a folder, write 'runs=ckpt/*'.")
    experiments = [{**runs[0].experiment, "episodes": _scored_on(runs[0])} for runs in groups.values()]
    rows = [
        _row(runs, _differences(own, experiments), metric)
        for runs, own in zip(groups.values(), experiments, strict=True)
    ]
    for run in unfinished:
        alike = [row for row, runs in zip(rows, groups.values(), strict=False) if runs[0].experiment == run.experiment]
        if not alike:
            rows.append(Row(run.path.absolute().name, [], "-", 0, 0, 0, [[], [], []]))
        for row in alike or rows[-1:]:
            row.unfinished += 1
    if metric and not any(any(row.values) for row in rows):
        raise PfpError(f"No run logged the metric {metric!r}. Try success_rate or score.")
    return rows


def _differences(own: dict[str, Any], experiments: list[dict[str, Any]]) -> list[str]:
    """The settings in which some other experiment differs, beginning with those of the most alike."""
    apart = [sorted(key for key in {*own, *other} if own.get(key) != other.get(key)) for other in experiments]
    keys = (key for keys in sorted(apart, key=len) for key in sorted(keys, key=lambda key: not key.endswith(".name")))
    return [without_folders(f"{key}={own[key]}") for key in dict.fromkeys(keys) if key in own]


def _scored_on(run: Run) -> list[int]:
    """The first seed and the number of its final episodes."""
    seeds = list(Evaluation.open(run.path).episodes) if (run.path / "rollouts/final" / RESULTS_FILE).exists() else []
    return [*seeds[:1], len(seeds)]


def _row(runs: list[Run], differences: list[str], metric: str | None) -> Row:
    config, seeds = runs[0].record.config, [run.record.config["seed"] for run in runs]
    if len(set(seeds)) < len(seeds):
        twins = [run.path.name for run, seed in zip(runs, seeds, strict=True) if seeds.count(seed) > 1]
        raise PfpError(f"The runs {twins} have the same settings and seed, so one would count twice. Leave it out.")
    is_played = any(runs[0].series(f"{kind}/score") for kind in ("final", "rollout"))
    if is_played:
        metric = metric or config["rollout"]["metric"] or usual_metric(config["task"])
        final, during, pick = f"final/{metric}", f"rollout/{metric}", max
    else:
        logged = metric if runs[0].series(f"metrics/valid/{metric}") else None
        metric = logged or ("action_error" if runs[0].series("metrics/valid/action_error") else "loss")
        final, during, pick = f"metrics/valid/{metric}", f"metrics/valid/{metric}", min
        metric = f"validation {metric}"

    def over_runs(name: str, reduce: Any) -> list[float]:
        series = [[value for _, value in run.series(name)] for run in runs]
        return list(map(reduce, series)) if all(series) else []

    names = [run.path.absolute().name for run in runs]
    counts = [len(run.series(during)) for run in runs]
    finals = over_runs(final, lambda own: own[-1])
    results = [Evaluation.open(run.path).results for run in runs if _scored_on(run)[-1]]
    crashed = sum(len(own["errors"]) for own in results)
    if crashed and is_played:  # The first release logged these with the crashes counted as failures.
        summaries = [{**own["metrics"], **own} for own in results]
        finals = [summary[metric] for summary in summaries] if all(metric in own for own in summaries) else []
    return Row(
        names[0] if len(runs) == 1 else f"{commonprefix(names)}*",  # noqa: RUF071  # They are names.
        differences,
        metric,
        len(runs),
        _scored_on(runs[0])[-1],
        min(counts),
        [
            finals,
            over_runs(during, pick),
            over_runs(during, lambda own: fmean(own[-10:])),
        ],
        crashed=crashed,
        most_evaluations=max(counts),
    )
