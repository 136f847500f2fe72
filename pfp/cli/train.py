"""`pfp train`, and `composer train/train.py`."""

import gc
import logging
import os
import shlex
import sys
import traceback
from collections.abc import Sequence
from functools import partial

from hydra.types import RunMode

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.cli.console import print_logs, short_errors
from pfp.cli.sweeps import name_in_sweep
from pfp.core.errors import Interrupted
from pfp.core.processes import exit_with_parent
from pfp.training.cluster.slurm import adopt_submitit_ranks

log = logging.getLogger(__name__)


def main() -> None:
    if "LOCAL_RANK" in os.environ:  # A launcher started this process.
        exit_with_parent(os.getppid())
    run_command("train", partial(_train, program=_program(), arguments=sys.argv[1:]))


def _program() -> list[str]:
    """Return what the user typed before the overrides."""
    is_script = sys.argv[0] != "pfp train"
    ranks = os.environ.get("LOCAL_WORLD_SIZE")
    if ranks is None:
        return ["python", sys.argv[0]] if is_script else ["pfp", "train"]
    return ["composer", "-n", ranks, *(sys.argv[:1] if is_script else ["-m", "pfp", "train"])]


def _train(composed: Composed, program: Sequence[str], arguments: Sequence[str]) -> float | None:
    """Return the value of the metric that chose `best/`, which a sweeper optimises."""
    from pfp.api import train_composed  # Only now, so that a mistyped key is answered at once.

    adopt_submitit_ranks()
    print_logs()  # Again: submitit calls this in a new process, whose rank is known only now.
    how_to_continue = "repeat the command"

    def on_named(name: str) -> None:
        nonlocal how_to_continue
        how_to_continue = shlex.join([*program, *arguments, f"run_name={name}"])
        log.info("To resume this run: %s", how_to_continue)

    try:
        folder = train_composed(composed, name_in_sweep(composed, arguments), on_named)
    except Interrupted as stop:
        # Exiting here ends a sweep too, which would take an exception for one job's failure and start the next.
        with short_errors():
            raise Interrupted(f"{stop} To continue: {how_to_continue}") from None
    except Exception as error:
        if composed.hydra.mode == RunMode.MULTIRUN:  # A sweep keeps each job's error, whose frames hold the model.
            _free_what_it_holds(error)
        raise
    record = folder.record_if_run()
    return record.selection_metric if record else None


def _free_what_it_holds(error: BaseException | None) -> None:
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    gc.collect()
