"""`pfp train`, and `composer train/train.py`."""

import hashlib
import logging
import os
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig

from pfp.cli.config.choices import choices_of
from pfp.cli.config.compose import as_hydra_reads_it, literal_config, plain_config, run_command, typed_settings
from pfp.cli.console import print_logs, short_errors
from pfp.core.errors import Interrupted
from pfp.core.processes import exit_with_parent
from pfp.runs.drift import HARMLESS, is_under
from pfp.runs.folder import RunFolder
from pfp.runs.naming import run_path
from pfp.training.continuation import continued_config
from pfp.training.run import train
from pfp.training.settings import TrainSettings
from pfp.training.slurm import adopt_submitit_ranks

log = logging.getLogger(__name__)


def main() -> None:
    if "LOCAL_RANK" in os.environ:  # A launcher started this process.
        exit_with_parent(os.getppid())
    command = [*_program(), *sys.argv[1:]]
    run_command("train", partial(_train, command=command), open_sections=("dataset.columns", "optimizer", "trainer"))


def _program() -> list[str]:
    """What the user typed before the overrides."""
    is_script, ranks = sys.argv[0] != "pfp train", os.environ.get("LOCAL_WORLD_SIZE")
    if ranks is None:
        return ["python", sys.argv[0]] if is_script else ["pfp", "train"]
    return ["composer", "-n", ranks, *(sys.argv[:1] if is_script else ["-m", "pfp", "train"])]


def _train(config: DictConfig, command: Sequence[str]) -> float | None:
    adopt_submitit_ranks()
    print_logs()  # Again: submitit calls this in a new process, whose rank is known only now.
    composed = plain_config(config)
    hydra = HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN:
        swept = _swept_keys(command) | set(hydra.sweeper.get("params") or ())
        if "run_name" not in swept and not config._get_node("run_name")._is_interpolation():  # type: ignore[union-attr]
            composed["run_name"] = sweep_run_name(composed["run_name"] or "sweep", hydra.overrides.task, swept)
    choices = choices_of(hydra)
    name = composed["run_name"]
    folder = None if name is None else RunFolder(run_path(str(composed["ckpt_dir"]), str(name)))
    settings = typed_settings(literal_config(continued_config(composed, choices, folder)), TrainSettings)

    again = ["repeat the command"]

    def on_named(name: str) -> None:
        again[0] = shlex.join([*command, f"run_name={name}"])
        log.info("To resume this run: %s", again[0])

    try:
        return train(settings, choices, on_named)
    except Interrupted as stop:
        # Exiting here ends a sweep too, which would take an exception for one job's failure and start the next.
        with short_errors():
            raise Interrupted(f"{stop} To continue: {again[0]}") from None


def _swept_keys(arguments: Sequence[str]) -> set[str]:
    """The keys that are given several values."""
    swept = set()
    for argument in arguments:
        with suppress(HydraException):  # Not every argument is an override.
            override = OverridesParser.create().parse_override(as_hydra_reads_it(argument, (), sweeping=True))
            swept.update([override.key_or_group] if override.is_sweep_override() else [])
    return swept


def sweep_run_name(prefix: str, overrides: Sequence[str], swept: set[str]) -> str:
    """A name from a job's overrides, so that a repeated sweep finds its runs whatever their order.

    Keys that do not alter the experiment count only if they are swept. The precision always counts.
    """
    words = []
    for override in overrides:
        key, _, value = override.lstrip("+").partition("=")
        if key in swept or key == "precision" or not is_under(key, HARMLESS):
            words.append(f"{key}={value}")
    name = ",".join(sorted(words))
    readable = re.sub(r"[^\w.=,+-]+", "_", name, flags=re.ASCII)[:100]
    # Two jobs must not share a name just because symbols were dropped from it.
    suffix = "" if readable == name else "-" + hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{prefix}-{readable}{suffix}" if words else prefix
