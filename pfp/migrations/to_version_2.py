"""From format version 1 to 2. Each function changes its argument.

A value here is what version 1 did without being told. It never follows today's defaults.
"""

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

from pfp.storage import read_json

# Version 1 gained these keys over time, so its earliest files lack them.
_LATE_CONFIG = {
    "compile": False,
    "reinitialize": None,
    "planner": {
        "name": "cem",
        "samples": 64,
        "elites": 8,
        "iterations": 4,
        "spread": 1.0,
        "horizon": 5,
        "execute": 1,
        "warm_start": True,
        "cost": "last",
        "proprio_weight": 0.0,
        "smoothing": 1,
        "batch_size": 128,
    },
    "grid": {
        "episodes": 0,
        "planner": [],
        "goal_source": [],
        "goal_steps": [],
        "proprio_weight": [],
        "launcher": "local",
        "jobs": 1,
        "submitit": {},
    },
}
_LATE_SPEC: dict[str, Any] = {"goal": None, "future_offsets": [], "action_group": None}


def upgrade_run(record: dict[str, Any], file: Path) -> None:
    config = record["config"] = {**deepcopy(_LATE_CONFIG), **record["config"]}
    config["dataset"].setdefault("frameskip", 1)
    record["choices"] = None  # What was typed was not kept.


def upgrade_bundle(description: dict[str, Any], file: Path) -> None:
    added = [name for name in _LATE_SPEC if name not in description["spec"]]
    description["spec"].update({name: _LATE_SPEC[name] for name in added})
    description["unhashed"] = added
    if "run_id" not in description:
        description["run_id"] = _enclosing_run([file], description).get("wandb_id")


def upgrade_checkpoint(record: dict[str, Any], file: Path) -> None:
    """Its description has a version of its own. Its run now has too."""
    record["run"] = json.dumps({**json.loads(record["run"]), "format_version": 1})


def upgrade_results(results: dict[str, Any], file: Path) -> None:
    results.setdefault("by_label", {})
    for episode in results["episodes"]:
        episode.setdefault("labels", {})
    if "run_id" not in results or "step" not in results:
        run = _enclosing_run([file, Path(results.get("source", file)) / "final"], results)
        is_final = run.get("finished") and file.parent.parts[-2:] == ("rollouts", "final")
        results.setdefault("run_id", run.get("wandb_id"))
        results.setdefault("step", run["durations"][-1][1] if is_final else None)


def _enclosing_run(paths: list[Path], stored: dict[str, Any]) -> dict[str, Any]:
    """The record of a run on the same data whose folder holds one of `paths`. Empty if there is none."""
    for path in paths:
        for folder in path.absolute().parents[:4]:
            record = read_json(folder / "run.json") if (folder / "run.json").is_file() else {}
            if record.get("data_fingerprint") == stored["data"]["fingerprint"]:
                return record
    return {}
