"""Scoring a policy against recorded actions, beside baselines and a control, with no simulator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.stats import circmean

from pfp.control.batched import predict_chunks
from pfp.core.layouts import Part
from pfp.core.randomness import position_keys
from pfp.data.checks.angles import wrapped
from pfp.data.sampling.windows import OBS_PREFIX, Windows
from pfp.data.table import Table
from pfp.geometry.rotations import to_rotation
from pfp.models.policy import Policy

POLICY, SHUFFLED, REPEAT, MEAN = "policy", "shuffled_camera", "repeat_last_action", "mean_action"
_BATCH_SIZE = 64


@dataclass
class Predictions:
    """For each step of one episode: the `recorded` chunk (steps, H, A), and each predictor's.

    `counted` (steps, H) leaves out the padding past the end, and the first steps, which have no action to repeat.
    """

    episode: int
    recorded: NDArray
    predicted: dict[str, NDArray]
    counted: NDArray[np.bool_]


def predict_episode(model: Policy, table: Table, episode: int) -> Predictions:
    """The shuffled control has the episode's own states and noise, and the clouds and images of another episode.

    Those are of the step whose state is nearest, so that the arm in them contradicts the state as little as can be. A
    lone episode lends its own, from half an episode away.
    """
    spec, count = model.spec, len(table.lengths)
    others = [other % count for other in range(episode + 1, episode + count)]
    cameras = [item.key for item in spec.observations if item.kind != "vector"]
    differing = [
        other for other in others if all(table.digests[key][other] != table.digests[key][episode] for key in cameras)
    ]
    own, donor = Windows(table, [episode], spec), Windows(table, differing[:1] or [episode], spec)
    steps = np.arange(len(own))
    lent = _nearest_steps(model, table, episode, differing[0]) if differing else (steps + len(own) // 2) % len(own)

    recorded, outputs = [], {POLICY: [], **({SHUFFLED: []} if cameras else {})}  # type: ignore[var-annotated]
    for chosen in np.array_split(steps, -(-len(steps) // _BATCH_SIZE)):
        keys = position_keys(0, chosen)
        batch = own.gather(chosen, keys)
        recorded.append(batch["action"])
        outputs[POLICY].append(predict_chunks(model, batch))
        if cameras:
            borrowed = donor.gather(lent[chosen], keys, only=cameras)
            swapped = {**batch, **{OBS_PREFIX + key: borrowed[OBS_PREFIX + key] for key in cameras}}
            outputs[SHUFFLED].append(predict_chunks(model, swapped))
    truth = np.concatenate(recorded)
    predicted = {name: np.concatenate(blocks) for name, blocks in outputs.items()}
    predicted[REPEAT] = np.broadcast_to(truth[np.maximum(steps - spec.stride, 0), :1], truth.shape)
    counted = (steps[:, None] >= spec.stride) & (steps[:, None] + np.array(spec.action_offsets) < len(steps))
    return Predictions(episode, truth, predicted, counted)


def _nearest_steps(model: Policy, table: Table, episode: int, donor: int) -> NDArray:
    """For each step of `episode`, the donor's with the nearest state, or else at the same share of its length."""
    key, form = model.spec.state_key, model.preprocessor.state_form
    if key is None:
        return np.arange(table.lengths[episode]) * table.lengths[donor] // table.lengths[episode]
    states = [torch.from_numpy(table.episode(key, own)).reshape(table.lengths[own], -1) for own in (episode, donor)]
    own, lent = (form.encode(values) if form else values for values in states)
    spread = torch.cat([own, lent]).std(dim=0)
    for part in form.inner if form else []:  # One scale for a part, or its stillest column would decide.
        spread[part.span] = spread[part.span].max()
    spread = spread.clamp(min=1e-6)
    return KDTree((lent / spread).numpy()).query((own / spread).numpy())[1]


def mean_action(parts: Sequence[Part], actions: NDArray) -> NDArray:
    """(N, A) to (A,). A rotation's is the recorded one nearest to the mean rotation."""
    mean = actions.mean(axis=0)
    for part in parts:
        if _is_compared_as_rotation(part):
            rotations = to_rotation(actions[:, part.span], part)
            mean[part.span] = actions[(rotations * rotations.mean().inv()).magnitude().argmin(), part.span]
        elif part.kind == "angle":
            mean[part.span] = circmean(actions[:, part.span], high=part.turn)
    return mean


def _is_compared_as_rotation(part: Part) -> bool:
    return part.role == "rotation" and not (part.delta and part.kind == "axis_angle")  # That one is often scaled.


def squared_errors(part: Part, predicted: NDArray, recorded: NDArray) -> NDArray:
    """(..., A) actions to (...,): the part's squared distance, which for a rotation is an angle in radians."""
    if not _is_compared_as_rotation(part):
        errors = predicted[..., part.span] - recorded[..., part.span].astype(np.float64)
        return np.square(wrapped(errors, part.turn) if part.kind == "angle" else errors).sum(axis=-1)
    first, second = (to_rotation(own[..., part.span].reshape(-1, part.size), part) for own in (predicted, recorded))
    return np.square((first * second.inv()).magnitude()).reshape(recorded.shape[:-1])


def named_parts(model: Policy) -> dict[str, Part]:
    """The action's parts. Without a layout nothing says which columns share a unit, so each stands alone."""
    if model.spec.action_layout is None:
        return {f"column {index}": Part("other", index, 1, False) for index in range(model.spec.action_size)}
    parts = model.spec.action_layout.parts
    names = [part.name for part in parts]
    return {
        name + (f" {names[: index + 1].count(name)}" if names.count(name) > 1 else ""): parts[index]
        for index, name in enumerate(names)
    }


def summarize(episodes: Sequence[Predictions], parts: Mapping[str, Part], executed: int) -> dict[str, Any]:
    """Root-mean-square errors by part and predictor: over the `executed` steps, and for each step of the chunk."""
    recorded, counted = (np.concatenate([getattr(own, name) for own in episodes]) for name in ("recorded", "counted"))
    predicted = {name: np.concatenate([own.predicted[name] for own in episodes]) for name in episodes[0].predicted}
    predicted[MEAN] = np.broadcast_to(mean_action(list(parts.values()), recorded[:, 0]), recorded.shape)
    counts = counted.sum(axis=0)
    totals = {
        label: {name: (squared_errors(part, own, recorded) * counted).sum(axis=0) for name, own in predicted.items()}
        for label, part in parts.items()
    }

    def roots(of: Any) -> dict[str, dict[str, Any]]:
        return {
            label: {name: np.sqrt(of(sums)).tolist() for name, sums in own.items()} for label, own in totals.items()
        }

    return {
        "episodes": [own.episode for own in episodes],
        "errors": roots(lambda sums: sums[:executed].sum() / counts[:executed].sum()),
        "errors_by_step": roots(lambda sums: sums[counts > 0] / counts[counts > 0]),
    }
