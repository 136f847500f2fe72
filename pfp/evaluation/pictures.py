"""Pictures of what a network receives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from einops import rearrange
from matplotlib import rc_context
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pfp.core.columns import entry_label
from pfp.core.storage import staged

PLAIN_TEXT: Any = {"text.parse_math": False}  # Column names may hold dollar signs.
_CLOUD_VIEWS = ((0, 1), (0, 2), (1, 2))  # The coordinates that run across and up: xy, xz and yz.
_TRACE_PANELS_PER_ROW = 4


@dataclass(frozen=True)
class Trace:
    """A vector over one episode: (step, column) `vectors` at the (step,) `steps`."""

    episode: int
    steps: NDArray
    vectors: NDArray


def save_figure(figure: Figure, title: str, path: Path) -> None:
    """Give the figure its title, and write it atomically as a PNG."""
    figure.suptitle(title)
    with staged(path) as partial:
        figure.savefig(partial, format="png", dpi=90)


@rc_context(PLAIN_TEXT)
def draw_frames(frames: Sequence[NDArray], labels: Sequence[str], title: str, path: Path) -> None:
    """Draw (h, w, 3) or (cam, h, w, 3) frames in a row, with a frame's cameras one above the other."""
    figure = Figure(figsize=(2.6 * len(frames), 3.2), layout="constrained")
    panels = figure.subplots(1, len(frames), squeeze=False)[0]
    for panel, frame, label in zip(panels, frames, labels, strict=True):
        panel.imshow(rearrange(frame, "... h w c -> (... h) w c"), interpolation="nearest")
        panel.set(title=label, xticks=[], yticks=[])
    save_figure(figure, title, path)


@rc_context(PLAIN_TEXT)
def draw_clouds(
    stored: Sequence[NDArray], received: Sequence[NDArray], labels: Sequence[str], title: str, path: Path
) -> None:
    """Draw three views of each cloud, in a column under its label.

    Args:
        stored: (point, 3) clouds as the dataset holds them, drawn in grey.
        received: The (point, 3 or 6) clouds that the network gets of them. Without colours, the height colours them.
    """
    figure = Figure(figsize=(3 * len(stored), 9), layout="constrained")
    panels = figure.subplots(len(_CLOUD_VIEWS), len(stored), squeeze=False, sharex="row", sharey="row")
    for column, (whole_cloud, points, label) in enumerate(zip(stored, received, labels, strict=True)):
        has_colors = points.shape[1] == 6
        colors = points[:, 3:].clip(0, 1) if has_colors else points[:, 2]
        for panel, (across, up) in zip(panels[:, column], _CLOUD_VIEWS, strict=True):
            panel.scatter(whole_cloud[:, across], whole_cloud[:, up], s=2, c="0.85")
            panel.scatter(points[:, across], points[:, up], s=7, c=colors)
            panel.set(xlabel="xyz"[across], ylabel="xyz"[up], aspect="equal")
        panels[0, column].set_title(label)
    save_figure(figure, title, path)


@rc_context(PLAIN_TEXT)
def draw_traces(traces: Sequence[Trace], title: str, path: Path, names: Sequence[str] | None = None) -> None:
    """Draw a panel for each entry of a vector, under its name, with a line for each episode."""
    num_columns = traces[0].vectors.shape[1]
    across = min(num_columns, _TRACE_PANELS_PER_ROW)
    down = math.ceil(num_columns / across)
    figure = Figure(figsize=(max(7, 3.2 * across), 2 * down + 0.8), layout="constrained")
    for column in range(num_columns):
        panel = figure.add_subplot(down, across, column + 1, title=entry_label(names, column), xlabel="step")
        for trace in traces:
            panel.plot(trace.steps, trace.vectors[:, column], linewidth=1, label=f"episode {trace.episode}")
    figure.axes[0].legend(fontsize="small")
    save_figure(figure, title, path)
