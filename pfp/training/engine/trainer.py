"""Putting a job's parts together in a Composer Trainer, and running it."""

import logging
from contextlib import ExitStack, nullcontext, suppress
from typing import Any

from composer import Trainer
from composer.callbacks import CheckpointSaver, LRMonitor
from composer.core import Algorithm, Callback, DataSpec, Evaluator, Event, State
from composer.loggers import LoggerDestination
from composer.utils import dist

from pfp.core.errors import Interrupted, PfpError
from pfp.models.model import Model
from pfp.models.policy import Policy
from pfp.runs.folder import RunFolder
from pfp.runs.latest import LATEST
from pfp.training.algorithms.clipping import GradientClipping
from pfp.training.algorithms.ema import WarmupEMA
from pfp.training.algorithms.reduction import SteadyReduction
from pfp.training.callbacks.action_errors import ActionErrors
from pfp.training.callbacks.bundles import BundleWriter
from pfp.training.callbacks.checkpoints import AtomicSaver, RunRecorder
from pfp.training.callbacks.data_parallel import DataParallel
from pfp.training.callbacks.extras import EarlyEnd, LeaseCheck, NoStoredCode, ReseedEverything
from pfp.training.callbacks.fast_pass import FastPass
from pfp.training.callbacks.grid import EvaluationGrid
from pfp.training.callbacks.progress import Progress
from pfp.training.callbacks.reports import ValidationReporter
from pfp.training.callbacks.rollouts import RolloutCallback
from pfp.training.callbacks.step import FasterLayers, FiniteLoss, KeepConfiguredRates, Reseed
from pfp.training.cluster.grid_jobs import GridLauncher
from pfp.training.cluster.ranks import on_rank_zero
from pfp.training.config.timetable import last_step
from pfp.training.dataloading.loaders import TrainLoader, ValidationLoader
from pfp.training.engine.composer_quirks import building_a_trainer, plain_path
from pfp.training.engine.idle_work import skip_idle_work
from pfp.training.engine.parts import TrainerParts
from pfp.training.engine.user_objects import changes_the_model, stored_apart
from pfp.training.job import TrainingJob
from pfp.training.loggers.metrics_log import MetricsLog
from pfp.training.loggers.wandb import WandBLogger
from pfp.training.optimization import build_schedule
from pfp.training.start import StartingPoint

log = logging.getLogger(__name__)


