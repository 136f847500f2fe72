"""The pictures of a diagnosis, each as the bytes of a PNG."""

import io
from collections.abc import Mapping

import numpy as np
from einops import rearrange
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pfp.core.spec import Spec
from pfp.data.kinds import kind_of
from pfp.evaluation.pictures import PLAIN_TEXT
from pfp.sim.base import Frame

_PLOTTED_COLUMNS = 4


def _panels(count: int, width: float = 3.0) -> list[Axes]:
    figure = Figure(figsize=(width * count, 2.4), layout="constrained")
    return list(figure.subplots(1, count, squeeze=False)[0])


def _png(panel: Axes) -> bytes:
    buffer = io.BytesIO()
    panel.figure.figure.savefig(buffer, format="png", dpi=80)
    return buffer.getvalue()


def bars(values: Mapping[str, float], label: str) -> bytes:
    (panel,) = _panels(1, width=6)
    panel.barh(list(values)[::-1], list(values.values())[::-1])
    panel.set(xlabel=label)
    return _png(panel)


def curve(across: NDArray, values: NDArray, across_label: str, label: str, mark: float | None = None) -> bytes:
    (panel,) = _panels(1, width=6)
    panel.plot(across, values, marker=".")
    if mark is not None:
        panel.axvline(mark, color="tab:red")
    panel.set(xlabel=across_label, ylabel=label)
    return _png(panel)


@rc_context(PLAIN_TEXT)
def images(by_title: Mapping[str, NDArray]) -> bytes:
    panels = _panels(len(by_title))
    for panel, (title, image) in zip(panels, by_title.items(), strict=True):
        _show_image(panel, image, title)
    return _png(panels[0])


def _show_image(panel: Axes, image: NDArray, title: str) -> None:
    panel.imshow(rearrange(image, "... h w c -> h (... w) c"), interpolation="nearest")
    panel.set(title=title, xticks=[], yticks=[])


@rc_context(PLAIN_TEXT)
def suspect(actions: NDArray, typical: NDArray, last_frame: NDArray | None, names: list[str] | None) -> bytes:
    """Draw the columns of an episode's (step, action) actions that vary most, over a typical episode's in grey."""
    columns = np.sort(np.argsort(-typical.std(axis=0))[:_PLOTTED_COLUMNS])
    panels = _panels(len(columns) + (last_frame is not None), width=2.2)
    for panel, column in zip(panels, columns, strict=False):
        panel.plot(typical[:, column], color="0.7")
        panel.plot(actions[:, column], color="tab:red")
        panel.set(title=names[column] if names else f"action {column}", xlabel="step")
    if last_frame is not None:
        _show_image(panels[-1], last_frame, "last frame")
    return _png(panels[0])


@rc_context(PLAIN_TEXT)
def departure(
    steps: NDArray, distances: NDArray, usual: float, moment: int, spec: Spec, frames: Mapping[str, Frame]
) -> bytes:
    """Draw a trial's distance from the demonstrations, and beside it what two `frames` show, by title."""
    over_time, *panels = _panels(1 + len(frames))
    over_time.plot(steps, distances, marker=".")
    over_time.axhline(usual, color="0.6", linestyle="--")
    over_time.axvline(steps[moment], color="tab:red")
    over_time.set(xlabel="step", ylabel="distance from the data", ylim=(0, None))

    shown = (spec.of_kind("image") or spec.sensors or spec.vectors)[0]
    kind = kind_of(shown)
    is_picture = kind.is_sensor and not kind.is_point_set
    for panel, (title, frame) in zip(panels, frames.items(), strict=True):
        values = frame[shown.key]
        if is_picture:
            _show_image(panel, values, title)
            continue
        if kind.is_point_set:
            panel.scatter(values[:, 0], values[:, 2], s=4, c=values[:, 1])
        else:
            panel.bar(np.arange(values.size), values.ravel())
        panel.set(title=title, xlabel=shown.key)
    if not is_picture:
        panels[1].sharex(panels[0])
        panels[1].sharey(panels[0])
        panels[0].autoscale()
    return _png(over_time)
