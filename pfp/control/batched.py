"""The one place that keeps a policy's history and executes its chunks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from robomimic.utils.tensor_utils import to_device, to_tensor

from pfp.control.frames import prepare_frame
from pfp.errors import PfpError, require_count
from pfp.nets.noise import normal
from pfp.policies.base import Policy
from pfp.randomness import position_keys

Frame = dict[str, NDArray]


@dataclass
class _Episode:
    seed: int
    step: int = 0
    frames: dict[int, Frame] = field(default_factory=dict)  # By step.
    chunk: NDArray | None = None

    @property
    def key(self) -> NDArray[np.int64]:
        """(1,): the source of this step's random draws."""
        return position_keys(self.seed, [self.step])


class BatchedController:
    """Runs one episode in each of any number of slots, and predicts for all that are due in one batch.

    A chunk is executed from `latency_steps` dataset steps in. `inspect` is shown each frame that will be read.
    """

    def __init__(self, model: Policy, latency_steps: int = 0, inspect: Callable[[Frame], None] | None = None) -> None:
        self._model, self._spec, self._inspect = model, model.spec, inspect
        self._period = model.n_action_steps * self._spec.stride  # Dataset steps between predictions.
        self._latency, spare = latency_steps, len(self._spec.action_offsets) * self._spec.stride - self._period
        require_count("latency_steps", latency_steps, minimum=0)
        if latency_steps > spare:
            raise PfpError(
                f"latency_steps={latency_steps} is too many: a chunk has {spare} steps beyond the executed ones. "
                "Load the model with fewer n_action_steps, or train it with more n_pred_steps."
            )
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

    def chunk(self, slot: int) -> NDArray | None:
        """(H, A): the slot's latest prediction."""
        return self._episodes[slot].chunk

    def act(self, frames: Mapping[int, Mapping[str, ArrayLike]]) -> dict[int, NDArray]:
        """One step's raw frame for each of some slots, to an action (A,) for each."""
        episodes = {slot: self._episodes[slot] for slot in frames}
        for slot, episode in episodes.items():
            if self.wanted_keys(slot):
                oldest = episode.step + self._spec.obs_offsets[0]
                episode.frames = {step: kept for step, kept in episode.frames.items() if step >= oldest}
                episode.frames[episode.step] = self.prepare(frames[slot], episode.key)
        if due := [episode for episode in episodes.values() if episode.step % self._period == 0]:
            # Before an episode's first frame, that frame repeats, as it does in training.
            pasts = [[own.frames[max(0, own.step + offset)] for offset in self._spec.obs_offsets] for own in due]
            for episode, chunk in zip(due, self.predict(pasts, np.concatenate([own.key for own in due])), strict=True):
                episode.chunk = chunk
        actions = {}
        for slot, episode in episodes.items():
            assert episode.chunk is not None
            # A strided target is held until the next is due.
            actions[slot] = episode.chunk[(episode.step % self._period + self._latency) // self._spec.stride].copy()
            episode.step += 1
        return actions

    def prepare(self, frame: Mapping[str, ArrayLike], key: NDArray[np.int64]) -> Frame:
        prepared = prepare_frame(self._spec, frame, key)
        if self._inspect is not None:
            self._inspect(prepared)
        return prepared

    def predict(self, histories: Sequence[Sequence[Frame]], keys: NDArray[np.int64]) -> NDArray:
        """B lists of T prepared frames, and (B,) keys, to (B, H, A)."""
        frames = {key: np.array([[frame[key] for frame in past] for past in histories]) for key in self._spec.keys}
        return predict_chunks(self._model, frames, keys)


@torch.no_grad()
def predict_chunks(model: Policy, frames: Frame, keys: NDArray[np.int64]) -> NDArray:
    """(B, T, ...) frames by key to raw actions (B, H, A), with noise from (B,) `keys`."""
    device = next(model.parameters()).device
    noise = normal(torch.from_numpy(keys), "sampling", model.noise_shape).to(device)
    return model.predict(model.encode(to_device(to_tensor(frames), device)), noise).cpu().numpy()
