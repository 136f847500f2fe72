"""A report's rows: one for each group of runs that differ only in their training seed."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from os.path import commonprefix
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from pfp.core.errors import PfpError, printable, suggest
from pfp.core.local_paths import without_folders
from pfp.core.scores import how_played
from pfp.evaluation.offline.names import POLICY_RMSE, REPEAT_RMSE, PartName
from pfp.evaluation.summary import RESULTS_FILE, read_results
from pfp.reporting.error_scales import scales_of, unequal_conditions
from pfp.reporting.runs import FINAL_RESULTS, Evaluation, Run, usual_metric
from pfp.runs.improvement import is_improvement
from pfp.runs.metrics_file import Curve

log = logging.getLogger(__name__)

HEADER = ("Runs", "Differs in", "Metric", "Seeds", "Episodes", "Evaluations", "Final", "Best", "Last ten")
CAPTION = (
    "Mean ± standard deviation over training seeds. Final is on the reported episodes. Best and Last ten are over the "
    "evaluations during training (all of them, if fewer than ten), on the episodes that chose best/, so Best is "
    "optimistic. Without rollouts, all three are validation errors."
)
TASK_HEADER = ("Run", "Task", "Successes", "Rate", "95% interval")
_MAX_SHOWN_DIFFERENCES = 4


@dataclass(frozen=True)
class OverSeeds:
    """One figure of each run in a group. It is empty if some run lacks the figure."""

    per_run: Sequence[float] = ()

    @property
    def mean(self) -> float | None:
        return fmean(self.per_run) if self.per_run else None

    @property
    def std(self) -> float | None:
        return stdev(self.per_run) if len(self.per_run) > 1 else None

    def text(self, number_format: str) -> str:
        numbers = [format(number, number_format) for number in (self.mean, self.std) if number is not None]
        return " ± ".join(numbers) or "-"


@dataclass
class Row:
    """One experiment's line in a report.

    Attributes:
        differences: The settings that set it apart from the other rows, as `key=value`.
        played: How the episodes were played, unless that was plainly.
        horizon: How many actions of each chunk a validation error is over.
        baseline: The error of repeating the last action, beside one in a part's own unit.
        scale: If the report's validation errors do not all compare, a number that those which do share.
        unequal: In what the report's scales differ.
        seeds: How many finished runs the figures are over.
        episodes: Of a run's final evaluation.
        evaluations: The fewest that a run had during training, and `most_evaluations` the most.
        unfinished: Runs of the experiment that are in no figure.
        crashed: Final episodes, of all the runs, in which the simulator failed.
        by_task: The texts under `TASK_HEADER`, for each run whose final episodes were of several tasks.
    """

    name: str
    differences: list[str] = field(default_factory=list)
    metric: str = "-"
    played: str = ""
    horizon: int | None = None
    baseline: float | None = None
    scale: int | None = None
    unequal: Sequence[str] = ()
    seeds: int = 0
    episodes: int = 0
    evaluations: int = 0
    most_evaluations: int = 0
    final: OverSeeds = field(default_factory=OverSeeds)
    best: OverSeeds = field(default_factory=OverSeeds)
    last_ten: OverSeeds = field(default_factory=OverSeeds)
    unfinished: int = 0
    crashed: int = 0
    by_task: list[list[str]] = field(default_factory=list)

    @property
    def figures(self) -> tuple[OverSeeds, OverSeeds, OverSeeds]:
        return self.final, self.best, self.last_ten

    def cells(self) -> list[str]:
        """Return the texts under `HEADER`."""
        differences = self.differences[:_MAX_SHOWN_DIFFERENCES]
        if len(self.differences) > _MAX_SHOWN_DIFFERENCES:
            differences.append(f"{len(self.differences) - _MAX_SHOWN_DIFFERENCES} more")
        seeds = str(self.seeds)
        if self.unfinished:
            seeds += f" of {self.seeds + self.unfinished} finished"
        episodes = str(self.episodes or "-")
        if self.crashed:
            episodes += f" ({self.crashed} crashed, left out)"
        evaluations = str(self.evaluations or "-")
        if self.most_evaluations > self.evaluations:
            evaluations += f" to {self.most_evaluations}"
        number_format = ".3g" if self.metric.startswith("validation") else ".3f"
        figures = [figure.text(number_format) for figure in self.figures]
        return [self.name, ", ".join(differences), self._metric_text(), seeds, episodes, evaluations, *figures]

    def _metric_text(self) -> str:
        text = f"{self.metric} ({self.played})" if self.played else self.metric
        if self.horizon:
            text += f", horizon {self.horizon}"
        if self.baseline is not None:
            text += f", repeating {self.baseline:.3g}"
        return f"{text} [scale {self.scale}]" if self.scale else text


def scale_warning(rows: Sequence[Row]) -> str:
    """Explain the rows' marks, if they have any."""
    unequal = next((row.unequal for row in rows if row.unequal), None)
    return f"Errors on different scales cannot be compared. These differ in: {', '.join(unequal)}." if unequal else ""


