"""Telling the settings that define an experiment from those that only say how it is run."""

import json
from collections.abc import Collection, Mapping
from typing import Any

# A key stands for everything under it. The data and the duration are compared on their own terms.
HARMLESS = (
    "bundle",
    "ckpt_dir",
    "compile",
    "data_path",
    "dataloader.num_workers",
    "dataloader.pin_memory",
    "dataloader.prefetch_factor",
    "dataset.allow_missing_chunks",
    "dataset.cache",
    "device",
    "epochs",
    "grid",
    "hydra",
    "log_interval",
    "log_wandb",
    "max_duration",
    "plugins",
    "prepare_only",
    "rollout.final_episodes",
    "rollout.first_seed",
    "rollout.in_process",
    "rollout.interval",
    "rollout.num_envs",
    "rollout.timeout",
    "rollout.videos",
    "run_name",
    "save_each_n_epochs",
    "save_interval",
    "save_num_checkpoints_to_keep",
    "trainer.console_log_interval",
    "trainer.console_stream",
    "trainer.device_train_microbatch_size",
    "trainer.dist_timeout",
    "trainer.log_to_console",
    "trainer.log_traces",
    "trainer.progress_bar",
    "trainer.python_log_level",
    "validation",
    "wandb",
)
# What a new run may change as well, when it branches from another's checkpoint.
FREE_IN_A_BRANCH = (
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
# Keys of world models, which the settings of a policy from before there were any lack.
_ADDED = ("dataset.frameskip", "planner")


def is_under(key: str, prefixes: Collection[str]) -> bool:
    return any(key == prefix or key.startswith((f"{prefix}.", f"{prefix}/")) for prefix in prefixes)


def changes(old: Mapping[str, Any], new: Mapping[str, Any], free: Collection[str] = HARMLESS) -> list[str]:
    """A line for each key outside `free` whose value differs between two nested configs."""
    before, after = flatten(old), flatten(new)
    return [
        f"  {key}: was {_shown(before.get(key))}, is now {_shown(after.get(key))}"
        for key in sorted({*before, *after})
        if before.get(key) != after.get(key)
        and not is_under(key, free)
        and (key in before or not is_under(key, _ADDED))
    ]


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in config.items():
        flat.update(flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value})
    return flat
