"""Reading `action_errors.json` for a comparison, without the torch that writing it needs."""

import math
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError, require_format
from pfp.core.storage import read_json
from pfp.evaluation.offline.names import MEAN, POLICY, REPEAT

FORMAT_VERSION = 1

_TYPES: dict[str, Any] = {
    **dict.fromkeys(("units", "task", "model", "data"), dict),
    **dict.fromkeys(("n_action_steps", "stride"), int),
    **dict.fromkeys(("action_key", "bundle_hash"), str),
    **dict.fromkeys(("is_best", "knows_its_episodes"), bool),
    **dict.fromkeys(("source", "run_id"), str | None),
    "step": int | None,
    "obs_keys": list,
}


def read_errors(file: Path) -> dict[str, Any]:
    """Read a file that holds each episode's errors, and refuse any other."""
    errors = read_json(file)
    require_format(errors.get("format_version"), FORMAT_VERSION, file)
    if "units" not in errors and "bundle_hash" in errors:
        raise PfpError(f"{file} is from a release that kept no errors of single episodes. Repeat its `pfp eval`.")
    has_keys = all(key in errors and isinstance(errors[key], kind) for key, kind in _TYPES.items())
    if not (has_keys and "fingerprint" in errors["data"] and ("held_out" not in errors or _is_well_formed(errors))):
        raise PfpError(f"{file} is malformed: it needs pfp's keys, and each part's errors in each episode.")
    return errors


def _is_well_formed(errors: dict[str, Any]) -> bool:
    group = errors["held_out"]
    try:
        by_episode = [group["errors_by_episode"][part][name] for part in errors["units"] for name in (POLICY, REPEAT)]
        spreads = [group["errors"][part][MEAN] for part in errors["units"]]
        lists = [*by_episode, group["targets"], group["digests"][errors["action_key"]], *group["digests"].values()]
        are_errors = all(0 <= error < math.inf for values in (*by_episode, spreads) for error in values)
        return are_errors and min(group["targets"]) > 0 and len(set(map(len, lists))) == 1
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