@dataclass(frozen=True)
class _Metric:
    """A row's metric: its `title`, the names under which runs log it, and how the best value is picked."""

    title: str
    logged_at_end: str
    logged_in_training: str
    pick_best: Callable[[Curve], float]
    is_from_rollouts: bool
    logged_baseline: str | None = None


def summarize_runs(paths: Sequence[Path], metric: str | None) -> list[Row]:
    """Group the runs in `paths` by experiment, and return a row for each group.

    Args:
        metric: What to report. None is each run's usual one.
    """
    runs_by_experiment: dict[str, list[Run]] = {}
    unfinished: list[Run] = []
    for path in paths:
        run = Run.open(path)
        if run is None and is_improvement(path):
            log.info("Leaving out %r, in which `pfp train` ended no round. `pfp compare` takes a residual.", str(path))
        elif run is None:
            log.info("Leaving out %r, which is no run.", str(path))
        elif not run.record.finished:
            unfinished.append(run)
        else:
            identity = json.dumps([run.experiment, _final_episodes(run)], sort_keys=True)
            runs_by_experiment.setdefault(identity, []).append(run)
    groups = list(runs_by_experiment.values())
    if not groups:
        raise PfpError("None of those is a finished run. For all the runs in a folder, write 'runs=ckpt/*'.")

    experiments = [{**runs[0].experiment_as_built, "episodes": _final_episodes(runs[0])} for runs in groups]
    metrics = [_choose_metric(runs[0], metric) for runs in groups]
    if metric and not any(_has_logged(runs[0], metric) for runs in groups):
        known = (
            {"success_rate", "score"} if any(each.is_from_rollouts for each in metrics) else {"action_error", "loss"}
        )
        known |= {printable(label) for runs in groups for label in _parts_logged_by(runs[0])}
        raise PfpError(f"No run logged the metric {metric!r}. {suggest(metric, sorted(known))}")
    rows = []
    for runs, experiment, chosen in zip(groups, experiments, metrics, strict=True):
        rows.append(_row_of(runs, _distinguishing_settings(experiment, experiments), chosen))
    _mark_scales(rows, [runs[0] for runs in groups], metrics)

    rows_without_figures = []
    for run in unfinished:
        rows_alike = [row for row, runs in zip(rows, groups, strict=True) if runs[0].experiment == run.experiment]
        for row in rows_alike:
            row.unfinished += 1
        if not rows_alike:
            rows_without_figures.append(Row(run.name, unfinished=1))
    return rows + rows_without_figures


def _has_logged(run: Run, metric: str) -> bool:
    is_curve = any(run.curves[f"{section}/{metric}"] for section in ("final", "rollout", "metrics/valid"))
    return is_curve or metric in _parts_logged_by(run)


def _parts_logged_by(run: Run) -> dict[str, PartName]:
    """By label, the parts of the action whose errors it has logged in their own units."""
    return {part.label: part for name, curve in run.curves.items() if curve and (part := PartName.of_metric(name))}


def _mark_scales(rows: Sequence[Row], runs: Sequence[Run], metrics: Sequence[_Metric]) -> None:
    """Give each row of validation errors its horizon and, unless they all compare, the number of its scale."""
    places = [place for place, metric in enumerate(metrics) if not metric.is_from_rollouts and rows[place].evaluations]
    scales = scales_of([runs[place] for place in places], [metrics[place].logged_at_end for place in places])
    distinct = [scale for index, scale in enumerate(scales) if scale not in scales[:index]]
    for place, scale in zip(places, scales, strict=True):
        rows[place].horizon = scale.horizon
        if len(distinct) > 1:
            rows[place].scale = distinct.index(scale) + 1
            rows[place].unequal = unequal_conditions(scales)


def _distinguishing_settings(experiment: dict[str, Any], experiments: list[dict[str, Any]]) -> list[str]:
    """List the settings in which some other experiment differs, beginning with those of the most alike."""
    differing_keys = [_differing_keys(experiment, other) for other in experiments]
    settings = {}
    for keys in sorted(differing_keys, key=len):
        for key in keys:
            if key in experiment:
                settings[key] = without_folders(f"{key}={experiment[key]}")
    return list(settings.values())


def _differing_keys(experiment: dict[str, Any], other: dict[str, Any]) -> list[str]:
    """List the keys with different values. The names of components say most, so they come first."""
    keys = [key for key in {*experiment, *other} if experiment.get(key) != other.get(key)]
    return sorted(keys, key=lambda key: (not key.endswith(".name"), key))


def _final_evaluation(run: Run) -> Evaluation | None:
    return Evaluation.open(run.path) if (run.path / FINAL_RESULTS).exists() else None


