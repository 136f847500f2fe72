"""From format version 1 to 2. Each function changes its argument.

Version 2 stores a run's `choices`, and a bundle's `reading` and `recorded`. Its results leave crashed episodes out.
A value here is what version 1 did without being told. It never follows today's defaults.
"""

import json
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError
from pfp.core.storage import read_json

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
_DATASET = {
    "libero_upside_down": False,
    "future_states": False,
    "find_angles": False,
    "trust_layouts": True,
    "spikes": "keep",
    "validate_on_seen": True,
}
_LATE_SPEC: dict[str, Any] = {"goal": None, "future_offsets": [], "action_group": None}


def upgrade_run(record: dict[str, Any], file: Path) -> None:
    config = {**deepcopy(_LATE_CONFIG), **record["config"]}
    record["config"] = config
    config["dataset"].setdefault("frameskip", 1)
    config["dataset"].update(_DATASET)
    config["validation"]["max_windows"] = None
    config["rollout"]["allow_errors"] = False
    if config["save_each_n_epochs"] == 10:  # The default, under which a kill could cost the whole run.
        config["save_each_n_epochs"] = None
    record["local_paths"] = {}  # Its descriptions hold the paths themselves.
    record["choices"] = None  # What was typed was not kept.


def upgrade_bundle(description: dict[str, Any], file: Path) -> None:
    added = [name for name in _LATE_SPEC if name not in description["spec"]]
    description["spec"].update({name: _LATE_SPEC[name] for name in added})
    description["unhashed"] = added
    run = _enclosing_run([file], description)
    description.setdefault("run_id", run.get("wandb_id"))
    flip_images = run["config"]["dataset"]["flip_images"] if run else None
    description["reading"] = {"flip_images": flip_images, "libero_upside_down": False, "spikes": "keep"}
    description["recorded"] = {"whole_actions": False, "largest_steps": {}, "sensors": {}}


def upgrade_checkpoint(record: dict[str, Any], file: Path) -> None:
    """Its description has a version of its own. Its run now has too."""
    record["run"] = json.dumps({**json.loads(record["run"]), "format_version": 1})


def upgrade_results(results: dict[str, Any], file: Path) -> None:
    results.setdefault("by_label", {})
    for episode in results["episodes"]:
        episode.setdefault("labels", {})
        if episode["cause"] == "the policy's action was not finite":
            episode["status"] = "failure"
    if results["errors"]:  # They counted as failures.
        from pfp.core.scores import summarize  # It loads slowly.

        results.update(summarize(results["episodes"]))
    results.setdefault("source", None)
    if "run_id" not in results or "step" not in results:
        run = _enclosing_run([file, Path(results["source"] or file) / "final"], results)
        is_final = run.get("finished") and file.parent.parts[-2:] == ("rollouts", "final")
        results.setdefault("run_id", run.get("wandb_id"))
        results.setdefault("step", run["durations"][-1][1] if is_final else None)


def _enclosing_run(paths: list[Path], stored: dict[str, Any]) -> dict[str, Any]:
    """Return the record of a run on the same data whose folder holds one of `paths`, or else an empty one."""
    for path in paths:
        for folder in path.absolute().parents[:4]:
            with suppress(PfpError):
                record = read_json(folder / "run.json")
                is_named = stored.get("run_id") in (None, record.get("wandb_id"))
                if is_named and record.get("data_fingerprint") == stored["data"]["fingerprint"]:
                    return record
    return {}
