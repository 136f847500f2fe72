"""From format version 3 to 4. Each function changes its argument.

Version 4 stores a result's `ranking`, and a task's `hard_goals`.
"""

from pathlib import Path
from typing import Any

_REACHING_TASKS = ("point_maze", "pusht_pose")


def upgrade_run(record: dict[str, Any], file: Path) -> None:
    """Give each new key the value that version 3 had without being told."""
    config = record["config"]
    config["dataset"]["window_stride"] = 1
    config["planner"].update(proprio_entries=None, keep_deadline=False)
    config["model"].update(state_noise=0.0, state_dropout=0.0)
    if config["model"].get("name") == "gr1":
        config["model"]["motion_share"] = 0.0
    if config["model"].get("name") == "latent_world_model":
        config["model"].update(imagined_steps=1, components=None)
        config["model"]["decoder"]["share"] = 1.0
    _upgrade_task(config["task"])


def _upgrade_task(task: dict[str, Any]) -> None:
    if task.get("name") in _REACHING_TASKS:
        task["hard_goals"] = False
    if task.get("name") == "pusht_pose":
        task["replays"] = 0


def upgrade_bundle(description: dict[str, Any], file: Path) -> None:
    """The step to version 6 adds the keys that its model and its task lack."""


def upgrade_checkpoint(record: dict[str, Any], file: Path) -> None:
    """Its description and its run have versions of their own."""


def upgrade_results(results: dict[str, Any], file: Path) -> None:
    results["ranking"] = None
    _upgrade_task(results["task"])
