"""What a loader's worker runs. It imports no Composer, so that workers start quickly."""

import atexit
import os
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from pfp.core.processes import become_worker
from pfp.core.randomness import rng_keys_at
from pfp.data.sampling.sampler import ShuffledStream, WeightedStream, batch_positions
from pfp.data.sampling.windows import Batch, Mixture


def as_tensors(batch: Batch) -> dict[str, Tensor]:
    return {name: torch.from_numpy(values) for name, values in batch.items()}


class StepBatches(Dataset):
    """This rank's share of the global batch of each step. `resident` is as in `Windows.gather`."""

    def __init__(
        self, windows: Mixture, batch_size: int, seed: int, rank: int, world_size: int, resident: Collection[str] = ()
    ) -> None:
        self._resident = resident
        self._windows = windows
        self._batch_size = batch_size
        self._seed = seed
        self._rank = rank
        self._world_size = world_size
        weights = windows.weights
        self._stream = WeightedStream(windows.sizes, weights, seed) if weights else ShuffledStream(len(windows), seed)

    def __getitem__(self, steps: int | range) -> dict[str, Tensor]:
        """Read one step's batch, or those of a range of steps end to end."""
        steps = steps if isinstance(steps, range) else range(steps, steps + 1)
        shares = [batch_positions(step, self._batch_size, self._rank, self._world_size) for step in steps]
        positions = np.concatenate(shares)
        rng_keys = rng_keys_at(self._seed, positions)
        batch = self._windows.gather(self._stream[positions], rng_keys, resident=self._resident)
        return as_tensors({**batch, "position": positions})


def start_worker(parent_id: int, worker_id: int) -> None:
    become_worker(parent_id)
    # A spawned worker that winds down Python while it is still sending a prefetched batch aborts.
    atexit.register(os._exit, 0)
