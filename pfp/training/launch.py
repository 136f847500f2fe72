"""Running a loaded job in this process, beside any other ranks."""

import pfp.models.composer_import  # noqa: F401  # isort: skip  # First, so that Composer leaves the signal handlers alone.

import logging
import math
import os
import shutil
import time
import uuid
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from composer.devices import Device, DeviceCPU, DeviceGPU, DeviceMPS
from composer.utils import dist, reproducibility

from pfp.control.planning import controller_for
from pfp.core.errors import Interrupted, PfpError, require_choice
from pfp.core.processes import keep_freed_memory, usable_cores
from pfp.runs.folder import RunFolder
from pfp.tensors.devices import resolve_device
from pfp.training.algorithms.precision import MixedPrecision
from pfp.training.features import use_cached_features
from pfp.training.job import Job
from pfp.training.loaders import ValidationLoader
from pfp.training.model import build_model
from pfp.training.optimization import SCHEDULES, build_optimizer
from pfp.training.ranks import on_rank_zero
from pfp.training.start import fresh_start, open_run
from pfp.training.stopping import StopRequest
from pfp.training.trainer import Parts, Session, trainer_options

log = logging.getLogger(__name__)

_EXPECTED_WARNINGS = (
    "No batches were trained",  # Resumed from an epoch's last batch.
    ".* is not in the state_dict",  # A logger or algorithm without state was switched on since the checkpoint.
    "find_unused_parameters=True",
    "Cannot split tensor",  # The last validation batch is short.
)


def build_parts(job: Job) -> Parts:
    settings = job.settings
    if settings.trainer.get("deterministic_mode"):
        # Before the GPU's first use, when cuBLAS reads CUBLAS_WORKSPACE_CONFIG. The Trainer would set it too late.
        reproducibility.configure_deterministic_mode()
    device = resolve_device(settings.device)
    if settings.dataloader.batch_size % dist.get_world_size():
        raise PfpError(
            f"dataloader.batch_size={settings.dataloader.batch_size} is the batch of all ranks together, and "
            f"{dist.get_world_size()} ranks do not divide it."
        )
    if dist.get_world_size() > 1 and (device.type == "mps" or ":" in settings.device):
        raise PfpError(f"Several ranks cannot share device={device}. Set device=cuda or device=cpu.")
    if dist.get_local_world_size() > 1 and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(usable_cores())
    if (
        settings.compile
        and device.type == "cpu"
        and not any(map(shutil.which, (os.environ.get("CXX", "g++"), "clang++")))
    ):
        raise PfpError("On a CPU, compile=true needs a C++ compiler, and there is no g++, clang++ or $CXX.")
    require_choice("lr_scheduler.name", settings.lr_scheduler.name, SCHEDULES)
    options = trainer_options(settings.trainer, device)
    options.setdefault("dist_timeout", _rank_timeout(job))
    composer_device = _composer_device(device)
    model = build_model(job).to(device)
    if job.simulated_task:  # Now, and not at the first rollout.
        acting = controller_for(model, ensemble=settings.rollout.ensemble).spec
        job.simulated_task.for_model(model.description["trained_on"]).check_spec(acting)
    use_cached_features(job, model)
    optimizer = build_optimizer(settings.optimizer, model.parameter_groups())
    return Parts(model, optimizer, MixedPrecision(settings.precision, device), device, composer_device, options)


def _composer_device(device: torch.device) -> Device:
    if device.type == "cuda":
        # Left to itself it switches TF32 on for the whole process. Torch's own choice is off, unless the user asks.
        return DeviceGPU(device.index, allow_tf32=torch.backends.cuda.matmul.allow_tf32)
    return DeviceMPS() if device.type == "mps" else DeviceCPU()


def _rank_timeout(job: Job) -> float:
    """Seconds that a rank may wait for the others: half an hour, and a second for each step of a rank's rollouts."""
    if job.simulated_task is None:
        return 1800.0
    rollout = job.settings.rollout
    episodes = math.ceil(max(rollout.selection.episodes, rollout.final.episodes) / dist.get_world_size())
    return 1800.0 + episodes * ((rollout.max_steps or job.simulated_task.max_steps) + rollout.timeout)


def try_one_batch(job: Job, config: dict[str, Any]) -> None:
    """What `prepare_only` does once the data is ready. It writes nothing."""
    settings, trainer = job.settings, dict(job.settings.trainer)
    wants_auto = trainer.get("device_train_microbatch_size") == "auto"
    if resolve_device(settings.device).type != "cuda" and (wants_auto or "fp16" in settings.precision):
        log.info("Without CUDA here, fp16 and automatic microbatching are not tried.")
        trainer.pop("device_train_microbatch_size", None)
        job = replace(job, settings=replace(settings, precision="fp32", trainer=trainer))
    parts = build_parts(job)
    fresh_start(job, config, parts.model)
    batch = next(iter(ValidationLoader(job.data.valid or job.data.train, job.settings.dataloader.batch_size)))
    with torch.no_grad():
        outputs = parts.model.eval().eval_forward(parts.composer_device.batch_to_device(batch))
    log.info("Ready to train. One validation batch gave a loss of %.4f.", outputs["loss"].mean())


def launch(job: Job, config: dict[str, Any], on_named: Callable[[str], None]) -> RunFolder:
    """Train to the end. If the run's name had to be made up, `on_named` is told it."""
    settings, parts = job.settings, build_parts(job)
    keep_freed_memory()
    if dist.get_world_size() > 1:
        dist.initialize_dist(parts.composer_device, parts.options["dist_timeout"])
    name = settings.run_name
    if name is None:
        name = on_rank_zero(lambda: f"{job.task.name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}")
        on_named(name)
    folder, stop = RunFolder(settings.run_path(name)), StopRequest()
    try:
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            for message in _EXPECTED_WARNINGS:
                warnings.filterwarnings("ignore", message)
            # DDP then copies rank 0's weights and fitted statistics to the others.
            start = on_rank_zero(lambda: open_run(folder, job, {**config, "run_name": name}, parts.model, stack))
            log.info(
                "Run: %s\n  %d steps (%.1f epochs) of batch %d on %d x %s in %s",
                folder.path,
                job.timetable.total,
                job.timetable.total / job.timetable.epoch,
                settings.dataloader.batch_size,
                dist.get_world_size(),
                parts.device.type,
                parts.precision.precision,
            )
            stack.enter_context(stop.listening())
            Session(job, parts, folder, start, stop).run()
    except Interrupted:
        dist.barrier()  # Or the launcher, seeing one rank exit, would kill rank 0 while it finishes its files.
        stop.hand_over_to_submitit()
        raise
    dist.barrier()
    return folder
