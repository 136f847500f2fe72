"""A picture of a run's `metrics.jsonl`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pfp.storage import staged
from pfp.training.metrics_file import read_rows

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


def draw_curves(metrics: Path, picture: Path) -> None:
    series: dict[str, list[tuple[int, float]]] = {name: [] for _, lines in _PANELS.values() for name in lines}
    for row in read_rows(metrics):
        for name, points in series.items():
            if row.get(name) is not None:
                points.append((row["step"], row[name]))
    panels = {title: panel for title, panel in _PANELS.items() if any(series[name] for name in panel[1])}
    if not panels:
        return
    figure = Figure(figsize=(4.5 * len(panels), 3.5), layout="constrained")
    all_axes = figure.subplots(1, len(panels), squeeze=False, sharex=True)[0]
    for axes, (title, (logarithmic, lines)) in zip(all_axes, panels.items(), strict=True):
        for name, label in lines.items():
            if series[name]:
                groups = np.array_split(np.array(series[name]), min(_MAX_POINTS, len(series[name])))
                steps, values = np.array([group.mean(axis=0) for group in groups]).T
                axes.plot(steps, values, label=label, marker="o" if len(steps) < 30 else None, markersize=4)
        axes.set(title=title, xlabel="step", **({"yscale": "log"} if logarithmic else {"ylim": (-0.03, 1.03)}))
        axes.grid(alpha=0.3)
        axes.legend()
    with staged(picture) as partial:
        figure.savefig(partial, format="png", dpi=100)
