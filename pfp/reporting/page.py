"""A comparison as one HTML file that needs no other."""

import base64
import io
from importlib.resources import files

import jinja2
import numpy as np
from matplotlib.figure import Figure

from pfp.reporting.comparison import HEADER, Comparison
from pfp.reporting.films import film

_CURVES = {"loss/train/total": "Training loss", "metrics/valid/action_error": "Validation action error"}
_COLORS = {"A": "#1f6fb2", "B": "#d2691e"}
_MAX_POINTS = 200


def render_page(comparison: Comparison, videos: int) -> str:
    seeds = comparison.flipped(videos)
    films = {label: film(side[0], seeds) for label, side in comparison.sides.items()}
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = pages.from_string(files("pfp.reporting").joinpath("compare.html").read_text(encoding="utf-8"))
    return template.render(
        comparison=comparison, header=HEADER, curves=_curves(comparison), seeds=seeds, films=films, colors=_COLORS
    )


def _curves(comparison: Comparison) -> bytes | None:
    runs = [(label, own.run) for label, side in comparison.sides.items() for own in side if own.run]
    titles = {
        **_CURVES,
        f"rollout/{comparison.metric}": f"{comparison.metric.replace('_', ' ').capitalize()}, selection seeds",
    }
    titles = {name: title for name, title in titles.items() if any(run.series(name) for _, run in runs)}
    if not titles:
        return None
    figure, picture = Figure(figsize=(4.2 * len(titles), 3.2), layout="constrained"), io.BytesIO()
    for axes, (name, title) in zip(figure.subplots(1, len(titles), squeeze=False)[0], titles.items(), strict=True):
        lines = {}
        for label, run in runs:
            if points := run.series(name):
                groups = np.array_split(np.array(points), min(_MAX_POINTS, len(points)))
                steps, values = np.array([group.mean(axis=0) for group in groups]).T
                (lines[label],) = axes.plot(
                    steps, values, color=_COLORS[label], marker="o" * (len(steps) < 30), markersize=4
                )
        axes.set(title=title, xlabel="step", yscale="log" if name in _CURVES else "linear")
        axes.grid(alpha=0.3)
        axes.legend(lines.values(), lines)
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
