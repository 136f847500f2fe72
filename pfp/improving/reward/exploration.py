"""Playing with noise on a residual's offsets, and keeping each decision."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from robomimic.utils.tensor_utils import to_device, to_tensor
from torch import Tensor

from pfp.control.batched import BatchedController
from pfp.control.executor import History
from pfp.nets.residual import proposal
from pfp.tensors.noise import normal
from pfp.tensors.precision import exact_float32

_NOISE_CORRELATION = 0.7  # From one chunk to the next. Independent offsets would cancel before they changed an outcome.


@dataclass(frozen=True)
class Decision:
    """A residual's (S,) `state`, and the (A,) `offset` that was taken there, with its (A,) standard normal `noise`."""

    state: Tensor
    offset: Tensor
    noise: Tensor


class ExploringController(BatchedController):
    """Runs a policy with a residual. `spread` is the standard deviation of the noise on its offsets.

    Attributes:
        decisions: By seed, one for each chunk.
    """

    def __init__(self, policy: Any, spread: float, ensemble: bool | None) -> None:
        super().__init__(policy, ensemble=ensemble)
        self._spread = spread
        self.decisions: dict[int, list[Decision]] = defaultdict(list)

    @torch.no_grad()
    @exact_float32()
    def predict(self, histories: Sequence[History], rng_keys: NDArray[np.int64]) -> NDArray:
        policy = self._model
        batch = to_device(to_tensor(self._batch_of(histories, rng_keys)), policy.residual.scale.device)
        features, goal = policy.encode_batch(batch)
        chunk, states = proposal(policy, features, normal(batch["key"], "sampling", policy.noise_shape), goal)

        episodes = [self.decisions[self._episodes[history.slot].seed] for history in histories]
        noise = normal(batch["key"], "exploration", chunk.shape[-1:]).cpu()
        for row, earlier in enumerate(episodes):
            if earlier:
                noise[row] = _NOISE_CORRELATION * earlier[-1].noise + math.sqrt(1 - _NOISE_CORRELATION**2) * noise[row]
        offsets = (policy.residual(states) + self._spread * noise.to(states)).clamp(-1, 1)
        for episode, *decision in zip(episodes, states.cpu(), offsets.cpu(), noise, strict=True):
            episode.append(Decision(*decision))
        return policy.residual.shifted(policy, chunk, offsets, features).cpu().numpy()
