"""`pfp eval`, and `python eval/eval.py`."""

import os

from pfp.api import evaluate_composed
from pfp.cli.command import run_command
from pfp.core.processes import exit_with_parent


def main() -> None:
    if "LOCAL_RANK" in os.environ:  # A launcher or a training run started this process.
        exit_with_parent(os.getppid())
    run_command("eval", evaluate_composed)
