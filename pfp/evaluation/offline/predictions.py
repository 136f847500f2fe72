"""The chunks whose errors are measured: the policy's, the baselines', and those of a control with a wrong camera."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from pfp.core.spec import Spec
from pfp.data.sampling.windows import Windows
from pfp.data.table import Table
from pfp.evaluation.offline.inference import READ_AT_ONCE, RecordedInputs, predict
from pfp.evaluation.offline.names import POLICY, REPEAT, SHUFFLED
from pfp.models.policy import Policy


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


def predict_episode(
    model: Policy, table: Table, episode: int, spec: Spec, inputs: RecordedInputs | None = None
) -> Predictions:
    """Predict a chunk from the recorded observations at each step of an episode.

    The shuffled control gets the episode's states and noise, with the clouds and images of a donor episode. Those are
    from the donor's step with the nearest state, so that the arm in view contradicts the state as little as it can.
    Without a donor, the episode lends its own from half an episode away.

    Args:
        spec: The model's, with this table's action offsets.
        inputs: Of this model and table. Calls that share it encode no frame twice.
    """
    windows = every_step(table, [episode], spec)
    steps = np.arange(len(windows))
    camera_keys = [sensor.key for sensor in spec.sensors]
    if not camera_keys:
        control = None
    elif (donor := _find_donor(table, episode, camera_keys)) is None:
        control = windows, (steps + len(steps) // 2) % len(steps)
    else:
        control = every_step(table, [donor], spec), _nearest_steps(model, table, episode, donor)

    recorded, predicted = predict_windows(model, inputs or RecordedInputs(model, table), windows, steps, control)
    counted = counted_targets(table, episode, spec)
    return Predictions(table.number_of(episode), recorded, predicted, counted, spec.action_offsets)


def every_step(table: Table, episodes: Sequence[int], spec: Spec) -> Windows:
    """Cut a window at each step of the episodes, be it one that training imitates or not."""
    return Windows(replace(table, segments=None, skipped_steps=None, goal_rows=last_rows(table)), episodes, spec)


def last_rows(table: Table) -> NDArray[np.int64]:
    """Return each episode's last row, whose frame stands in for its task's goal."""
    return np.cumsum(table.lengths) - 1


def predict_windows(
    model: Policy,
    inputs: RecordedInputs,
    windows: Windows,
    indices: NDArray,
    control: tuple[Windows, NDArray] | None = None,
) -> tuple[NDArray, dict[str, NDArray]]:
    """Return the recorded (n, horizon, action) chunks of (n,) of `every_step`'s windows, and each predictor's.

    Args:
        control: The windows, and the (n,) indices among them, whose sensors the shuffled control is shown.
    """
    recorded_batches = []
    predicted_batches = defaultdict(list)
    for places in np.array_split(np.arange(len(indices)), math.ceil(len(indices) / READ_AT_ONCE)):
        batch = inputs.batch(windows, indices[places])
        recorded_batches.append(batch["action"])
        predicted_batches[POLICY].append(predict(model, batch))
        if control:
            donor_windows, donor_indices = control
            sensors = inputs.sensors(donor_windows, donor_indices[places], batch["key"])
            predicted_batches[SHUFFLED].append(predict(model, batch | sensors))

    recorded = np.concatenate(recorded_batches)
    predicted = {predictor: np.concatenate(batches) for predictor, batches in predicted_batches.items()}
    _, steps = windows.locate(indices)
    earlier = windows.gather(indices - np.minimum(steps, windows.spec.stride), np.zeros_like(indices), only=())
    predicted[REPEAT] = np.broadcast_to(earlier["action"][:, :1], recorded.shape)
    return recorded, predicted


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