def _final_episodes(run: Run) -> list[int]:
    """Return the first seed and the number of a run's final episodes, or [0] if it had none."""
    evaluation = _final_evaluation(run)
    return [min(evaluation.episodes), len(evaluation.episodes)] if evaluation else [0]


def _row_of(runs: list[Run], differences: list[str], metric: _Metric) -> Row:
    _require_distinct_seeds(runs)
    final_results = [evaluation.results for evaluation in map(_final_evaluation, runs) if evaluation]
    crashed = sum(len(results["errors"]) for results in final_results)
    if metric.is_from_rollouts and len(final_results) == len(runs):
        final = _from_results(final_results, metric.title)
    else:
        final = _from_logs(runs, metric.logged_at_end, lambda curve: curve.last_ten[-1])

    evaluation_counts = [len(run.curves[metric.logged_in_training]) for run in runs]
    return Row(
        name=_name_of([run.name for run in runs]),
        differences=differences,
        metric=metric.title,
        played=_how_played(runs[0]) if metric.is_from_rollouts else "",
        baseline=runs[0].curves[metric.logged_baseline].last_ten[-1] if metric.logged_baseline else None,
        seeds=len(runs),
        episodes=_final_episodes(runs[0])[-1],
        evaluations=min(evaluation_counts),
        most_evaluations=max(evaluation_counts),
        final=final,
        best=_from_logs(runs, metric.logged_in_training, metric.pick_best),
        last_ten=_from_logs(runs, metric.logged_in_training, lambda curve: fmean(curve.last_ten)),
        crashed=crashed,
        by_task=[cells for run in runs for cells in _task_cells(run)],
    )


def _name_of(names: list[str]) -> str:
    prefix = commonprefix(names)  # noqa: RUF071  # They are names, not paths.
    return f"{prefix}*" if prefix and len(names) > 1 else ", ".join(names)


def _how_played(run: Run) -> str:
    """All of a run's own evaluations are played alike, so any of them tells."""
    file = next(run.path.glob(f"rollouts/*/{RESULTS_FILE}"), None)
    return how_played(read_results(file)) if file else ""


def _task_cells(run: Run) -> list[list[str]]:
    evaluation = _final_evaluation(run)
    groups = evaluation.results["by_label"].get("task", {}) if evaluation else {}
    if evaluation is None or len(groups) < 2:
        return []
    lines = []
    for task, group in [*groups.items(), ("all", evaluation.results)]:
        counts = f"{group['n_successes']} of {group['n_episodes']}"
        interval = "{:.0%} to {:.0%}".format(*group["success_interval"])
        lines.append([replace(evaluation, name=run.name).label, task, counts, f"{group['success_rate']:.0%}", interval])
    return lines


def task_lines(rows: Sequence[Row]) -> list[list[str]]:
    return [cells for row in rows for cells in row.by_task]


def _require_distinct_seeds(runs: list[Run]) -> None:
    seeds = [run.seed for run in runs]
    twins = [run.path.name for run in runs if seeds.count(run.seed) > 1]
    if twins:
        raise PfpError(f"The runs {twins} have the same settings and seed, so one would count twice. Leave it out.")


def _choose_metric(run: Run, wanted: str | None) -> _Metric:
    """Choose a metric of the rollouts, or a validation error if the run had no rollouts."""
    if run.curves["final/score"] or run.curves["rollout/score"]:
        config = run.record.config
        name = wanted or config["rollout"]["metric"] or usual_metric(config["task"])
        return _Metric(
            name, f"final/{name}", f"rollout/{name}", pick_best=attrgetter("greatest"), is_from_rollouts=True
        )
    if part := _parts_logged_by(run).get(wanted or ""):
        logged = part.metric(POLICY_RMSE)
        baseline = part.metric(REPEAT_RMSE)
        return _Metric(f"validation RMSE of {part}", logged, logged, attrgetter("least"), False, baseline)
    if wanted and run.curves[f"metrics/valid/{wanted}"]:
        name = wanted
    elif run.curves["metrics/valid/action_error"]:
        name = "action_error"
    else:
        name = "loss"
    logged = f"metrics/valid/{name}"
    return _Metric(f"validation {name}", logged, logged, pick_best=attrgetter("least"), is_from_rollouts=False)


def _from_logs(runs: list[Run], metric: str, summarize_curve: Callable[[Curve], float]) -> OverSeeds:
    curves = [run.curves[metric] for run in runs]
    return OverSeeds([summarize_curve(curve) for curve in curves] if all(curves) else ())


def _from_results(final_results: list[dict[str, Any]], metric: str) -> OverSeeds:
    summaries = [{**results["metrics"], **results} for results in final_results]
    if not all(metric in summary for summary in summaries):
        return OverSeeds()
    return OverSeeds([summary[metric] for summary in summaries])
