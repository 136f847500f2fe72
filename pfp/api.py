"""`pfp.train` and `pfp.evaluate`: compose a config, then call the library. The commands of those names end here too."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pfp.cli.config.compose import Composed, compose
from pfp.cli.config.sources import options_of
from pfp.cli.config.typed import literal_config, plain_config, typed_settings
from pfp.core.errors import require_choice
from pfp.evaluation import run as evaluation
from pfp.runs.folder import RunFolder
from pfp.runs.naming import run_path
from pfp.training import run as training
from pfp.training.continuation import continued_config
from pfp.training.settings import TrainSettings


def train(overrides: Sequence[str] = ()) -> Path:
    """Begin, continue or extend a run, as `pfp train` does with these overrides. Return its folder."""
    return train_composed(compose("train", overrides)).path


def evaluate(run: str | os.PathLike[str], overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Score a run folder, bundle or checkpoint, as `pfp eval` does. Return what its results file holds."""
    return evaluate_composed(compose("eval", overrides), checkpoint=os.fspath(run))


def train_composed(
    composed: Composed, run_name: str | None = None, on_named: Callable[[str], None] = lambda name: None
) -> RunFolder:
    """`run_name` replaces the config's. If neither names the run, `on_named` is told the name that is made up."""
    config = plain_config(composed.config)
    config["run_name"] = run_name or config["run_name"]
    folder = None
    if config["run_name"] is not None:
        folder = RunFolder(run_path(str(config["ckpt_dir"]), str(config["run_name"])))

    choices = composed.choices
    settings = typed_settings(literal_config(continued_config(config, choices, folder)), TrainSettings)
    for planner in settings.grid.planner:
        require_choice("One of grid.planner", planner, options_of("planner", composed.folders))
    return training.train(settings, choices, composed.typed, on_named)


def evaluate_composed(composed: Composed, checkpoint: str | None = None) -> dict[str, Any]:
    """`checkpoint` replaces the config's."""
    settings = composed.settings(evaluation.EvalSettings)
    settings.checkpoint = checkpoint or settings.checkpoint
    return evaluation.evaluate(settings, composed.typed)
