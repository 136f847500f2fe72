"""Telling the settings that define an experiment from those that only say how it is run."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from pfp.core.config_keys import flatten, is_under

# A key stands for everything under it. These belong to a machine or a command, so a continued run keeps none of them.
OF_THE_COMMAND = (
    "callbacks",
    "ckpt_dir",
    "compile",
    "cuda_graphs",
    "dataloader.num_workers",
    "dataloader.pin_memory",
    "dataloader.prefetch_factor",
    "dataloader.resident",
    "dataset.cache",
    "device",
    "grid.jobs",
    "grid.launcher",
    "grid.submitit",
    "hydra",
    "log_wandb",
    "loggers",
    "plugins",
    "precision",
    "prepare_only",
    "remote_dir",
    "rollout.in_process",
    "rollout.num_envs",
    "rollout.timeout",
    "run_name",
    "trainer.auto_log_hparams",
    "trainer.compile_config",
    "trainer.console_log_interval",
    "trainer.console_stream",
    "trainer.device_train_microbatch_size",
    "trainer.dist_timeout",
    "trainer.load_progress_bar",
    "trainer.log_to_console",
    "trainer.log_traces",
    "trainer.profiler",
    "trainer.progress_bar",
    "trainer.python_log_level",
    "wandb",
)
# These may change when a run continues. The data and the duration are compared on their own terms.
HARMLESS = (
    *OF_THE_COMMAND,
    "bundle",
    "data_path",
    "dataset.allow_missing_chunks",
    "epochs",
    "grid",
    "log_interval",
    "max_duration",
    "rollout.allow_errors",
    "rollout.final_episodes",
    "rollout.first_seed",
    "rollout.interval",
    "rollout.videos",
    "save_each_n_epochs",
    "save_interval",
    "save_num_checkpoints_to_keep",
    "validation.interval",
)
# What a new run may change as well, when it branches from another's checkpoint.
FREE_IN_A_BRANCH = (
    "algorithms",
    "grad_clip_norm",
    "load_path",
    "lr_scheduler",
    "optimizer.lr",
    "optimizer.weight_decay",
    "reinitialize",
    "resume_from",
    "rollout",
    "seed",
)


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any], free: Collection[str] = HARMLESS) -> list[str]:
    """List the keys outside `free` whose values differ between two nested configs."""
    before = flatten(old)
    after = flatten(new)
    return [key for key in sorted({*before, *after}) if before.get(key) != after.get(key) and not is_under(key, free)]


def changes(old: Mapping[str, Any], new: Mapping[str, Any], free: Collection[str] = HARMLESS) -> list[str]:
    """Word each of `changed_keys` as a line of a message."""
    before = flatten(old)
    after = flatten(new)
    keys = changed_keys(old, new, free)
    return [f"  {key}: was {_shown(before.get(key))}, is now {_shown(after.get(key))}" for key in keys]


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
