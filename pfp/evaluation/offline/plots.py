"""Plots of predicted actions beside recorded ones, and of their errors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.layouts import Part
from pfp.evaluation.offline.metrics import named_parts
from pfp.evaluation.offline.names import MEAN, POLICY, PREDICTORS, REPEAT, SHUFFLED, PartName
from pfp.evaluation.offline.predictions import Predictions
from pfp.evaluation.small_multiples import Series, SmallMultiples
from pfp.models.policy import Policy
from pfp.processing.ranges import Range

_COLORS = {POLICY: "tab:blue", SHUFFLED: "tab:orange", REPEAT: "tab:green", MEAN: "0.6"}
_CHUNK_STYLE: dict[str, Any] = {"marker": ".", "markersize": 3, "linewidth": 1}


def draw_episode(predictions: Predictions, model: Policy, group: str, path: Path) -> None:
    """Draw the recorded actions, and over them the chunks that a Controller would have executed.

    Args:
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
    series = [Series("recorded", recorded_steps, recorded.T, {"color": "black", "linewidth": 1.2})]
    for predictor, alpha in {SHUFFLED: 0.55, POLICY: 1}.items():
        if predictor in predictions.predicted:
            chunks = _without_jumps(predictions.predicted[predictor][chunk_starts], first_action, model)[:, :executed]
            chunks = np.pad(chunks, [(0, 0), (0, 1), (0, 0)])
            curves = rearrange(chunks, "chunk horizon action -> action (chunk horizon)")
            style = {"color": _COLORS[predictor], "alpha": alpha, **_CHUNK_STYLE}
            series.append(Series(PREDICTORS[predictor], times, curves, style))

    titles = model.description["names"].get(model.spec.action_key) or _column_titles(named_parts(model.spec))
    heading = f"Episode {predictions.episode} ({group}): the first {executed} actions of each chunk"
    SmallMultiples(heading, titles, series, "step").save(path)


def draw_errors(
    summary: Mapping[str, Any], parts: Sequence[PartName], n_action_steps: int, group: str, path: Path
) -> None:
    """Draw each predictor's error against the step of the chunk, in a panel for each part of the action."""
    by_step = summary["errors_by_step"]
    series = []
    for predictor in by_step[parts[0].label]:
        errors = np.array([by_step[part.label][predictor] for part in parts])
        style = {"color": _COLORS[predictor], "marker": ".", "zorder": 3 if predictor == POLICY else 2}
        series.append(Series(PREDICTORS[predictor], np.arange(errors.shape[1]) + 1, errors, style))
    heading = f"RMS errors in {len(summary['episodes'])} episode(s) ({group}). The shaded steps are executed."
    titles = [str(part) for part in parts]
    SmallMultiples(heading, titles, series, "step of the chunk", from_zero=True, shaded=n_action_steps + 0.5).save(path)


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
