"""The one place that keeps a policy's history and executes its chunks."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from robomimic.utils.tensor_utils import to_torch

from pfp.data.columns import why_empty
from pfp.errors import PfpError
from pfp.geometry.clouds import clean_clouds, sample_points
from pfp.nets.noise import normal
from pfp.policies.base import Policy
from pfp.randomness import position_keys, random_bits
from pfp.spec import Observation


@dataclass
class _Episode:
    seed: int
    step: int = 0
    frames: dict[int, dict[str, NDArray]] = field(default_factory=dict)  # By step.
    chunk: NDArray = field(default_factory=lambda: np.empty(0))

    @property
    def key(self) -> NDArray[np.int64]:
        """(1,): the source of this step's random draws."""
        return position_keys(self.seed, [self.step])


class BatchedController:
    """Runs one episode in each of any number of slots, and predicts for all that are due in one batch."""

    def __init__(self, model: Policy) -> None:
        self._model, self._spec = model, model.spec
        self._period = model.n_action_steps * self._spec.stride  # Dataset steps between predictions.
        self._episodes: dict[int, _Episode] = {}

    def reset(self, slot: int, seed: int, goal: Any = None) -> None:
        if goal is not None:
            raise PfpError("This policy was trained without goals, so it cannot be given one.")
        self._episodes[slot] = _Episode(seed)

    def wanted_keys(self, slot: int) -> Collection[str]:
        """The keys that the slot's next frame must hold: none, if no prediction will look at it."""
        step = self._episodes[slot].step
        is_read = any((step - offset) % self._period == 0 for offset in self._spec.obs_offsets)
        return self._spec.raw_keys if is_read else ()

    def act(self, frames: Mapping[int, Mapping[str, ArrayLike]]) -> dict[int, NDArray]:
        """One step's raw frame for each of some slots, to an action (A,) for each."""
        episodes = {slot: self._episodes[slot] for slot in frames}
        for slot, episode in episodes.items():
            if self.wanted_keys(slot):
                self._remember(episode, frames[slot])
        if due := [episode for episode in episodes.values() if episode.step % self._period == 0]:
            for episode, chunk in zip(due, self._predict(due), strict=True):
                episode.chunk = chunk
        actions = {}
        for slot, episode in episodes.items():
            # A strided target is held until the next is due.
            actions[slot] = episode.chunk[episode.step % self._period // self._spec.stride].copy()
            episode.step += 1
        return actions

    def _remember(self, episode: _Episode, frame: Mapping[str, ArrayLike]) -> None:
        self._spec.check_observations({key: np.shape(frame[key]) for key in frame}, "The observation")
        oldest = episode.step + self._spec.obs_offsets[0]
        episode.frames = {step: kept for step, kept in episode.frames.items() if step >= oldest}
        episode.frames[episode.step] = {
            item.key: _prepared(item, frame, episode.key) for item in self._spec.observations
        }

    def _predict(self, episodes: list[_Episode]) -> NDArray:
        """(B, H, A). Before an episode's first frame, that frame repeats, as it does in training."""
        histories = [
            [episode.frames[max(0, episode.step + offset)] for offset in self._spec.obs_offsets] for episode in episodes
        ]
        frames = {key: np.array([[frame[key] for frame in past] for past in histories]) for key in self._spec.keys}
        device = next(self._model.parameters()).device
        keys = torch.from_numpy(np.concatenate([episode.key for episode in episodes]))
        noise = normal(keys, "sampling", self._model.noise_shape).to(device)
        with torch.no_grad():
            return self._model.predict(self._model.encode(to_torch(frames, device)), noise).cpu().numpy()


def _prepared(observation: Observation, frame: Mapping[str, ArrayLike], key: NDArray[np.int64]) -> NDArray:
    """A copy of one raw value, as training would have shown it."""
    values = np.array(frame[observation.key], dtype=np.float32)
    if observation.kind != "cloud":
        if not np.isfinite(values).all():
            raise PfpError(f"The observation's {observation.key!r} has NaN or infinite values: {values}.")
        return values
    colors = None
    if observation.color_key and observation.color_scale:
        colors = np.asarray(frame[observation.color_key])[None, :, -3:] / observation.color_scale
    cloud = clean_clouds(values[None], colors, observation.crop_box)
    if np.isnan(cloud[0, 0, 0]):
        raise PfpError(f"The observation's {observation.key!r} has {why_empty(values, observation)}.")
    return sample_points(cloud, observation.shape[0], random_bits(key, observation.key, np.arange(1))[0])[0]


class Controller:
    """Drives one robot. Call `act` once a dataset step, and `reset` between episodes.

    The actions follow from the seed and the observations alone.
    """

    def __init__(self, model: Policy, seed: int = 0) -> None:
        self._batched, self._seed = BatchedController(model), seed
        self.reset()

    def reset(self, goal: Any = None, *, seed: int | None = None) -> None:
        """Forget the history and the rest of the chunk. `seed` replaces the constructor's for this episode."""
        self._batched.reset(0, self._seed if seed is None else seed, goal)

    @property
    def wanted_keys(self) -> Collection[str]:
        """The keys that the next `act` will read. When there are none, cameras need not be read for it."""
        return self._batched.wanted_keys(0)

    def act(self, observation: Mapping[str, ArrayLike]) -> NDArray:
        """One step's arrays, keyed like the dataset's columns and in its units, to an action (A,) in its units."""
        return self._batched.act({0: observation})[0]
