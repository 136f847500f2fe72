"""Putting a job's parts together in a Composer Trainer."""

import inspect
import os
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import torch
from composer import Trainer
from composer.algorithms import GradientClipping
from composer.callbacks import LRMonitor
from composer.core import Algorithm, Callback, DataSpec, Evaluator, Event
from composer.devices import Device
from composer.distributed import DDPSyncStrategy
from composer.loggers import LoggerDestination
from composer.utils import dist
from torch.optim import Optimizer

from pfp.core.errors import Interrupted, PfpError, require_choice, require_count, suggest
from pfp.models.model import Model
from pfp.runs.folder import RunFolder
from pfp.training.algorithms.ema import WarmupEMA
from pfp.training.algorithms.precision import MixedPrecision
from pfp.training.algorithms.reduction import SteadyReduction
from pfp.training.callbacks.bundles import BundleWriter
from pfp.training.callbacks.checkpoints import AtomicSaver, RunRecorder
from pfp.training.callbacks.grid import EvaluationGrid
from pfp.training.callbacks.reviews import ReviewCallback
from pfp.training.callbacks.rollouts import RolloutCallback
from pfp.training.callbacks.step import Compile, FiniteLoss, KeepConfiguredRates, Progress, Reseed
from pfp.training.job import Job
from pfp.training.loaders import TrainLoader, ValidationLoader
from pfp.training.loggers.metrics_log import MetricsLog
from pfp.training.loggers.wandb import WandBLogger
from pfp.training.optimization import build_schedule
from pfp.training.ranks import on_rank_zero
from pfp.training.start import Start
from pfp.training.stopping import StopRequest

# Of the Trainer's arguments, those that `trainer.*` may set. pfp has its own keys for the rest, or relies on them.
_OPEN_ARGUMENTS = (
    "compile_config",
    "console_log_interval",
    "console_stream",
    "ddp_sync_strategy",
    "deterministic_mode",
    "device_train_microbatch_size",
    "dist_timeout",
    "eval_subset_num_batches",
    "log_to_console",
    "log_traces",
    "progress_bar",
    "python_log_level",
)


