"""A comparison or a trial as one HTML file that needs no other."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pfp.reporting.comparison import Comparison, Sides
from pfp.reporting.error_scales import scales_of, unequal_conditions
from pfp.reporting.runs import Run
from pfp.reporting.videos import videos_of
from pfp.runs.trials.result import PAIR_HEADER, POLICY_HEADER, TrialResult

_ERROR_CURVES = {"loss/train/total": "Training loss", "metrics/valid/action_error": "Validation action error"}
_COLORS = {"A": "#1f6fb2", "B": "#d2691e"}
_MAX_MARKED_POINTS = 29


def render_page(comparison: Comparison, videos: int) -> str:
    """Return the page's HTML, with videos of the `videos` episodes on which the sides differ most."""
    seeds = comparison.most_different_seeds(videos)
    clips = {label: videos_of(side[0], seeds) for label, side in comparison.sides.items()}
    rollout_title = f"{comparison.metric.replace('_', ' ').capitalize()}, selection seeds"
    curves = _training_curves(comparison, {**_ERROR_CURVES, f"rollout/{comparison.metric}": rollout_title})
    return _render("compare.html", comparison=comparison, curves=curves, seeds=seeds, clips=clips)


def render_recorded_page(comparison: Sides) -> str:
    """Return the page of a comparison on recorded data, which has no videos."""
    return _render("compare.html", comparison=comparison, curves=_training_curves(comparison, _ERROR_CURVES), seeds=[])


def render_trial_page(result: TrialResult) -> str:
    """It leaves out a start that is under way, whose order would tell who plays next."""
    episodes = [
        (episode.start + 1, episode.policy, episode.outcome, episode.stopped_by or "")
        for episode in result.record.episodes
        if episode.start < result.starts
    ]
    return _render("trial.html", result=result, policy_header=POLICY_HEADER, pair_header=PAIR_HEADER, episodes=episodes)


def _render(template: str, **values: Any) -> str:
    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader("pfp.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return jinja.get_template(template).render(colors=_COLORS, **values)


def _training_curves(comparison: Sides, wanted: Mapping[str, str]) -> bytes | None:
    """Draw a PNG with a titled panel for each `wanted` metric that some run logged. None if there is none."""
    labelled_runs: list[tuple[str, Run]] = []
    for label, side in comparison.sides.items():
        labelled_runs += [(label, evaluation.run) for evaluation in side if evaluation.run]

    titles = {}
    for metric, title in wanted.items():
        if runs := [run for _, run in labelled_runs if run.curves[metric]]:
            unequal = unequal_conditions(scales_of(runs, [metric] * len(runs))) if metric in _ERROR_CURVES else []
            titles[metric] = f"{title}\n(not comparable: other {unequal[0]})" if unequal else title
    if not titles:
        return None

    figure = Figure(figsize=(4.2 * len(titles), 3.2), layout="constrained")
    panels = figure.subplots(1, len(titles), squeeze=False)[0]
    for panel, (metric, title) in zip(panels, titles.items(), strict=True):
        _draw_metric(panel, metric, title, labelled_runs)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()


def _draw_metric(panel: Axes, metric: str, title: str, labelled_runs: list[tuple[str, Run]]) -> None:
    line_of_side = {}
    for label, run in labelled_runs:
        if not run.curves[metric]:
            continue
        steps, means = run.curves[metric].points()
        marker = "o" if len(steps) <= _MAX_MARKED_POINTS else ""
        (line,) = panel.plot(steps, means, color=_COLORS[label], marker=marker, markersize=4)
        line_of_side[label] = line
    panel.set(title=title, xlabel="step", yscale="log" if metric in _ERROR_CURVES else "linear")
    panel.grid(alpha=0.3)
    panel.legend(line_of_side.values(), line_of_side.keys())
