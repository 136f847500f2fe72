"""Pictures of what a network receives."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from einops import rearrange
from matplotlib import rc_context
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pfp.core.storage import staged

PLAIN_TEXT: Any = {"text.parse_math": False}  # Column names may hold dollar signs.


def save_figure(figure: Figure, title: str, path: Path) -> None:
    figure.suptitle(title)
    with staged(path) as partial:
        figure.savefig(partial, format="png", dpi=90)


@rc_context(PLAIN_TEXT)
def draw_frames(frames: Sequence[NDArray], labels: Sequence[str], title: str, path: Path) -> None:
    """Each frame is (height, width, 3), or (views, height, width, 3)."""
    figure = Figure(figsize=(2.6 * len(frames), 3.2), layout="constrained")
    for axes, frame, label in zip(figure.subplots(1, len(frames), squeeze=False)[0], frames, labels, strict=True):
        axes.imshow(rearrange(frame, "... h w c -> (... h) w c"), interpolation="nearest")
        axes.set(title=label, xticks=[], yticks=[])
    save_figure(figure, title, path)


@rc_context(PLAIN_TEXT)
def draw_clouds(
    stored: Sequence[NDArray], received: Sequence[NDArray], labels: Sequence[str], title: str, path: Path
) -> None:
    """Three views of each (P, 3 or 6) cloud that the network receives, over the (N, 3) stored one in grey."""
    figure = Figure(figsize=(3 * len(stored), 9), layout="constrained")
    grid = figure.subplots(3, len(stored), squeeze=False, sharex="row", sharey="row")
    for column, (whole, points, label) in enumerate(zip(stored, received, labels, strict=True)):
        colors = points[:, 3:].clip(0, 1) if points.shape[1] == 6 else points[:, 2]
        for axes, (across, up) in zip(grid[:, column], [(0, 1), (0, 2), (1, 2)], strict=True):
            axes.scatter(whole[:, across], whole[:, up], s=2, c="0.85")
            axes.scatter(points[:, across], points[:, up], s=7, c=colors)
            axes.set(xlabel="xyz"[across], ylabel="xyz"[up], aspect="equal")
        grid[0, column].set_title(label)
    save_figure(figure, title, path)


@rc_context(PLAIN_TEXT)
def draw_traces(episodes: Mapping[int, tuple[NDArray, NDArray]], title: str, path: Path) -> None:
    """A panel for each column of some episodes' (N,) steps and (N, A) values."""
    size = next(iter(episodes.values()))[1].shape[1]
    across = min(size, 4)
    down = -(-size // across)
    figure = Figure(figsize=(max(7, 3.2 * across), 2 * down + 0.8), layout="constrained")
    for index in range(size):
        axes = figure.add_subplot(down, across, index + 1, title=f"column {index}", xlabel="step")
        for episode, (steps, values) in episodes.items():
            axes.plot(steps, values[:, index], linewidth=1, label=f"episode {episode}")
    figure.axes[0].legend(fontsize="small")
    save_figure(figure, title, path)