def trainer_options(config: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """The `trainer.*` keys that are set."""
    for key in config:
        if key in inspect.signature(Trainer).parameters and key not in _OPEN_ARGUMENTS:
            raise PfpError(f"trainer.{key} is set by pfp. Under trainer you may set: {', '.join(_OPEN_ARGUMENTS)}.")
        if key not in _OPEN_ARGUMENTS:
            raise PfpError(f"trainer.{key} is not an argument of Composer's Trainer. {suggest(key, _OPEN_ARGUMENTS)}")
    options = {key: value for key, value in config.items() if value is not None}
    if "ddp_sync_strategy" in options:
        require_choice(
            "trainer.ddp_sync_strategy", options["ddp_sync_strategy"], [item.value for item in DDPSyncStrategy]
        )
    microbatch = options.get("device_train_microbatch_size", 1)
    if not (microbatch == "auto" and device.type == "cuda"):
        require_count("trainer.device_train_microbatch_size (`auto` needs CUDA)", microbatch)
    return options


@dataclass
class Parts:
    """What is built, and so checked, before the run folder is touched."""

    model: Model
    optimizer: Optimizer
    precision: MixedPrecision
    device: torch.device
    composer_device: Device
    options: dict[str, Any]


class Session:
    """One process's part in a run, from its start to its end or its interruption."""

    def __init__(self, job: Job, parts: Parts, folder: RunFolder, start: Start, stop: StopRequest) -> None:
        settings, timetable, model = job.settings, job.timetable, parts.model
        self._job, self._folder, self._record = job, folder, start.record
        self._precision = parts.precision
        model.description["trained_on"] = sorted({*model.description["trained_on"], *start.record.inherited})
        model.description["run_id"] = start.record.wandb_id

        algorithms: list[Algorithm] = [parts.precision]
        ema = WarmupEMA(model, settings.ema.power, settings.ema.max_decay) if settings.use_ema else None
        if ema:
            algorithms.append(ema)
        if settings.grad_clip_norm is not None:
            algorithms.append(GradientClipping("norm", settings.grad_clip_norm))
        if dist.get_world_size() > 2:
            algorithms.append(SteadyReduction())

        wandb = WandBLogger(settings.wandb, start.record, folder.path, model) if settings.log_wandb else None
        self._metrics = MetricsLog(folder.path, settings.log_interval, wandb.log_row if wandb else None)
        loggers: list[LoggerDestination] = [self._metrics, *([wandb] if wandb else [])]

        pin = parts.device.type == "cuda" if settings.dataloader.pin_memory is None else settings.dataloader.pin_memory
        loader = TrainLoader(job.data.train, settings.dataloader, timetable, settings.seed, pin)
        schedule = build_schedule(parts.optimizer, settings.lr_scheduler, start.record.durations)
        self._bundles = BundleWriter(job, model, folder.path, ema.applied if ema else nullcontext)
        task = job.simulated_task
        self._rollouts = RolloutCallback(job, task, self._bundles, stop) if task else None
        self._grid = (
            EvaluationGrid(settings, folder.path, self._metrics.merge, stop.is_set) if settings.grid.episodes else None
        )
        callbacks: list[Callback] = [
            FiniteLoss(),
            *([Compile(model)] if settings.compile else []),
            loader,
            Reseed(settings.seed, parts.device),
            KeepConfiguredRates(parts.optimizer, schedule),
            LRMonitor(),
            Progress(timetable.total),
            RunRecorder(model.description, start.record),
            ReviewCallback(model, job.data, folder.path),
            self._bundles,
            *filter(None, [self._rollouts, self._grid]),
            AtomicSaver(folder, start.record, timetable, settings.save_num_checkpoints_to_keep, stop),
        ]
        self.trainer = Trainer(
            model=model,
            train_dataloader=_data_spec(loader),
            eval_dataloader=_evaluator(job, parts.options),
            max_duration=f"{timetable.total}ba",
            optimizers=parts.optimizer,
            schedulers=schedule,
            step_schedulers_every_batch=True,
            algorithms=algorithms,
            callbacks=callbacks,
            loggers=loggers,
            run_name=folder.path.name,
            # With several nodes, autoresume has each delete one and the same signal file, which fails on a shared disk.
            autoresume=dist.get_world_size() == dist.get_local_world_size(),
            load_path=str(start.checkpoint) if start.checkpoint else None,
            spin_dataloaders=False,
            device=parts.composer_device,
            precision="fp32",  # Until MixedPrecision says otherwise.
            seed=settings.seed,
            **{"progress_bar": False, **parts.options},
        )
        if not os.environ.get("ENGINE_DEBUG"):  # Composer formats 150 messages a step, and only then looks at this.
            self.trainer.engine._debug_log = lambda event, msg: None  # type: ignore[method-assign]
        self.trainer.logger.log_hyperparameters({"parameters": sum(item.numel() for item in model.parameters())})

    def run(self) -> None:
        """Train to the end, evaluate, and write `final/`. Raises `Interrupted` if it was stopped first."""
        state, logger, total = self.trainer.state, self.trainer.logger, self._job.timetable.total
        try:
            if state.timestamp.batch < total:
                self.trainer.fit()
            if self._rollouts:
                self._rollouts.finish(state, logger)
            self._bundles.write("final", total)
            if self._grid:
                self._grid.finish(total)
            if self._rollouts:  # Last, so that the model is there. Repeating the command plays the episodes again.
                on_rank_zero(self._rollouts.require_whole_score)
        except (Interrupted, PfpError):
            with suppress(OSError):  # A full disk may be what stopped the run.
                self._metrics.finish(logger)
            raise
        else:
            self._metrics.finish(logger)
            if dist.get_global_rank() == 0:
                self._record.finished, self._record.selection_metric = True, self._bundles.best_value()
                self._folder.write_record(self._record)
        finally:
            self._precision.close()
            self.trainer.engine.close()  # Trainer.close also waits for the other ranks, which may be gone.


def _data_spec(loader: Any) -> DataSpec:
    return DataSpec(loader, get_num_samples_in_batch=lambda batch: len(batch["key"]))


def _evaluator(job: Job, options: Mapping[str, Any]) -> Evaluator | None:
    if job.data.valid is None:
        return None
    timetable = job.timetable
    return Evaluator(
        label="valid",
        dataloader=_data_spec(
            ValidationLoader(job.data.valid, job.settings.dataloader.batch_size, job.settings.validation.max_windows)
        ),
        eval_interval=lambda state, event: (
            event == Event.BATCH_END and timetable.due(int(state.timestamp.batch), timetable.validation)
        ),
        device_eval_microbatch_size=options.get("device_train_microbatch_size"),
    )
