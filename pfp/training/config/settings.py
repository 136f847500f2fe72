"""The keys of `pfp train`, typed and checked. Their defaults and meanings are in conf/train.yaml."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError, require_choice, require_count, require_extra
from pfp.data.settings import DataSettings
from pfp.evaluation.settings import RolloutSettings
from pfp.runs.naming import check_run_name, run_path
from pfp.sim.reaching import GOAL_SOURCES
from pfp.training.config.timetable import Timetable, in_batches

PRECISIONS = ("auto", "fp32", "tf32", "bf16", "fp16", "cuda_fp16", "amp_bf16", "amp_fp16")

_USUAL_SAVE_INTERVAL = "0.1dur"
_LONGEST_UNSAVED = 180.0  # s


@dataclass
class LoaderSettings:
    batch_size: int | None
    num_workers: int | None
    prefetch_factor: int
    pin_memory: bool | None
    resident: bool | None

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            require_count("dataloader.batch_size", self.batch_size)
        require_count("dataloader.num_workers", self.num_workers or 0, minimum=0)
        require_count("dataloader.prefetch_factor", self.prefetch_factor)

    @property
    def chosen_batch_size(self) -> int:
        assert self.batch_size, "The recipe chooses it, once the data is known."
        return self.batch_size


@dataclass
class ScheduleSettings:
    name: str
    num_warmup_steps: int

    def __post_init__(self) -> None:
        require_count("lr_scheduler.num_warmup_steps", self.num_warmup_steps, minimum=0)


@dataclass
class EmaSettings:
    power: float
    max_decay: float
    half_life: int | None = None

    def __post_init__(self) -> None:
        if self.half_life is not None:
            require_count("ema.half_life", self.half_life)
        if not (self.power > 0 and 0 <= self.max_decay < 1):
            raise PfpError(f"ema.power must be above 0 and ema.max_decay from 0 to below 1, but they are {self}.")


@dataclass
class BundleSettings:
    interval: str | None
    at_start: bool
    embed_backbone: bool


@dataclass
class ValidationSettings:
    interval: str
    max_windows: int | None

    def __post_init__(self) -> None:
        if self.max_windows is not None:
            require_count("validation.max_windows", self.max_windows)


@dataclass
class TrainRolloutSettings(RolloutSettings):
    """`episodes` from `selection_seed` choose the best model; `final_episodes` from `first_seed` score the last."""

    interval: str = "0.5dur"
    final_episodes: int | None = None
    selection_seed: int = 0
    metric: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("rollout.selection_seed", self.selection_seed, minimum=0)
        require_count("rollout.final_episodes", self.final_episodes or 0, minimum=0)
        selection = self.selection.seeds
        final = self.final.seeds
        if max(selection.start, final.start) < min(selection.stop, final.stop):
            raise PfpError(
                f"The seeds that choose best/ ({selection.start} to {selection.stop - 1}) overlap the reported "
                f"ones ({final.start} to {final.stop - 1}). Change rollout.selection_seed or rollout.first_seed."
            )

    @property
    def plays_episodes(self) -> bool:
        return bool(self.selection.episodes or self.final.episodes)

    @property
    def selection(self) -> RolloutSettings:
        return replace(self._shared(), first_seed=self.selection_seed, videos=min(self.videos, 1))

    @property
    def final(self) -> RolloutSettings:
        usual = RolloutSettings.episodes if self.episodes else 0
        return replace(self._shared(), episodes=usual if self.final_episodes is None else self.final_episodes)

    def _shared(self) -> RolloutSettings:
        return RolloutSettings(**{field.name: getattr(self, field.name) for field in fields(RolloutSettings)})


@dataclass
class GridSettings:
    episodes: int
    planner: list[str]
    goal_source: list[str]
    goal_steps: list[int]
    proprio_weight: list[float]
    launcher: str
    jobs: int
    submitit: dict[str, Any]

    def __post_init__(self) -> None:
        require_count("grid.episodes", self.episodes, minimum=0)
        require_count("grid.jobs", self.jobs)
        require_choice("grid.launcher", self.launcher, ("local", "submitit"))
        for name in self.goal_source:
            require_choice("One of grid.goal_source", name, GOAL_SOURCES)
        if min([1, *self.goal_steps]) < 1 or min([0, *self.proprio_weight]) < 0:
            raise PfpError("grid.goal_steps must be at least 1, and grid.proprio_weight at least 0.")
        if self.episodes and self.launcher == "submitit":
            require_extra("grid.launcher=submitit", "slurm", "submitit")


@dataclass
class LanguageSettings:
    encoder: str | None
    size: int
    noise: float


@dataclass
class WandBSettings:
    project: str
    entity: str | None
    id: str | None
    mode: str | None
    job_type: str | None
    tags: list[str]
    watch: bool

    def __post_init__(self) -> None:
        if self.mode is not None:
            require_choice("wandb.mode", self.mode, ("online", "offline", "disabled"))


@dataclass(frozen=True)
class StepSettings:
    """What decides how one training step may be run. `optimizer` is its class's import path."""

    cuda_graphs: bool | None
    optimizer: str
    batch_size: int
    trainer: dict[str, Any]
    watches_gradients: bool


