"""A picture of a run's `metrics.jsonl`."""

from dataclasses import dataclass
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from pfp.core.storage import staged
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


class _PlainLogFormatter(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:.3g}"


def draw_curves(metrics_file: Path, picture: Path) -> None:
    series = read_curves(metrics_file, tuple(name for panel in _PANELS for name in panel.labels))
    panels = [panel for panel in _PANELS if any(series[name] for name in panel.labels)]
    if not panels:
        return

    # Fixed margins and plain numbers, since matplotlib's own layout and powers of ten take most of its time.
    margins = {"left": 0.14 / len(panels), "right": 0.99, "bottom": 0.14, "top": 0.91, "wspace": 0.18}
    figure = Figure(figsize=(4.5 * len(panels), 3.5))
    all_axes = figure.subplots(1, len(panels), squeeze=False, sharex=True, gridspec_kw=margins)[0]
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw_panel(axes, panel, series)
    with staged(picture) as partial:
        figure.savefig(partial, format="png", dpi=100)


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
