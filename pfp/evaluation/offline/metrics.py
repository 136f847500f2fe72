"""Root-mean-square errors of predicted actions, for each part of the action in that part's unit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from einops import pack, unpack
from numpy.typing import NDArray
from scipy.stats import circmean

from pfp.core.columns import entry_label
from pfp.core.layouts import Part
from pfp.core.spec import Spec
from pfp.data.checks.wraps import wrapped
from pfp.evaluation.offline.predictions import MEAN, Predictions
from pfp.geometry.rotations import to_rotation


def named_parts(spec: Spec, names: Sequence[str] | None = None) -> dict[str, Part]:
    """Return the action's parts by label, such as `position`, or `position 1` and `position 2` for two arms.

    Without a layout nothing says which columns share a unit, so each column is a part. Given the `names` of the
    entries, so is each joint, and a part of one entry goes by its name.
    """
    if names and len(set(names)) < len(names):
        names = [f"{name} {column}" for column, name in enumerate(names)]
    if spec.action_layout is None:
        return {entry_label(names, column): Part("other", column, 1, False) for column in range(spec.action_size)}
    totals = Counter(part.name for part in spec.action_layout)
    seen: Counter[str] = Counter()
    parts = {}
    for part in spec.action_layout:
        seen[part.name] += 1
        label = part.name if totals[part.name] == 1 else f"{part.name} {seen[part.name]}"
        if names and (part.size == 1 or part.role == "other"):
            parts.update({names[column]: replace(part, start=column, size=1) for column in part.columns})
        else:
            parts[label] = part
    return parts


def mean_action(parts: Sequence[Part], actions: NDArray) -> NDArray:
    """Average (b, action) actions to (action,). A rotation becomes the recorded one nearest to the mean rotation."""
    mean = actions.mean(axis=0)
    for part in parts:
        if _is_compared_as_rotation(part):
            rotations = to_rotation(actions[:, part.span], part)
            angles_from_mean = (rotations * rotations.mean().inv()).magnitude()
            mean[part.span] = actions[angles_from_mean.argmin(), part.span]
        elif part.kind == "angle":
            mean[part.span] = circmean(actions[:, part.span], high=part.full_turn)
    return mean


def _is_compared_as_rotation(part: Part) -> bool:
    is_often_scaled = part.delta and part.kind == "axis_angle"  # Its length is then no angle.
    return part.role == "rotation" and not is_often_scaled


def squared_errors(part: Part, predicted: NDArray, recorded: NDArray) -> NDArray:
    """Return the (...) squared distances between (..., action) actions in one part. A rotation's is in radians."""
    if _is_compared_as_rotation(part):
        predicted_rows, leading_axes = pack([predicted[..., part.span]], "* column")
        recorded_rows, _ = pack([recorded[..., part.span]], "* column")
        angles = (to_rotation(predicted_rows, part) * to_rotation(recorded_rows, part).inv()).magnitude()
        return unpack(np.square(angles), leading_axes, "*")[0]
    errors = predicted[..., part.span] - recorded[..., part.span].astype(np.float64)
    if part.kind == "angle":
        errors = wrapped(errors, part.full_turn)
    return np.square(errors).sum(axis=-1)


def summarize_errors(episodes: Sequence[Predictions], parts: Mapping[str, Part], n_action_steps: int) -> dict[str, Any]:
    """Compute root-mean-square errors, as `action_errors.json` holds them for a group of episodes.

    Returns:
        The `episodes`' numbers, and by part and predictor: the `errors` over the first `n_action_steps` of a chunk,
        and `errors_by_step` of the chunk.
    """
    recorded = np.concatenate([episode.recorded for episode in episodes])
    counted = np.concatenate([episode.counted for episode in episodes])
    predicted = {}
    for predictor in episodes[0].predicted:
        predicted[predictor] = np.concatenate([episode.predicted[predictor] for episode in episodes])
    predicted[MEAN] = np.broadcast_to(mean_action(list(parts.values()), recorded[:, 0]), recorded.shape)

    counts = counted.sum(axis=0)  # (horizon,), as are the sums below.
    errors: dict[str, dict[str, float]] = {label: {} for label in parts}
    errors_by_step: dict[str, dict[str, list[float]]] = {label: {} for label in parts}
    for label, part in parts.items():
        for predictor, chunks in predicted.items():
            sums = (squared_errors(part, chunks, recorded) * counted).sum(axis=0)
            errors[label][predictor] = np.sqrt(sums[:n_action_steps].sum() / counts[:n_action_steps].sum()).tolist()
            errors_by_step[label][predictor] = np.sqrt(sums[counts > 0] / counts[counts > 0]).tolist()
    return {"episodes": [episode.episode for episode in episodes], "errors": errors, "errors_by_step": errors_by_step}