@dataclass
class ModelSettings:
    """The keys from which a model's constructor is called."""

    model: dict[str, Any]
    backbone: dict[str, Any]
    denoiser: dict[str, Any]
    planner: dict[str, Any]
    language: LanguageSettings
    n_action_steps: int | None


@dataclass
class TrainSettings(ModelSettings, DataSettings):
    dataloader: LoaderSettings

    seed: int
    epochs: int | None
    max_duration: str | None
    optimizer: dict[str, Any]
    lr_scheduler: ScheduleSettings
    grad_clip_norm: float | None
    use_ema: bool
    ema: EmaSettings
    precision: str
    compile: bool
    cuda_graphs: bool | None
    device: str
    trainer: dict[str, Any]
    callbacks: dict[str, Any]
    algorithms: dict[str, Any]
    loggers: dict[str, Any]

    run_name: str | None
    ckpt_dir: str
    remote_dir: str | None
    save_each_n_epochs: int | None
    save_interval: str | None
    save_num_checkpoints_to_keep: int
    bundle: BundleSettings
    load_path: str | None
    reinitialize: list[str] | None
    resume_from: str | None
    prepare_only: bool

    validation: ValidationSettings
    rollout: TrainRolloutSettings
    grid: GridSettings
    log_interval: int
    log_wandb: bool
    wandb: WandBSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("n_action_steps", "epochs", "log_interval", "save_each_n_epochs"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.n_action_steps and self.n_pred_steps and self.n_action_steps > self.n_pred_steps:
            raise PfpError(f"n_action_steps={self.n_action_steps} is more than n_pred_steps={self.n_pred_steps}.")
        if not 0 <= self.seed < 2**31:
            raise PfpError(f"seed must be from 0 to 2**31 - 1, but is {self.seed}.")
        require_choice("precision", self.precision, PRECISIONS)
        if self.grad_clip_norm is not None and not self.grad_clip_norm > 0:
            raise PfpError(f"grad_clip_norm must be above 0, or null for no clipping, but is {self.grad_clip_norm}.")
        if self.save_num_checkpoints_to_keep != -1:
            require_count("save_num_checkpoints_to_keep, unless it is -1 for all,", self.save_num_checkpoints_to_keep)
        if self.load_path and self.resume_from:
            raise PfpError("Give load_path (weights only) or resume_from (the whole state), not both.")
        if self.reinitialize and not self.load_path:
            raise PfpError("reinitialize names the parts that are not taken from load_path, which is not set.")
        if self.run_name is not None:
            check_run_name(self.run_name)
        self.timetable(1)  # Refuses a time that is written wrongly.

    @property
    def step(self) -> StepSettings:
        return StepSettings(
            cuda_graphs=self.cuda_graphs,
            optimizer=self.optimizer["_target_"],
            batch_size=self.dataloader.chosen_batch_size,
            trainer=self.trainer,
            watches_gradients=self.log_wandb and self.wandb.watch,
        )

    def run_path(self, run_name: str) -> Path:
        return run_path(self.ckpt_dir, run_name)

    def timetable(self, windows: int) -> Timetable:
        """Turn every duration into batches, for a training set of this many windows."""
        batch_size = self.dataloader.batch_size or 1  # Until the recipe has chosen, the times are only checked.
        epoch = math.ceil(windows / batch_size)
        units = {"ba": 1.0, "ep": float(epoch), "sp": 1 / batch_size}
        total = in_batches("max_duration", self.max_duration or f"{self.epochs or 1}ep", units)
        units["dur"] = total

        save_interval = self.save_interval
        if not save_interval and self.save_each_n_epochs:
            save_interval = f"{self.save_each_n_epochs}ep"
        return Timetable(
            epoch=epoch,
            total=total,
            save=in_batches("save_interval", save_interval or _USUAL_SAVE_INTERVAL, units),
            save_seconds=math.inf if save_interval else _LONGEST_UNSAVED,
            validation=in_batches("validation.interval", self.validation.interval, units),
            rollout=in_batches("rollout.interval", self.rollout.interval, units),
            bundle=in_batches("bundle.interval", self.bundle.interval, units) if self.bundle.interval else None,
        )
