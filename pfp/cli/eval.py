"""`pfp eval`, and `python eval/eval.py`."""

import os
from typing import Any

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.processes import exit_with_parent


def main() -> None:
    if "LOCAL_RANK" in os.environ:  # A launcher or a training run started this process.
        exit_with_parent(os.getppid())
    run_command("eval", _evaluate)


def _evaluate(composed: Composed) -> dict[str, Any]:
    from pfp.api import evaluate_composed  # Only now, so that a mistyped key is answered at once.

    return evaluate_composed(composed)
