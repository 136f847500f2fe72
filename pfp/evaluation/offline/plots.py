"""Plots of predicted actions beside recorded ones, and of their errors."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from einops import rearrange
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pfp.core.layouts import Part
from pfp.evaluation.offline.metrics import named_parts
from pfp.evaluation.offline.predictions import MEAN, POLICY, REPEAT, SHUFFLED, Predictions
from pfp.evaluation.pictures import PLAIN_TEXT, save_figure
from pfp.models.policy import Policy
from pfp.processing.ranges import Range

_COLORS = {POLICY: "tab:blue", SHUFFLED: "tab:orange", REPEAT: "tab:green", MEAN: "0.6"}
_CHUNK_STYLE: dict[str, Any] = {"marker": ".", "markersize": 3, "linewidth": 1}
_PANELS_PER_ROW = 3


@rc_context(PLAIN_TEXT)
def draw_episode(predictions: Predictions, model: Policy, legend: Mapping[str, str], group: str, path: Path) -> None:
    """Draw the recorded actions, and over them the chunks that a Controller would have executed.

    Args:
        legend: What each predictor is called.
        group: What the episode's group is called.
    """
    executed = model.n_action_steps
    offsets = np.array(predictions.offsets[:executed])
    num_steps = len(predictions.recorded)
    first_action = predictions.recorded[0, 0]

    recorded_steps = np.arange(offsets[0], num_steps)
    recorded = _without_jumps(predictions.recorded, first_action, model)[: len(recorded_steps), 0]

    # Each chunk gets one more step, at the time NaN, which parts its line from the next chunk's.
    chunk_starts = np.arange(0, num_steps, executed * model.spec.stride)
    times = rearrange(chunk_starts[:, None] + np.append(offsets, np.nan), "chunk horizon -> (chunk horizon)")
    times[times >= num_steps] = np.nan
    curves = {}
    for predictor in (SHUFFLED, POLICY):
        if predictor in predictions.predicted:
            chunks = _without_jumps(predictions.predicted[predictor], first_action, model)[chunk_starts, :executed]
            chunks = np.pad(chunks, [(0, 0), (0, 1), (0, 0)])
            curves[predictor] = rearrange(chunks, "chunk horizon action -> (chunk horizon) action")

    figure, panels = _panel_grid(model.spec.action_size, panel_width=5)
    titles = model.description["names"].get(model.spec.action_key) or _column_titles(named_parts(model.spec))
    for column, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        panel.plot(recorded_steps, recorded[:, column], color="black", linewidth=1.2, label="recorded")
        for predictor, curve in curves.items():
            alpha = 1 if predictor == POLICY else 0.55
            panel.plot(
                times, curve[:, column], color=_COLORS[predictor], label=legend[predictor], alpha=alpha, **_CHUNK_STYLE
            )
        panel.set(title=title, xlabel="step")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    save_figure(figure, f"Episode {predictions.episode} ({group}): the first {executed} actions of each chunk", path)


@rc_context(PLAIN_TEXT)
def draw_errors(
    summary: Mapping[str, Any], n_action_steps: int, legend: Mapping[str, str], group: str, path: Path
) -> None:
    """Draw each predictor's error against the step of the chunk, in a panel for each part of the action."""
    figure, panels = _panel_grid(len(summary["errors"]), panel_width=4)
    for panel, (label, curves) in zip(panels, summary["errors_by_step"].items(), strict=True):
        for predictor, errors in curves.items():
            steps = np.arange(len(errors)) + 1
            panel.plot(steps, errors, marker=".", color=_COLORS[predictor], label=legend[predictor])
        panel.axvspan(0.5, n_action_steps + 0.5, color="0.93", zorder=0, label="executed")
        panel.set(title=label, xlabel="step of the chunk", ylabel="RMS error", ylim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    save_figure(figure, f"Errors in {len(summary['episodes'])} episode(s) ({group})", path)


def _column_titles(parts: Mapping[str, Part]) -> list[str]:
    titles = []
    for label, part in parts.items():
        is_spatial_vector = part.kind in ("position", "axis_angle") and part.size <= 3
        if part.size == 1:
            titles.append(label)
        elif is_spatial_vector or part.kind in ("euler", "quaternion"):
            axis_names = part.order or "xyz"
            titles += [f"{label} {axis}" for axis in axis_names[: part.size]]
        else:
            titles += [f"{label} {column}" for column in range(part.size)]
    return titles


def _without_jumps(actions: NDArray, reference: NDArray, model: Policy) -> NDArray:
    """Write each rotation in (..., action) actions the way that is nearest to the (action,) `reference`."""
    action_form = model.preprocessor.action_form
    near_reference = Range(len(reference))
    near_reference.widen(torch.tensor(reference))
    return action_form.decode(action_form.encode(torch.tensor(actions)), near_reference).numpy()


def _panel_grid(count: int, panel_width: float) -> tuple[Figure, list[Axes]]:
    across = min(count, _PANELS_PER_ROW)
    down = math.ceil(count / across)
    figure = Figure(figsize=(max(8, panel_width * across), 2.4 * down + 1), layout="constrained")
    return figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]
