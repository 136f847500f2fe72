"""Batches for Composer, each a function of its step, so that a resumed run reads nothing that it has passed."""

import math
import os
import time
import weakref
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from composer.core import Callback, State
from composer.loggers import Logger
from composer.utils import dist
from torch import Tensor
from torch.utils.data import DataLoader

from pfp.core.processes import starting_workers
from pfp.core.randomness import rng_keys_at
from pfp.data.sampling.sampler import batch_positions
from pfp.data.sampling.windows import Mixture
from pfp.training.batches import StepBatches, as_tensors, start_worker
from pfp.training.settings import LoaderSettings
from pfp.training.timetable import Timetable

_VALIDATION_SEED = -1  # No run's seed, and the same for all runs, so that their validation losses compare.


class TrainLoader(Callback):
    """The training dataloader. As a callback too, it learns the step to start from, and logs the time spent waiting."""

    def __init__(
        self, windows: Mixture, settings: LoaderSettings, timetable: Timetable, seed: int, pin_memory: bool
    ) -> None:
        self.batch_size = settings.batch_size // dist.get_world_size()
        self._batches = StepBatches(windows, settings.batch_size, seed, dist.get_global_rank(), dist.get_world_size())
        self._settings = settings
        self._timetable = timetable
        self._pin_memory = pin_memory
        self._stream: Any = None

    def __len__(self) -> int:
        return self._timetable.epoch

    def fit_start(self, state: State, logger: Logger) -> None:
        self._state = weakref.proxy(state)
        workers: dict[str, Any] = {
            "num_workers": self._settings.num_workers,
            "prefetch_factor": self._settings.prefetch_factor,
            "multiprocessing_context": "spawn",
            "worker_init_fn": partial(start_worker, os.getpid()),
        }
        # One pass for the whole run, so that workers prefetch across the ends of epochs.
        loader = DataLoader(
            self._batches,
            batch_size=None,
            sampler=range(int(state.timestamp.batch), self._timetable.total),
            pin_memory=self._pin_memory,
            generator=torch.Generator(),
            **(workers if self._settings.num_workers else {}),
        )
        with starting_workers() if self._settings.num_workers else nullcontext():
            self._stream = iter(loader)
        self._started = time.perf_counter()
        self._waited = 0.0

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        asked = time.perf_counter()
        for batch in islice(self._stream, len(self) - int(self._state.timestamp.batch_in_epoch)):
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def batch_end(self, state: State, logger: Logger) -> None:
        logger.log_metrics({"time/data_wait_share": self._waited / (time.perf_counter() - self._started)})

    def close(self, state: State, logger: Logger) -> None:
        workers = getattr(self._stream, "_workers", None)
        if workers:
            self._stream._shutdown_workers()
            for worker in workers:  # They ignore the SIGTERM that torch sends to a stuck one.
                worker.kill()
        self._stream = None


class ValidationLoader:
    """Up to `most` windows, each once over all ranks, with fixed noise.

    Every rank must take every step, so one whose share of the last batch is empty gets a window that is not `counted`.
    """

    def __init__(self, windows: Mixture, global_batch_size: int, most: int | None = None) -> None:
        self.batch_size = global_batch_size // dist.get_world_size()
        self._windows = windows
        self._global_batch_size = global_batch_size
        self._chosen = windows.evenly_spaced(most)

    def __len__(self) -> int:
        return math.ceil(len(self._chosen) / self._global_batch_size)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        count = len(self._chosen)
        for step in range(len(self)):
            positions = batch_positions(step, self._global_batch_size, dist.get_global_rank(), dist.get_world_size())
            positions = positions[: max(1, np.count_nonzero(positions < count))]
            indices = self._chosen[positions % count]
            batch = self._windows.gather(indices, rng_keys_at(_VALIDATION_SEED, indices))
            yield as_tensors({**batch, "counted": positions < count})
