"""Choosing how batches reach the device: which columns stay on it, how many steps are read at once, and by whom."""

import io
import logging
import multiprocessing
import pickle
import shutil
from dataclasses import dataclass
from typing import Any

import torch
from composer.utils import dist

from pfp.core.errors import PfpError
from pfp.core.memory import usable_megabytes
from pfp.core.processes import usable_cores
from pfp.data.sampling.windows import Mixture
from pfp.training.config.settings import LoaderSettings
from pfp.training.dataloading.resident import StoredColumn, stored_columns
from pfp.training.engine.gpu_memory import bytes_beside_validation

log = logging.getLogger(__name__)

_SHARE_OF_FREE_MEMORY = 0.5  # Of the device's, the machine's and the shared memory.
_BLOCK_BYTES = 2**25
_MOST_STEPS_IN_A_BLOCK = 64
_MOST_WORKERS = 8
_WORKER_MEGABYTES = 400  # Before its first batch: Python, torch and pfp.
_SHARED_MEMORY = "/dev/shm"


@dataclass(frozen=True)
class Feeding:
    """None of it changes a sample or the order of the samples.

    Attributes:
        resident: The columns that are copied to the device once.
        block_steps: The steps whose batches are read and sent together. A GPU's small step is shorter than the
            fixed cost of one read.
        workers: The processes that read. With 0, the training process does.
    """

    resident: list[StoredColumn]
    block_steps: int
    workers: int


def plan_feeding(
    windows: Mixture, settings: LoaderSettings, batch_size: int, steps: int, device: torch.device
) -> Feeding:
    """Fill in what `settings` leave open, for `steps` more batches of this rank's `batch_size`."""
    is_cuda = device.type == "cuda"
    if not (is_cuda or settings.resident):
        return Feeding([], block_steps=1, workers=settings.num_workers or 0)

    spec = windows.parts[0].spec
    frames_in_batch = batch_size * spec.frames_in_window
    columns = stored_columns(windows)
    resident = [column for column in columns if column.can_reside]
    if settings.resident is False or (settings.resident is None and steps * frames_in_batch < columns[0].shape[0]):
        resident = []  # A short run would copy more frames than it reads.
    if is_cuda:
        resident = _those_that_fit(resident, max(0, bytes_beside_validation()), insists=bool(settings.resident))

    pixel_bytes = sum(
        rows[part.frame_rows[:1]].nbytes for part in windows.parts[:1] for rows in part.table.pixels.values()
    )
    sent_sensors = [column for column in columns if column not in resident and column.observation in spec.sensors]
    step_bytes = frames_in_batch * (pixel_bytes + sum(column.frame_bytes for column in columns))
    block_steps = max(1, min(_MOST_STEPS_IN_A_BLOCK, _BLOCK_BYTES // step_bytes))

    workers = settings.num_workers
    if workers is None:
        prefetched_bytes = settings.prefetch_factor * block_steps * step_bytes
        workers = _default_workers(windows, prefetched_bytes) if is_cuda and (sent_sensors or pixel_bytes) else 0
    if not (workers and is_cuda):
        return Feeding(resident, block_steps, workers)

    steps_with_room = _shared_memory_bytes() // (settings.prefetch_factor * step_bytes)  # A container may have 64 MB.
    if steps_with_room < workers and settings.num_workers is None:
        message = "%s has room for %d loader workers, of %d. In Docker, --shm-size=8g gives it more."
        log.warning(message, _SHARED_MEMORY, steps_with_room, workers)
        workers = steps_with_room
    return Feeding(resident, max(1, min(block_steps, steps_with_room // max(1, workers))), workers)


def _default_workers(windows: Mixture, prefetched_bytes: int) -> int:
    obstacle = _why_no_worker_can_read(windows)
    if obstacle:
        log.warning("The training process reads the batches itself, which may keep the GPU waiting: %s", obstacle)
        return 0
    with_room = _SHARE_OF_FREE_MEMORY * usable_megabytes() // (_WORKER_MEGABYTES + prefetched_bytes / 2**20)
    return min(_MOST_WORKERS, max(1, usable_cores() - 1), int(with_room))


def _why_no_worker_can_read(windows: Mixture) -> str | None:
    if multiprocessing.current_process().daemon:
        return "it is a daemon, which may start no workers."
    try:
        _WorkerPickler(io.BytesIO()).dump([part.augmentations for part in windows.parts])
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        return f"an augmentation cannot be sent to a worker ({error}). Define it at the top of a module."
    return None


class _WorkerPickler(pickle.Pickler):
    """Refuses what the program's main module defines, since pfp's workers do not run that."""

    def reducer_override(self, value: object) -> Any:
        if getattr(value, "__module__", None) == "__main__":
            raise pickle.PicklingError(f"{value!r} is defined in the script that is being run")
        return NotImplemented


def _those_that_fit(columns: list[StoredColumn], free_bytes: int, insists: bool) -> list[StoredColumn]:
    """Take `columns` in their order. Some memory stays free for validation and rollouts, unless the user `insists`."""
    room = free_bytes if insists else int(_SHARE_OF_FREE_MEMORY * free_bytes)
    fitting = []
    for column in columns:
        if column.bytes <= room:
            fitting.append(column)
            room -= column.bytes
            continue
        sizes = (
            f"{column.observation.key!r} takes {column.bytes / 1e9:.1f} GB, and the GPU has room for {room / 1e9:.1f}"
        )
        if insists:
            raise PfpError(f"dataloader.resident=true cannot be met: {sizes}. Leave it out.")
        log.info("%s, so it is read for each batch.", sizes)
    return fitting


def _shared_memory_bytes() -> int:
    """Return what this rank's workers may take of the memory through which they send their batches."""
    return int(_SHARE_OF_FREE_MEMORY * shutil.disk_usage(_SHARED_MEMORY).free) // dist.get_local_world_size()
