"""A picture of a run's `metrics.jsonl`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from pfp.core.storage import staged
from pfp.runs.metrics_file import read_rows

# title: (whether the axis is logarithmic, {metric: label})
_PANELS = {
    "Loss": (True, {"loss/train/total": "training", "metrics/valid/loss": "validation"}),
    "Validation action error": (True, {"metrics/valid/action_error": "normalised MSE of sampled actions"}),
    "Open-loop latent error": (
        True,
        {
            "metrics/open_loop/valid/from_history": "imagined",
            "metrics/open_loop/valid/last_frame_repeated": "last frame repeated",
        },
    ),
    "Rollouts": (
        False,
        {
            "rollout/success_rate": "success, selection seeds",
            "rollout/score": "score, selection seeds",
            "final/success_rate": "success, reported seeds",
            "final/score": "score, reported seeds",
        },
    ),
}
_MAX_POINTS = 300


class _PlainLog(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:.3g}"


def draw_curves(metrics: Path, picture: Path) -> None:
    series: dict[str, list[tuple[int, float]]] = {name: [] for _, lines in _PANELS.values() for name in lines}
    for row in read_rows(metrics):
        for name, points in series.items():
            if row.get(name) is not None:
                points.append((row["step"], row[name]))
    panels = {title: panel for title, panel in _PANELS.items() if any(series[name] for name in panel[1])}
    if not panels:
        return
    # Fixed margins and plain numbers, since matplotlib's own layout and powers of ten take most of its time.
    margins = {"left": 0.14 / len(panels), "right": 0.99, "bottom": 0.14, "top": 0.91, "wspace": 0.18}
    figure = Figure(figsize=(4.5 * len(panels), 3.5))
    all_axes = figure.subplots(1, len(panels), squeeze=False, sharex=True, gridspec_kw=margins)[0]
    for axes, (title, (logarithmic, lines)) in zip(all_axes, panels.items(), strict=True):
        for name, label in lines.items():
            if series[name]:
                groups = np.array_split(np.array(series[name]), min(_MAX_POINTS, len(series[name])))
                steps, values = np.array([group.mean(axis=0) for group in groups]).T
                axes.plot(steps, values, label=label, marker="o" if len(steps) < 30 else None, markersize=4)
        axes.set(title=title, xlabel="step", **({"yscale": "log"} if logarithmic else {"ylim": (-0.03, 1.03)}))
        if logarithmic:
            axes.yaxis.set(major_formatter=_PlainLog(), minor_formatter=_PlainLog(labelOnlyBase=False))
        axes.grid(alpha=0.3)
        axes.legend()
    with staged(picture) as partial:
        figure.savefig(partial, format="png", dpi=100)
