"""The arguments that a user passes on to Composer's Trainer."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from composer import Trainer
from composer.distributed import DDPSyncStrategy

from pfp.core.errors import PfpError, require_choice, require_count, suggest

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
    """Check the `trainer.*` keys, and return those that are set."""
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
