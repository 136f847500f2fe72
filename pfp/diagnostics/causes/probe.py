"""What a policy predicts and sees at sampled steps of its demonstrations."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from robomimic.utils.tensor_utils import to_device, to_tensor
from torch import Tensor

from pfp.core.randomness import rng_keys_at
from pfp.data.sampling.windows import OBS_PREFIX, Batch, Windows, frames_of
from pfp.diagnostics.causes.demonstrations import Demonstrations
from pfp.diagnostics.causes.neighbours import nearest
from pfp.models.policy import Policy, Tensors
from pfp.tensors.precision import exact_float32

_SAMPLED_STEPS = 2000  # In all, unless that leaves an episode fewer than two.
_MOST_STEPS_AN_EPISODE = 32
_BATCH_SIZE = 64
_DRAWS = 3  # Of a chunk. Their mean is judged, so that a policy is not blamed for the demonstrations' own scatter.
_NEIGHBOURS = 5
_MOST_FEATURES = 256


@dataclass(frozen=True)
class Probe:
    """One row for each sampled step. Errors are mean squares of the executed actions, in the model's normalised units.

    Attributes:
        features: (n, d), what the backbone makes of the step.
        errors: (n,), the policy's.
        lookup_errors: (n,), that of the mean action in the nearest states of other episodes, which needs no training.
        other_camera_errors: (n,), the policy's with the cameras of the nearest such state or, without a state, of any
            step. None without cameras.
        action_variance: The error of always taking the mean action.
    """

    episodes: NDArray[np.int64]
    steps: NDArray[np.int64]
    features: NDArray
    errors: NDArray
    lookup_errors: NDArray
    other_camera_errors: NDArray | None
    action_variance: float = 1.0


@torch.no_grad()
@exact_float32()
def probe(model: Policy, demos: Demonstrations) -> Probe:
    table = demos.table
    windows = Windows(table, range(len(demos)), model.spec)
    per_episode = int(np.clip(_SAMPLED_STEPS // len(demos), 2, _MOST_STEPS_AN_EPISODE))
    learnt = map(demos.learnt_rows, range(len(demos)))  # The policy is not blamed for steps that it never saw.
    rows = np.unique([of_episode[np.arange(per_episode) * len(of_episode) // per_episode] for of_episode in learnt])
    episodes, steps = windows.locate(rows)
    batches = np.array_split(np.arange(len(rows)), math.ceil(len(rows) / _BATCH_SIZE))

    measured = defaultdict(list)
    for samples in batches:
        for name, values in _measure(model, windows.gather(rows[samples], rng_keys_at(0, rows[samples]))).items():
            measured[name].append(values)
    features, vectors, targets, errors = (np.concatenate(measured[name]) for name in measured)

    # Without a state, the share of the episode that has passed stands in for one.
    places = vectors if vectors.shape[1] else demos.progress(episodes, steps)[:, None]
    # Validation data can only look its actions up in itself.
    trained = np.flatnonzero(demos.is_trained_on[episodes] | ~demos.is_trained_on.any())
    _, found = nearest(places, places[trained], _NEIGHBOURS, (episodes, episodes[trained]))
    lookup_errors = np.square(targets[trained[found]].mean(axis=1) - targets).mean(axis=1)

    other_camera_errors = None
    if model.spec.sensors and len(demos) > 1:
        donors = rows[trained[found[:, 0]]]
        if not vectors.shape[1]:  # With nothing else to go by, it uses them even if all the scenes are alike.
            donors = np.random.default_rng(0).permutation(rows)
        other_camera_errors = np.concatenate(
            [_measure(model, _with_cameras_of(windows, rows[some], donors[some]))["errors"] for some in batches]
        )
    return Probe(episodes, steps, features, errors, lookup_errors, other_camera_errors, targets.var(axis=0).mean())


def _with_cameras_of(windows: Windows, rows: NDArray, donors: NDArray) -> Batch:
    sensors = [sensor.key for sensor in windows.spec.sensors]
    rng_keys = rng_keys_at(0, rows)
    lent = windows.gather(donors, rng_keys, only=sensors)
    return windows.gather(rows, rng_keys) | {OBS_PREFIX + key: lent[OBS_PREFIX + key] for key in sensors}


def _measure(model: Policy, batch: Batch) -> dict[str, NDArray]:
    tensors = on_device(model, batch)
    features, goal = model.encode_batch(tensors)
    anchor = features["anchor"]
    draws = model.normal(tensors["key"], "sampling", (_DRAWS, *model.noise_shape)).unbind(dim=1)
    chunks = [model.predict(features, noise, goal) for noise in draws[: _DRAWS if draws[0].numel() else 1]]
    predicted = torch.stack([_judged(model, chunk, anchor) for chunk in chunks]).mean(dim=0)
    targets = _judged(model, tensors["action"], anchor)
    vectors, _ = model.preprocessor(frames_of(tensors), anchor)
    measured = {
        "features": appearance(model, frames_of(tensors), features),
        "vectors": vectors.flatten(1),
        "targets": targets.flatten(1),
        "errors": model.mean_over_recorded((predicted - targets).square(), tensors["recorded"][:, : targets.shape[1]]),
    }
    return {name: values.cpu().numpy() for name, values in measured.items()}


def _judged(model: Policy, chunks: Tensor, anchor: Tensor) -> Tensor:
    """Keep the executed steps of raw (B, H, A) chunks, normalised, and of those the positions if there are any.

    The rotations of many recordings are only noise, which normalising would make as large as all the rest.
    """
    by_role = model.preprocessor.action_form.network_layout.by_role()
    normalized = model.preprocessor.normalize_actions(chunks, anchor)[:, : model.n_action_steps]
    return normalized[..., by_role["position"]] if "position" in by_role else normalized


def on_device(model: Policy, batch: Batch) -> Tensors:
    return to_device(to_tensor(dict(batch)), next(model.parameters()).device)


def appearance(model: Policy, frames: Tensors, features: Tensors) -> Tensor:
    """Return the (B, d) numbers by which steps are matched: the backbone's or, if `encode` has none, the inputs."""
    if "condition" in features:
        return compact(features["condition"])
    vectors, sensors = model.preprocessor(frames, model.preprocessor.anchor(frames))
    return torch.cat([compact(values) for values in (vectors, *sensors.values())], dim=1)


def compact(condition: Tensor) -> Tensor:
    """Flatten the newest frame of (B, T, ...) features, and fold them down to a few hundred numbers."""
    newest = condition[:, -1].flatten(1).float()
    if newest.shape[1] <= _MOST_FEATURES:
        return newest
    # Sums with fixed random signs keep distances, on average.
    signs = torch.randint(2, newest.shape[1:], generator=torch.Generator().manual_seed(0)).to(newest) * 2 - 1
    padded = torch.nn.functional.pad(newest * signs, (0, -newest.shape[1] % _MOST_FEATURES))
    return rearrange(padded, "b (fold d) -> b fold d", d=_MOST_FEATURES).sum(dim=1)
