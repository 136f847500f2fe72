"""A picture of a run's `metrics.jsonl`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import LogFormatter

from pfp.core.storage import staged
from pfp.evaluation import small_multiples
from pfp.evaluation.offline.names import POLICY, POLICY_RMSE, PREDICTORS, REPEAT, REPEAT_RMSE, PartName
from pfp.evaluation.small_multiples import Series, SmallMultiples
from pfp.runs.metrics_file import Curve, read_curves


@dataclass(frozen=True)
class _Panel:
    title: str
    labels: dict[str, str]  # By metric.
    is_logarithmic: bool = True


_PANELS = (
    _Panel("Loss", {"loss/train/total": "training", "metrics/valid/loss": "validation"}),
    _Panel("Validation action error", {"metrics/valid/action_error": "normalised MSE of sampled actions"}),
    _Panel(
        "Open-loop latent error",
        {
            "metrics/open_loop/valid/from_history": "imagined",
            "metrics/open_loop/valid/last_frame_repeated": "last frame repeated",
        },
    ),
    _Panel(
        "Rollouts",
        {
            "rollout/success_rate": "success, selection seeds",
            "rollout/score": "score, selection seeds",
            "final/success_rate": "success, reported seeds",
            "final/score": "score, reported seeds",
        },
        is_logarithmic=False,
    ),
)
_MOST_MARKED_POINTS = 30
_PANEL_WIDTH = 4.5  # inches
_PANEL_HEIGHT = 3.5


class _PlainLogFormatter(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:.5g}"


def draw_curves(metrics_file: Path, picture: Path) -> None:
    names = [name for panel in _PANELS for name in panel.labels]
    series = read_curves(metrics_file, (*names, POLICY_RMSE, REPEAT_RMSE))
    panels = [panel for panel in _PANELS if any(series[name] for name in panel.labels)]
    if not panels:
        return

    by_part = _errors_by_part(series)
    top: FigureBase
    if by_part is None:
        figure = Figure(figsize=(_PANEL_WIDTH * len(panels), _PANEL_HEIGHT))
        top = figure
    else:
        figure = Figure(figsize=(small_multiples.WIDTH, _PANEL_HEIGHT + by_part.height))
        halves = figure.add_gridspec(2, 1, height_ratios=[_PANEL_HEIGHT, by_part.height])
        top = figure.add_subfigure(halves[0])
        by_part.draw(figure.add_subfigure(halves[1]))

    # Fixed margins and plain numbers, since matplotlib's own layout and powers of ten take most of its time.
    margins = {"left": 0.14 / len(panels), "right": 0.99, "bottom": 0.14, "top": 0.91, "wspace": 0.18}
    all_axes = top.subplots(1, len(panels), squeeze=False, sharex=True, gridspec_kw=margins)[0]
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw_panel(axes, panel, series)
    with staged(picture) as partial:
        figure.savefig(partial, format="png", dpi=100)


def _errors_by_part(series: dict[str, Curve]) -> SmallMultiples | None:
    """Lay out each joint's validation error, on a scale of its own, since their units may differ."""
    parts = [part for part in map(PartName.of_metric, series) if part]
    if not parts:
        return None
    lines = []
    styles = {POLICY: {"color": "tab:blue"}, REPEAT: {"color": "tab:green", "linestyle": "--"}}
    for predictor, prefix in {POLICY: POLICY_RMSE, REPEAT: REPEAT_RMSE}.items():
        curves = [series[part.metric(prefix)].points() for part in parts]
        steps = np.unique(np.concatenate([logged for logged, _ in curves]))  # An error that was not finite is missing.
        errors = np.array([np.interp(steps, *curve, left=np.nan, right=np.nan) for curve in curves])
        marker = "." if len(steps) < _MOST_MARKED_POINTS else None
        lines.append(Series(PREDICTORS[predictor], steps, errors, {**styles[predictor], "marker": marker}))
    heading = "Validation RMS error of the executed actions, in each part's own unit"
    return SmallMultiples(heading, [str(part) for part in parts], lines, "step", from_zero=True)


def _draw_panel(axes: Axes, panel: _Panel, series: dict[str, Curve]) -> None:
    for name, label in panel.labels.items():
        if series[name]:
            steps, values = series[name].points()
            marker = "o" if len(steps) < _MOST_MARKED_POINTS else None
            axes.plot(steps, values, label=label, marker=marker, markersize=4)

    axes.set(title=panel.title, xlabel="step")
    if panel.is_logarithmic:
        axes.set_yscale("log")
        axes.yaxis.set(major_formatter=_PlainLogFormatter(), minor_formatter=_PlainLogFormatter(labelOnlyBase=False))
    else:
        axes.set_ylim(-0.03, 1.03)
    axes.grid(alpha=0.3)
    axes.legend()
