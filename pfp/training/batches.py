"""What a loader's worker runs. It imports no Composer, so that workers start quickly."""

import atexit
import os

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
    """This rank's share of the global batch of each step."""

    def __init__(self, windows: Mixture, batch_size: int, seed: int, rank: int, world_size: int) -> None:
        self._windows = windows
        self._batch_size = batch_size
        self._seed = seed
        self._rank = rank
        self._world_size = world_size
        weights = windows.weights
        self._stream = WeightedStream(windows.sizes, weights, seed) if weights else ShuffledStream(len(windows), seed)

    def __getitem__(self, step: int) -> dict[str, Tensor]:
        positions = batch_positions(step, self._batch_size, self._rank, self._world_size)
        batch = self._windows.gather(self._stream[positions], rng_keys_at(self._seed, positions))
        return as_tensors({**batch, "position": positions})


def start_worker(parent_id: int, worker_id: int) -> None:
    become_worker(parent_id)
    # A spawned worker that winds down Python while it is still sending a prefetched batch aborts.
    atexit.register(os._exit, 0)
