"""The arguments that a user passes on to Composer's Trainer."""

import inspect
import logging
from collections.abc import Mapping
from typing import Any

import torch
from composer import Trainer
from composer.core import Time, TimeUnit
from composer.distributed import DDPSyncStrategy

from pfp.core.errors import PfpError, require_choice, require_count, suggest

_EXACT_RESUMING = "a resumed run equals an unbroken one"
_NO_RUN_LOST = "no kill or full disk loses a run"
_NO_STORED_CODE = "no checkpoint is loaded before it is known to hold no code"
_BUNDLES = "a bundle holds the model that was trained, and loads by itself"
_TRUE_RECORD = "a run's record says how it was trained"
_FAIR_VALIDATION = "validation uses held-out episodes, and the same windows each time"
_ANY_MACHINE = "a run continues on any device and any number of ranks"

# The arguments that pfp sets itself: the promise that each would break, and what to type instead.
_RESERVED = {
    "model": (_BUNDLES, "model="),
    "parallelism_config": (_ANY_MACHINE, "composer -n RANKS"),
    "train_dataloader": (_EXACT_RESUMING, "data_path= and dataloader.*"),
    "train_subset_num_batches": (_EXACT_RESUMING, "dataset.max_episodes= or max_duration="),
    "spin_dataloaders": (_EXACT_RESUMING, "nothing, as pfp's loader starts at any step"),
    "accumulate_train_batch_on_tokens": (_ANY_MACHINE, "nothing, as pfp's batches have no tokens"),
    "seed": (_EXACT_RESUMING, "seed="),
    "max_duration": (_TRUE_RECORD, "max_duration="),
    "scale_schedule_ratio": (_TRUE_RECORD, "max_duration="),
    "optimizers": (_TRUE_RECORD, "optimizer._target_="),
    "schedulers": (_TRUE_RECORD, "lr_scheduler.*"),
    "step_schedulers_every_batch": (_TRUE_RECORD, "lr_scheduler.*"),
    "algorithms": (_EXACT_RESUMING, "+algorithms.NAME._target_="),
    "callbacks": (_EXACT_RESUMING, "+callbacks.NAME._target_="),
    "loggers": (_EXACT_RESUMING, "+loggers.NAME._target_="),
    "eval_dataloader": (_FAIR_VALIDATION, "dataset.train_fraction="),
    "eval_interval": (_FAIR_VALIDATION, "validation.interval="),
    "device": (_ANY_MACHINE, "device="),
    "precision": (_ANY_MACHINE, "precision="),
    "run_name": (_NO_RUN_LOST, "run_name="),
    "autoresume": (_NO_RUN_LOST, "another run_name, to start afresh"),
    "save_folder": (_NO_RUN_LOST, "ckpt_dir= or remote_dir="),
    "save_filename": (_NO_RUN_LOST, "ckpt_dir="),
    "save_latest_filename": (_NO_RUN_LOST, "ckpt_dir="),
    "save_overwrite": (_NO_RUN_LOST, "another run_name"),
    "save_interval": (_NO_RUN_LOST, "save_interval="),
    "save_num_checkpoints_to_keep": (_NO_RUN_LOST, "save_num_checkpoints_to_keep="),
    "save_weights_only": (_EXACT_RESUMING, "bundle.interval="),
    "save_ignore_keys": (_EXACT_RESUMING, "bundle.interval="),
    "load_path": (_NO_STORED_CODE, "load_path= or resume_from="),
    "load_object_store": (_NO_STORED_CODE, "remote_dir="),
    "load_weights_only": (_EXACT_RESUMING, "load_path="),
    "load_strict_model_weights": (_EXACT_RESUMING, "reinitialize="),
    "load_ignore_keys": (_EXACT_RESUMING, "reinitialize="),
    "load_exclude_algorithms": (_EXACT_RESUMING, "load_path="),
}


def trainer_options(config: Mapping[str, Any], objects: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """Check the `trainer.*` keys, and return those that are set. `objects` were built from those with a `_target_`."""
    open_arguments = [name for name in inspect.signature(Trainer).parameters if name not in _RESERVED]
    for key in config:
        if key in _RESERVED:
            promise, instead = _RESERVED[key]
            raise PfpError(f"trainer.{key} would break pfp's promise that {promise}. In its place, use {instead}")
        if key not in open_arguments:
            raise PfpError(f"trainer.{key} is not an argument of Composer's Trainer. {suggest(key, open_arguments)}")

    options = {key: value for key, value in {**config, **objects}.items() if value is not None}
    if "ddp_sync_strategy" in options:
        strategies = [strategy.value for strategy in DDPSyncStrategy]
        require_choice("trainer.ddp_sync_strategy", options["ddp_sync_strategy"], strategies)
    if "python_log_level" in options:
        require_choice(
            "trainer.python_log_level", str(options["python_log_level"]).upper(), logging.getLevelNamesMapping()
        )
    if options.get("eval_subset_num_batches", -1) != -1:
        require_count("trainer.eval_subset_num_batches", options["eval_subset_num_batches"])
    if "console_log_interval" in options:
        _require_console_interval(options["console_log_interval"], options.get("log_to_console"))
    microbatch = options.get("device_train_microbatch_size", 1)
    if not (microbatch == "auto" and device.type == "cuda"):
        require_count("trainer.device_train_microbatch_size (`auto` needs CUDA)", microbatch)
    return options


def _require_console_interval(interval: Any, logs_to_console: bool | None) -> None:
    if not logs_to_console:
        raise PfpError("trainer.console_log_interval has no effect, because trainer.log_to_console is not true.")
    try:
        Time.from_input(interval, TimeUnit.EPOCH)
    except (ValueError, TypeError) as error:
        raise PfpError(f"trainer.console_log_interval must be a time such as 10ba, but is {interval!r}.") from error
