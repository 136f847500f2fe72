"""The chunks whose errors are measured: the policy's, the baselines', and those of a control with a wrong camera."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from pfp.control.batched import predict_chunks
from pfp.core.randomness import rng_keys_at
from pfp.core.spec import Spec
from pfp.data.sampling.windows import OBS_PREFIX, Windows
from pfp.data.table import Table
from pfp.models.policy import Policy

# The predictors, by their names in action_errors.json.
POLICY = "policy"
SHUFFLED = "shuffled_camera"
REPEAT = "repeat_last_action"
MEAN = "mean_action"

_BATCH_SIZE = 64


@dataclass(frozen=True)
class Predictions:
    """An action chunk for each step of one episode, from the recording and from each predictor.

    Attributes:
        recorded: (step, horizon, action).
        predicted: The same by predictor.
        counted: (step, horizon). As `counted_targets` gives them.
        offsets: From a step to each action of its chunk.
    """

    episode: int
    recorded: NDArray
    predicted: dict[str, NDArray]
    counted: NDArray[np.bool_]
    offsets: tuple[int, ...]


def predict_episode(model: Policy, table: Table, episode: int, spec: Spec) -> Predictions:
    """Predict a chunk from the recorded observations at each step of an episode.

    The shuffled control gets the episode's states and noise, with the clouds and images of a donor episode. Those are
    from the donor's step with the nearest state, so that the arm in view contradicts the state as little as it can.
    Without a donor, the episode lends its own from half an episode away.

    Args:
        spec: The model's, with this table's action offsets.
    """
    camera_keys = [sensor.key for sensor in spec.sensors]
    counted = counted_targets(table, episode, spec)
    table = replace(table, segments=None)  # Every step is predicted and drawn.
    windows = Windows(table, [episode], spec)
    num_steps = len(windows)
    steps = np.arange(num_steps)

    donor = _find_donor(table, episode, camera_keys)
    if donor is None:
        donor_windows = windows
        donor_steps = (steps + num_steps // 2) % num_steps
    else:
        donor_windows = Windows(table, [donor], spec)
        donor_steps = _nearest_steps(model, table, episode, donor)

    recorded_batches = []
    predicted_batches = defaultdict(list)
    for batch_steps in np.array_split(steps, math.ceil(num_steps / _BATCH_SIZE)):
        rng_keys = rng_keys_at(0, batch_steps)
        batch = windows.gather(batch_steps, rng_keys)
        recorded_batches.append(batch["action"])
        predicted_batches[POLICY].append(predict_chunks(model, batch))
        if camera_keys:
            donor_batch = donor_windows.gather(donor_steps[batch_steps], rng_keys, only=camera_keys)
            donor_cameras = {OBS_PREFIX + key: donor_batch[OBS_PREFIX + key] for key in camera_keys}
            predicted_batches[SHUFFLED].append(predict_chunks(model, batch | donor_cameras))

    recorded = np.concatenate(recorded_batches)
    predicted = {predictor: np.concatenate(batches) for predictor, batches in predicted_batches.items()}
    last_actions = recorded[np.maximum(steps - spec.stride, 0), :1]
    predicted[REPEAT] = np.broadcast_to(last_actions, recorded.shape)
    return Predictions(table.number_of(episode), recorded, predicted, counted, spec.action_offsets)


def counted_targets(table: Table, episode: int, spec: Spec) -> NDArray[np.bool_]:
    """Flag the (step, horizon) targets that training would imitate, from the first step with an action to repeat."""
    steps = np.arange(table.lengths[episode])[:, None]
    targets = steps + np.array(spec.action_offsets)
    counted = (steps >= spec.stride) & (targets < len(steps))
    if table.segments is None:
        return counted
    rows = table.first_rows[episode] + np.minimum(targets[:, :1], len(steps) - 1)
    return counted & table.segments.is_imitated[rows] & (targets <= table.segments.last_steps[rows])


def _find_donor(table: Table, episode: int, camera_keys: list[str]) -> int | None:
    """Return the next episode, wrapping around, whose data differs from this one's in every camera."""
    num_episodes = len(table.lengths)
    for distance in range(1, num_episodes):
        donor = (episode + distance) % num_episodes
        if all(table.digests[key][donor] != table.digests[key][episode] for key in camera_keys):
            return donor
    return None


def _nearest_steps(model: Policy, table: Table, episode: int, donor: int) -> NDArray:
    """Match each step of `episode` to the donor's with the nearest state, or else at the same share of its length."""
    state_key = model.spec.state_key
    state_form = model.preprocessor.state_form
    if state_key is None:
        return np.arange(table.lengths[episode]) * table.lengths[donor] // table.lengths[episode]

    def encoded_states(number: int) -> Tensor:
        raw_states = rearrange(torch.from_numpy(table.episode(state_key, number)), "step ... -> step (...)")
        return state_form.encode(raw_states) if state_form else raw_states

    states = encoded_states(episode)
    donor_states = encoded_states(donor)
    spread = torch.cat([states, donor_states]).std(dim=0)
    if state_form:
        for part in state_form.network_layout:  # One scale for a part, or its stillest column would decide.
            spread[part.span] = spread[part.span].max()
    spread = spread.clamp(min=1e-6)
    _, nearest = KDTree((donor_states / spread).numpy()).query((states / spread).numpy())
    return nearest
