"""Running a loaded job in this process, beside any other ranks."""

import pfp.models.composer_import  # noqa: F401  # isort: skip  # It must come before Composer.

import gc
import logging
import time
import uuid
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from composer.utils import dist

from pfp.core.errors import Interrupted
from pfp.core.processes import keep_freed_memory
from pfp.runs.folder import RunFolder
from pfp.tensors.devices import require_own_gpu, resolve_device
from pfp.training.cluster.ranks import on_rank_zero
from pfp.training.dataloading.loaders import ValidationLoader
from pfp.training.engine.parts import TrainerParts, build_parts
from pfp.training.engine.trainer import RunTrainer
from pfp.training.job import TrainingJob
from pfp.training.start import fresh_start, open_run

log = logging.getLogger(__name__)

_SMALL_MODEL = 10**6  # parameters. It can wait for Python's own collection, which is slow to call.
_EXPECTED_WARNINGS = (
    "No batches were trained",  # Resumed from an epoch's last batch.
    ".* is not in the state_dict",  # A logger or algorithm without state was switched on since the checkpoint.
    "find_unused_parameters=True",
    "Cannot split tensor",  # The last validation batch is short.
)


def try_one_batch(job: TrainingJob, config: dict[str, Any]) -> None:
    """Do what `prepare_only` asks once the data is ready. It writes nothing."""
    settings = job.settings
    is_automatic = settings.trainer.get("device_train_microbatch_size") == "auto"
    needs_cuda = is_automatic or settings.cuda_graphs or settings.precision.endswith(("fp16", "tf32"))
    if needs_cuda and resolve_device(settings.device).type != "cuda":
        log.info("Without CUDA here, fp16, tf32, CUDA graphs and automatic microbatching are not tried.")
        trainer = {**settings.trainer, "device_train_microbatch_size": None}
        job = replace(job, settings=replace(settings, precision="fp32", cuda_graphs=False, trainer=trainer))

    parts = build_parts(job)
    fresh_start(job, config, parts.model)
    batch = next(iter(ValidationLoader(job.data.valid or job.data.train, settings.dataloader.chosen_batch_size)))
    with torch.no_grad():
        outputs = parts.model.eval().eval_forward(parts.composer_device.batch_to_device(batch))
    log.info("Ready to train. One validation batch gave a loss of %.4f.", outputs["loss"].mean())


def launch(job: TrainingJob, config: dict[str, Any], on_named: Callable[[str], None]) -> RunFolder:
    """Train to the end. If the run's name has to be made up, `on_named` is told it."""
    require_own_gpu(resolve_device(job.settings.device))
    parts = build_parts(job)
    is_large = parts.device.type != "cpu" or sum(tensor.numel() for tensor in parts.model.parameters()) > _SMALL_MODEL
    folder = _run(job, parts, config, on_named)
    del parts
    if is_large:
        gc.collect()  # The Trainer's objects refer to each other, and the next run needs their memory now.
    return folder


def _run(job: TrainingJob, parts: TrainerParts, config: dict[str, Any], on_named: Callable[[str], None]) -> RunFolder:
    keep_freed_memory()
    if dist.get_world_size() > 1:
        dist.initialize_dist(parts.composer_device, parts.options["dist_timeout"])

    name = job.settings.run_name
    if name is None:
        name = on_rank_zero(lambda: f"{job.task.name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}")
        on_named(name)
    folder = RunFolder(job.settings.run_path(name))
    stop = job.extras.stop

    try:
        with ExitStack() as held:
            held.enter_context(warnings.catch_warnings())
            for message in _EXPECTED_WARNINGS:
                warnings.filterwarnings("ignore", message)
            # DDP then copies rank 0's weights and fitted statistics to the others.
            start = on_rank_zero(lambda: open_run(folder, job, {**config, "run_name": name}, parts.model, held))
            _announce(folder, job, parts)
            held.enter_context(stop.listening())
            _train(RunTrainer(job, parts, folder, start, held), job)
    except Interrupted:
        dist.barrier()  # Or the launcher, seeing one rank exit, would kill rank 0 while it finishes its files.
        stop.hand_over_to_submitit()
        raise
    dist.barrier()
    return folder


def _train(trainer: RunTrainer, job: TrainingJob) -> None:
    remote_copy = job.extras.remote_copy
    if remote_copy:
        remote_copy.start(job.settings.save_num_checkpoints_to_keep)
    try:
        trainer.run()
    except Interrupted:
        if remote_copy:  # Now, while signals are still caught, and before another rank or submitit ends the process.
            remote_copy.finish_after_a_stop()
        raise


def _announce(folder: RunFolder, job: TrainingJob, parts: TrainerParts) -> None:
    log.info(
        "Run: %s\n  %d steps (%.1f epochs) of batch %d on %d x %s in %s",
        folder.path,
        job.timetable.total,
        job.timetable.total / job.timetable.epoch,
        job.settings.dataloader.chosen_batch_size,
        dist.get_world_size(),
        parts.device.type,
        parts.precision.precision,
    )
