"""Building, and so checking, the model, optimizer and device before the run's folder is touched."""

import pfp.models.composer_import  # noqa: F401  # isort: skip  # It must come before Composer.

import math
import os
import shutil
from dataclasses import dataclass
from typing import Any

import torch
from composer.devices import Device
from composer.utils import dist, reproducibility
from torch.optim import Optimizer

from pfp.control.choice import controller_for
from pfp.core.errors import PfpError, require_choice
from pfp.core.processes import usable_cores
from pfp.models.model import Model
from pfp.nets.frozen_weights import Frozen, frozen_parts
from pfp.tasks.base import SimulatedTask
from pfp.tensors.cuda_graphs import CudaGraphs
from pfp.tensors.devices import resolve_device
from pfp.training.algorithms.precision import MixedPrecision
from pfp.training.config.settings import TrainRolloutSettings
from pfp.training.dataloading.cached_features import use_cached_features
from pfp.training.engine.composer_device import composer_device_for
from pfp.training.engine.extras import Extras
from pfp.training.engine.graph_choice import uses_cuda_graphs
from pfp.training.engine.trainer_options import trainer_options
from pfp.training.engine.user_objects import checked, require_watched_metrics
from pfp.training.initialization.model import build_model
from pfp.training.job import TrainingJob
from pfp.training.optimization import SCHEDULES, build_optimizer, replay_updates

_RANK_TIMEOUT = 1800.0  # s, beside the time for rollouts.


@dataclass
class TrainerParts:
    """`options` are the user's `trainer.*` arguments."""

    model: Model
    optimizer: Optimizer
    precision: MixedPrecision
    device: torch.device
    composer_device: Device
    options: dict[str, Any]
    extras: Extras
    graphs: CudaGraphs | None


def build_parts(job: TrainingJob) -> TrainerParts:
    settings = job.settings
    if settings.trainer.get("deterministic_mode"):
        # Before the GPU's first use, when cuBLAS reads CUBLAS_WORKSPACE_CONFIG. The Trainer would set it too late.
        reproducibility.configure_deterministic_mode()
    device = resolve_device(settings.device)
    _prepare_ranks(settings.dataloader.chosen_batch_size, settings.device, device)
    if settings.compile:
        _require_compiler(device)
    extras = checked(job.extras)
    require_choice("lr_scheduler.name", settings.lr_scheduler.name, SCHEDULES)
    options = trainer_options(settings.trainer, extras.trainer_objects, device)
    options.setdefault("dist_timeout", _rank_timeout(job.simulated_task, settings.rollout))
    if job.declaration.couples_samples:
        microbatch_size = options.get("device_train_microbatch_size")
        _require_whole_batches(settings.dataloader.chosen_batch_size, microbatch_size, job.declaration.joins_ranks)
    composer_device = composer_device_for(device)

    model = build_model(job).to(device)
    for part in frozen_parts(model).values() if job.stored_model else ():
        if isinstance(part, Frozen):
            part.weights()  # Now, so that a source that has moved leaves a finished run as it is.
    if settings.lr_scheduler.name == "model":
        model.schedule(job.timetable.total)  # For its refusal.
    if job.simulated_task:  # Now, and not at the first rollout.
        acting_spec = controller_for(model, **settings.rollout.for_controller).spec
        job.simulated_task.for_model(model.description["trained_on"]).check_spec(acting_spec)
    require_watched_metrics(extras, list(model.get_metrics()) if job.data.valid else [])
    precision = MixedPrecision(settings.precision, device, model)
    has_graphs = uses_cuda_graphs(settings.step, device, precision.precision, extras, model.plugins)
    moves_agent = bool(settings.dataset.rigid_motion.translation)
    use_cached_features(model, job.data, job.task, moves_agent)

    optimizer = build_optimizer(settings.optimizer, model.parameter_groups())
    graphs = CudaGraphs(device) if has_graphs else None
    if graphs:
        replay_updates(optimizer, graphs)
    return TrainerParts(model, optimizer, precision, device, composer_device, options, extras, graphs)


def _prepare_ranks(batch_size: int, device_name: str, device: torch.device) -> None:
    ranks = dist.get_world_size()
    if batch_size % ranks:
        raise PfpError(
            f"dataloader.batch_size={batch_size} is the batch of all ranks together, and {ranks} ranks do not "
            "divide it."
        )
    if ranks > 1 and (device.type == "mps" or ":" in device_name):
        raise PfpError(f"Several ranks cannot share device={device}. Set device=cuda or device=cpu.")
    if dist.get_local_world_size() > 1 and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(usable_cores())


def _require_compiler(device: torch.device) -> None:
    """On CUDA, Triton builds only its launchers with one, which are C."""
    variable, *usual = ("CC", "gcc", "clang") if device.type == "cuda" else ("CXX", "g++", "clang++")
    if device.type != "mps" and not any(map(shutil.which, [os.environ.get(variable, ""), *usual])):
        raise PfpError(
            f"On {device.type}, compile=true needs a compiler, and there is no {', '.join(usual)} or ${variable}."
        )


def _require_whole_batches(batch_size: int, microbatch_size: int | str | None, joins_ranks: bool) -> None:
    cause = "This model's loss couples the samples of a batch, so splitting the batch would change it."
    ranks = dist.get_world_size()
    if ranks > 1 and not joins_ranks:
        raise PfpError(f"{cause} Train on one rank.")
    if microbatch_size == "auto" or (isinstance(microbatch_size, int) and microbatch_size < batch_size // ranks):
        more_ranks = ", and if the batch does not fit, use more ranks" if joins_ranks else ""
        raise PfpError(f"{cause} Leave trainer.device_train_microbatch_size out{more_ranks}.")


def _rank_timeout(task: SimulatedTask | None, rollout: TrainRolloutSettings) -> float:
    """Return the seconds that a rank may wait for the others, allowing one for each step of a rank's rollouts."""
    if task is None:
        return _RANK_TIMEOUT
    episodes = math.ceil(max(rollout.selection.episodes, rollout.final.episodes) / dist.get_world_size())
    return _RANK_TIMEOUT + episodes * ((rollout.max_steps or task.max_steps) + rollout.timeout)