class RunTrainer:
    """One process's share of a run, from its starting point to its end or its interruption. `held` must outlast it."""

    def __init__(
        self, job: TrainingJob, parts: TrainerParts, folder: RunFolder, start: StartingPoint, held: ExitStack
    ) -> None:
        self._job = job
        self._parts = parts
        self._folder = folder
        self._start = start
        self._record = start.record
        self._stop = job.extras.stop
        self._load_path = str(held.enter_context(plain_path(start.checkpoint))) if start.checkpoint else None
        settings = job.settings
        model = parts.model
        model.description["trained_on"] = sorted({*model.description["trained_on"], *start.record.inherited})
        model.description["run_id"] = start.record.wandb_id

        self._ema = WarmupEMA(model, **vars(settings.ema)) if settings.use_ema else None
        self._wandb = WandBLogger(settings.wandb, start.record, folder.path, model) if settings.log_wandb else None
        self._metrics = MetricsLog(folder.path, settings.log_interval, self._wandb.log_row if self._wandb else None)
        self._bundles = self._bundle_writer()
        self._rollouts = self._rollout_callback()
        self._grid = self._evaluation_grid()
        self._loader = self._train_loader()
        self._schedule = build_schedule(parts.optimizer, settings.lr_scheduler, start.record.durations, model)
        keep = settings.save_num_checkpoints_to_keep
        plain_folder = held.enter_context(plain_path(folder.path))
        self._saver = AtomicSaver(folder, plain_folder, start.record, job.timetable, keep, parts.extras)

    def run(self) -> None:
        """Train to the end, evaluate, and write `final/`. Raises `Interrupted` if it is stopped first."""
        extras = self._parts.extras
        algorithms = [*self._algorithms(), *extras.algorithms.values()]
        loggers = [*self._loggers(), *extras.loggers.values()]
        # Composer resumes by the first saver that it finds, and pfp's must come after all that has state.
        other_savers = [callback for callback in extras.callbacks.values() if isinstance(callback, CheckpointSaver)]
        other_callbacks = [callback for callback in extras.callbacks.values() if callback not in other_savers]
        callbacks = [*self._callbacks(), *other_callbacks, self._saver, *other_savers]
        if self._start.checkpoint:
            for saver in other_savers:  # It saves the steps since the checkpoint again.
                saver.overwrite = True
        try:
            with stored_apart(extras.by_key):
                layers = _tensor_shapes(self._parts.model)
                with building_a_trainer():
                    self._build_trainer(algorithms, callbacks, loggers)
                self._run_trainer(layers)
        finally:
            self._parts.precision.close()

    def _build_trainer(
        self, algorithms: list[Algorithm], callbacks: list[Callback], loggers: list[LoggerDestination]
    ) -> None:
        parts = self._parts
        is_one_node = dist.get_world_size() == dist.get_local_world_size()
        self.trainer = Trainer(
            model=parts.model,
            train_dataloader=_data_spec(self._loader),
            eval_dataloader=self._evaluator(),
            max_duration=f"{self._job.timetable.total}ba",
            optimizers=parts.optimizer,
            schedulers=self._schedule,
            step_schedulers_every_batch=True,
            algorithms=algorithms,
            callbacks=callbacks,
            loggers=loggers,
            run_name=self._folder.path.name,
            # With several nodes, autoresume has each delete one and the same signal file, which fails on a shared disk.
            # With no local checkpoint, it would take an unchecked one from a logger.
            autoresume=is_one_node and (self._folder.path / LATEST).exists(),
            load_path=self._load_path,
            spin_dataloaders=False,
            device=parts.composer_device,
            precision="fp32",  # Until MixedPrecision says otherwise.
            seed=self._job.settings.seed,
            **{"progress_bar": False, **parts.options},
        )
        skip_idle_work(self.trainer, is_watched=bool(parts.extras.by_key or parts.options.get("log_traces")))
        parameter_count = sum(parameter.numel() for parameter in parts.model.parameters())
        self.trainer.logger.log_hyperparameters({"parameters": parameter_count})

    def _run_trainer(self, layers: dict[str, Any]) -> None:
        try:
            if _tensor_shapes(self._parts.model) != layers:
                raise changes_the_model("One of the algorithms or callbacks")
            final_step = self._train_and_evaluate()
        except (Interrupted, PfpError):
            with suppress(OSError):  # A full disk may be what stopped the run.
                self._metrics.finish(self.trainer.logger)
            raise
        else:
            self._metrics.finish(self.trainer.logger)
            if dist.get_global_rank() == 0:
                self._record.finished = True
                self._record.stopped_at = final_step if final_step < self._job.timetable.total else None
                self._record.selection_metric = self._bundles.best_value()
                self._folder.write_record(self._record)
        finally:
            self.trainer.engine.close()  # Trainer.close also waits for the other ranks, which may be gone.

    def _train_and_evaluate(self) -> int:
        """Return the step of the final model."""
        state = self.trainer.state
        if state.timestamp.batch < last_step(state):
            self.trainer.fit()
        final_step = int(state.timestamp.batch)
        if final_step < self._job.timetable.total:
            log.info("A callback has ended training at step %d of %d.", final_step, self._job.timetable.total)
            self._saver.save(state)  # It may have done so at an epoch's end, after that step's save.

        if self._rollouts:
            self._rollouts.finish(state, self.trainer.logger)
        self._bundles.write("final", final_step)
        if self._grid:
            self._grid.finish(final_step)
        if self._rollouts:  # Last, so that the model is there. Repeating the command plays the episodes again.
            on_rank_zero(self._rollouts.require_whole_score)
        return final_step

    def _train_loader(self) -> TrainLoader:
        settings = self._job.settings
        windows = self._job.data.train
        return TrainLoader(windows, settings.dataloader, self._job.timetable, settings.seed, self._parts.device)

    def _evaluator(self) -> Evaluator | None:
        job = self._job
        if job.data.valid is None:
            return None

        def is_due(state: State, event: Event) -> bool:
            return event == Event.BATCH_END and job.timetable.due(int(state.timestamp.batch), job.timetable.validation)

        loader = ValidationLoader(
            job.data.valid, job.settings.dataloader.chosen_batch_size, job.settings.validation.max_windows
        )
        return Evaluator(
            label="valid",
            dataloader=_data_spec(loader),
            eval_interval=is_due,
            device_eval_microbatch_size=self._parts.options.get("device_train_microbatch_size"),
        )

    def _bundle_writer(self) -> BundleWriter:
        return BundleWriter(
            self._parts.model,
            self._folder.path,
            self._job.settings.bundle,
            self._job.timetable,
            averaged=self._ema.applied if self._ema else nullcontext,
            chosen_by_rollouts=self._has_rollouts,
        )

    @property
    def _has_rollouts(self) -> bool:
        return bool(self._job.simulated_task and self._job.settings.rollout.episodes)

    def _action_errors(self) -> ActionErrors | None:
        model = self._parts.model
        valid = self._job.data.valid
        if self._has_rollouts or valid is None or not (isinstance(model, Policy) and model.spec.has_actions):
            return None
        return ActionErrors(model, valid, self._job.settings.validation.max_windows)

    def _rollout_callback(self) -> RolloutCallback | None:
        task = self._job.simulated_task
        if task is None:
            return None
        return RolloutCallback(task, self._job.settings.rollout, self._job.timetable, self._bundles, self._stop)

    def _evaluation_grid(self) -> EvaluationGrid | None:
        settings = self._job.settings
        if not settings.grid.episodes:
            return None
        launcher = GridLauncher(settings.grid, settings.rollout, settings.device, settings.plugins)
        return EvaluationGrid(settings.grid, launcher, self._folder.path, self._metrics.merge, self._stop.is_set)

    def _algorithms(self) -> list[Algorithm]:
        algorithms: list[Algorithm] = [self._parts.precision]
        if self._ema:
            algorithms.append(self._ema)
        max_norm = self._job.settings.grad_clip_norm
        if max_norm is not None:
            algorithms.append(GradientClipping(self._parts.model, max_norm, self._parts.graphs))
        # Without its deterministic mode a GPU sums in any order anyway, and the search would only slow it down.
        repeats_exactly = self._parts.device.type == "cpu" or self._parts.options.get("deterministic_mode")
        may_leave_weights_unused = dist.get_world_size() > 1 and self._parts.model.plugins
        if (dist.get_world_size() > 2 and repeats_exactly) or may_leave_weights_unused:
            algorithms.append(SteadyReduction())
        return algorithms

    def _callbacks(self) -> list[Callback]:
        """List pfp's own, but for the saver, in the order in which they run."""
        settings = self._job.settings
        extras = self._parts.extras
        model = self._parts.model
        graphs = self._parts.graphs
        is_float32_on_cpu = self._parts.device.type == "cpu" and self._parts.precision.precision == "fp32"
        callbacks = [
            NoStoredCode(),
            FiniteLoss(),
            LeaseCheck(extras.remote_copy) if extras.remote_copy else None,
            FastPass(model, settings.compile, graphs, bool(settings.cuda_graphs))
            if settings.compile or graphs
            else None,
            FasterLayers(model) if is_float32_on_cpu and not settings.compile else None,
            DataParallel(model) if dist.get_world_size() > 1 else None,
            self._loader,
            Reseed(settings.seed, self._parts.device),
            ReseedEverything(settings.seed, self._parts.device.type) if extras.by_key else None,
            KeepConfiguredRates(self._parts.optimizer, self._schedule),
            LRMonitor(),
            Progress(self._job.timetable.total),
            RunRecorder(model.description, self._record),
            EarlyEnd(self._job.timetable.total),
            ValidationReporter(model, self._job.data, self._folder.path),
            self._action_errors(),
            self._bundles,
            self._rollouts,
            self._grid,
        ]
        return [callback for callback in callbacks if callback is not None]

    def _loggers(self) -> list[LoggerDestination]:
        return [self._metrics, self._wandb] if self._wandb else [self._metrics]


def _tensor_shapes(model: Model) -> dict[str, Any]:
    return {name: tensor.shape for name, tensor in model.state_dict().items()}


def _data_spec(loader: Any) -> DataSpec:
    return DataSpec(loader, get_num_samples_in_batch=lambda batch: len(batch["key"]))
