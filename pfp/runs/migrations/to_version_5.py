"""From format version 4 to 5. Each function changes its argument.

Version 5 stores a bundle's `names`, its actions' largest steps and any `language`, and a result's `delay_steps`,
`chunking` and each label's interval.
"""

from pathlib import Path
from typing import Any

from pfp.core.scores import wilson_interval


def upgrade_run(record: dict[str, Any], file: Path) -> None:
    """Give each new key the value that version 4 had without being told."""
    config = record["config"]
    config["language"] = {"encoder": None, "size": 32, "noise": 2.0}
    config["dataset"]["trim_idle"] = False
    config["rollout"].update(delay_steps=0, chunking=None)
    if config["model"].get("name") in ("flow", "diffusion"):
        config["model"]["max_delay"] = 0
    _upgrade_task(config["task"])


def _upgrade_task(task: dict[str, Any]) -> None:
    if task.get("name") == "square":
        task["mishaps"] = None


def upgrade_bundle(description: dict[str, Any], file: Path) -> None:
    """What version 4 did not record stays unknown."""
    description["names"] = {}
    description["recorded"]["largest_action_steps"] = None


def upgrade_checkpoint(record: dict[str, Any], file: Path) -> None:
    """Its description and its run have versions of their own."""


def upgrade_results(results: dict[str, Any], file: Path) -> None:
    results.update(delay_steps=0, chunking=None)
    _upgrade_task(results["task"])
    for groups in results["by_label"].values():
        for group in groups.values():
            group["success_interval"] = list(wilson_interval(group["n_successes"], group["n_episodes"]))
