"""Root-mean-square errors of predicted actions, for each part of the action in that part's unit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from einops import pack, unpack
from numpy.typing import NDArray
from scipy.stats import circmean

from pfp.core.columns import DataDescription, entry_label
from pfp.core.layouts import Part
from pfp.core.spec import Spec
from pfp.data.checks.wraps import wrapped
from pfp.evaluation.offline.names import MEAN, POLICY, REPEAT, PartName
from pfp.evaluation.offline.predictions import Predictions
from pfp.geometry.rotations import to_rotation
from pfp.models.policy import Policy


def named_parts(spec: Spec, names: Sequence[str] | None = None) -> dict[str, Part]:
    """Return the action's parts by label, such as `position`, or `position 1` and `position 2` for two arms.

    Only a position, a rotation or a gripper is known to have one unit, so any other column is a part by itself. Given
    the `names` of the entries, a part of one entry goes by its name.
    """
    totals = Counter(part.name for part in spec.action_parts)
    seen: Counter[str] = Counter()
    labelled = []
    for part in spec.action_parts:
        seen[part.name] += 1
        label = part.name if totals[part.name] == 1 else f"{part.name} {seen[part.name]}"
        is_known_whole = part.role != "other" or (part.size == 1 and part.kind != "other")
        if is_known_whole and not (names and part.size == 1):
            labelled.append((label, part))
        else:
            labelled += [(entry_label(names, column), replace(part, start=column, size=1)) for column in part.columns]
    if len(dict(labelled)) < len(labelled):
        return {f"{label} {part.start}": part for label, part in labelled}
    return dict(labelled)


def parts_of(model: Policy) -> dict[PartName, Part]:
    """Return the parts of a model's action, each with the unit of its error."""
    entries = DataDescription.from_json(model.description["data_description"]).action.entries
    parts = {}
    for label, part in named_parts(model.spec, model.description["names"].get(model.spec.action_key)).items():
        stated = entries[part.start].unit
        unit = "rad" if _is_compared_as_rotation(part) else part.angle_unit or (stated.value if stated else None)
        parts[PartName(label, unit)] = part
    return parts


def mean_action(parts: Sequence[Part], actions: NDArray) -> NDArray:
    """Average (b, action) actions to (action,). A rotation becomes the recorded one nearest to the mean rotation."""
    mean = actions.mean(axis=0, dtype=np.float64)  # So that a joint which never moves has no error.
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


@dataclass(frozen=True)
class SquaredErrors:
    """Squared errors, summed over some windows. Those of further windows are added with `+`.

    Attributes:
        sums: By predictor, (part, horizon).
        counts: (horizon,) how many targets each sum is over.
    """

    sums: dict[str, NDArray]
    counts: NDArray

    @classmethod
    def measure(
        cls, parts: Sequence[Part], recorded: NDArray, predicted: Mapping[str, NDArray], counted: NDArray[np.bool_]
    ) -> "SquaredErrors":
        """Compare (n, horizon, action) chunks at the `counted` (n, horizon) targets."""
        sums = {
            predictor: np.array([squared_errors(part, chunks, recorded).sum(axis=0, where=counted) for part in parts])
            for predictor, chunks in predicted.items()
        }
        return cls(sums, counted.sum(axis=0))

    def __add__(self, other: "SquaredErrors") -> "SquaredErrors":
        sums = {predictor: values + other.sums[predictor] for predictor, values in self.sums.items()}
        return SquaredErrors(sums, self.counts + other.counts)

    def rms(self, predictor: str, n_action_steps: int) -> list[float]:
        """Return each part's error over the first `n_action_steps` of a chunk."""
        sums = self.sums[predictor][:, :n_action_steps].sum(axis=1)
        return np.sqrt(sums / self.counts[:n_action_steps].sum()).tolist()

    def rms_by_step(self, predictor: str) -> list[list[float]]:
        """Return each part's error at each step of the chunk that has a target."""
        has_targets = self.counts > 0
        return np.sqrt(self.sums[predictor][:, has_targets] / self.counts[has_targets]).tolist()


def summarize_errors(episodes: Sequence[Predictions], parts: Mapping[str, Part], n_action_steps: int) -> dict[str, Any]:
    """Compute root-mean-square errors, as `action_errors.json` holds them for a group of episodes.

    Returns:
        The `episodes`' numbers, and how many executed `targets` each has. By part and predictor: the `errors` over the
        first `n_action_steps` of a chunk, `errors_by_step` of the chunk, and `errors_by_episode`.
    """
    in_order = list(parts.values())
    mean = mean_action(in_order, np.concatenate([episode.recorded[:, 0] for episode in episodes]))
    of_episodes = []
    for episode in episodes:
        predicted = {**episode.predicted, MEAN: np.broadcast_to(mean, episode.recorded.shape)}
        of_episodes.append(SquaredErrors.measure(in_order, episode.recorded, predicted, episode.counted))
    total = sum(of_episodes[1:], of_episodes[0])

    def by_part(figures: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
        return {label: {name: values[index] for name, values in figures.items()} for index, label in enumerate(parts)}

    def by_episode(predictor: str) -> list[list[float]]:
        return np.transpose([errors.rms(predictor, n_action_steps) for errors in of_episodes]).tolist()

    return {
        "episodes": [episode.episode for episode in episodes],
        "targets": [int(errors.counts[:n_action_steps].sum()) for errors in of_episodes],
        "errors": by_part({predictor: total.rms(predictor, n_action_steps) for predictor in total.sums}),
        "errors_by_step": by_part({predictor: total.rms_by_step(predictor) for predictor in total.sums}),
        "errors_by_episode": by_part({predictor: by_episode(predictor) for predictor in (POLICY, REPEAT)}),
    }
