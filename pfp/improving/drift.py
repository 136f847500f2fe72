"""Which settings of an improvement may still change. Each is fixed by the first work that depends on it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pfp.core.config_keys import is_under
from pfp.core.errors import PfpError
from pfp.runs.drift import HARMLESS, changed_keys, changes
from pfp.runs.improvement import IMPROVEMENT_FILE, round_folder

SOURCE_SCORES = "source"

_SAME_IN_EVERY_ROUND = ("epochs", "max_duration", "rollout.final_episodes", "rollout.first_seed")
_FREE = [f"train.{key}" for key in HARMLESS if key not in _SAME_IN_EVERY_ROUND]
_OF_THE_SCORES = ("source", "on_a_robot", "train.rollout", "train.task")


def has_played(folder: Path) -> bool:
    return any(path.name not in (IMPROVEMENT_FILE, SOURCE_SCORES) for path in folder.glob("[!.]*"))


def changes_the_scores(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    return any(is_under(key, _OF_THE_SCORES) for key in changed_keys(_by_key(old), _by_key(new), _FREE))


def require_same_settings(folder: Path, old: Mapping[str, Any], new: Mapping[str, Any], rounds: int) -> None:
    """Refuse the `new` settings if they do not fit what has been played, and the `rounds` that are finished."""
    changed = changed_keys(_by_key(old), _by_key(new), _FREE)
    advice = "Restore them to continue it, or choose a new out_name."
    if not rounds and all(is_under(key, ["train"]) and not is_under(key, _OF_THE_SCORES) for key in changed):
        if not round_folder(folder, 1).exists():
            return
        advice += f" Or delete the folder {round_folder(folder, 1)}, to train it anew."
    if changed:
        differences = changes(_by_key(old), _by_key(new), _FREE)
        raise PfpError("\n".join([f"{folder} was begun with other settings:", *differences, advice]))


def _by_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the words of `train` into a section, in which their order does not count."""
    words = [word.partition("=") for word in settings["train"]]
    return {**settings, "train": {key.lstrip("+"): value for key, _, value in words}}
