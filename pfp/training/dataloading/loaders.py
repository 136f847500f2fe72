"""Batches for Composer, each a function of its step, so that a resumed run reads nothing that it has passed."""

import math
import os
import time
import weakref
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager, nullcontext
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
from pfp.tensors.cuda_graphs import WARM_UP_STEPS
from pfp.training.config.settings import LoaderSettings
from pfp.training.config.timetable import Timetable
from pfp.training.dataloading.batches import StepBatches, as_tensors, start_worker
from pfp.training.dataloading.feeding import Feeding, plan_feeding
from pfp.training.dataloading.resident import ResidentFrames

_VALIDATION_SEED = -1  # No run's seed, and the same for all runs, so that their validation losses compare.


class TrainLoader(Callback):
    """The training dataloader. As a callback too, it learns the step to start from, and logs the time spent waiting."""

    def __init__(
        self, windows: Mixture, settings: LoaderSettings, timetable: Timetable, seed: int, device: torch.device
    ) -> None:
        self.batch_size = settings.chosen_batch_size // dist.get_world_size()
        self._windows = windows
        self._settings = settings
        self._timetable = timetable
        self._seed = seed
        self._device = device
        self._stream: Generator[dict[str, Tensor], None, None] | None = None

    def __len__(self) -> int:
        return self._timetable.epoch

    def fit_start(self, state: State, logger: Logger) -> None:
        self._state = weakref.proxy(state)
        # One pass for the whole run, so that workers prefetch across the ends of epochs.
        self._stream = self._batches(range(int(state.timestamp.batch), self._timetable.total))
        self._started = time.perf_counter()
        self._waited = 0.0

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        assert self._stream is not None
        asked = time.perf_counter()
        for batch in islice(self._stream, len(self) - int(self._state.timestamp.batch_in_epoch)):
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def _batches(self, steps: range) -> Generator[dict[str, Tensor], None, None]:
        if self._device.type == "cuda":  # The first steps show how much of its memory they leave for the data.
            yield from self._fed(steps[: WARM_UP_STEPS + 1], Feeding([], block_steps=1, workers=0))
            steps = steps[WARM_UP_STEPS + 1 :]
        yield from self._fed(
            steps, plan_feeding(self._windows, self._settings, self.batch_size, len(steps), self._device)
        )

    def _fed(self, steps: range, feeding: Feeding) -> Iterator[dict[str, Tensor]]:
        resident = ResidentFrames(self._windows, feeding.resident, self._device)
        with self._reading(steps, feeding, resident.keys) as blocks:
            if feeding.block_steps == 1 and not feeding.resident:
                yield from blocks  # Composer moves them, a microbatch at a time.
                return
            for block in blocks:
                block = resident.filled(
                    {name: values.to(self._device, non_blocking=True) for name, values in block.items()}
                )
                for tensors in zip(*(values.split(self.batch_size) for values in block.values()), strict=True):
                    yield dict(zip(block, tensors, strict=True))

    @contextmanager
    def _reading(
        self, steps: range, feeding: Feeding, resident: Collection[str]
    ) -> Iterator[Iterator[dict[str, Tensor]]]:
        """Yield the blocks of these steps' batches, as the CPU reads them."""
        settings = self._settings
        ranks = dist.get_global_rank(), dist.get_world_size()
        workers: dict[str, Any] = {
            "num_workers": feeding.workers,
            "prefetch_factor": settings.prefetch_factor,
            "multiprocessing_context": "spawn",
            "worker_init_fn": partial(start_worker, os.getpid()),
        }
        size = feeding.block_steps
        loader = DataLoader(
            StepBatches(self._windows, settings.chosen_batch_size, self._seed, *ranks, resident),
            batch_size=None,
            sampler=(steps[start : start + size] for start in range(0, len(steps), size)),
            pin_memory=self._device.type == "cuda" if settings.pin_memory is None else settings.pin_memory,
            generator=torch.Generator(),
            **(workers if feeding.workers else {}),
        )
        with starting_workers() if feeding.workers else nullcontext():
            blocks: Any = iter(loader)
        try:
            yield blocks
        finally:
            if feeding.workers:
                blocks._shutdown_workers()
                for worker in blocks._workers:  # They ignore the SIGTERM that torch sends to a stuck one.
                    worker.kill()

    def batch_end(self, state: State, logger: Logger) -> None:
        logger.log_metrics({"time/data_wait_share": self._waited / (time.perf_counter() - self._started)})

    def fit_end(self, state: State, logger: Logger) -> None:
        self.close(state, logger)  # The final rollouts have use for the cores and the memory.

    def close(self, state: State, logger: Logger) -> None:
        if self._stream is not None:
            self._stream.close()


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
