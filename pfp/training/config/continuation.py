"""A run continues from its stored config, with only the user's own choices laid over it.

So pfp's defaults and recipes are free to change. Whether the result is still the same experiment is judged later.
"""

import logging
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfp.core.config_keys import Choices, flatten
from pfp.core.description import Description
from pfp.core.errors import PfpError
from pfp.runs.drift import FREE_IN_A_BRANCH, HARMLESS, OF_THE_COMMAND, changes
from pfp.runs.folder import RunFolder, RunRecord, list_checkpoints
from pfp.training.config.recipe import is_trusted_optimizer, open_keys

log = logging.getLogger(__name__)

Config = dict[str, Any]

_EVERYTHING = ""  # In place of a key, when another experiment is chosen.
_LISTED_CHANGES = 10
# Of each pair the second overrides the first, so choosing either decides both.
_PAIRS = (("epochs", "max_duration"), ("save_each_n_epochs", "save_interval"))
_ORIGIN = ("load_path", "reinitialize", "resume_from")
# No release changes these under the name of one experiment.
_IDENTITY = ("task.name", "model.name", "obs_mode")


def continued_config(composed: Config, choices: Choices, folder: RunFolder | None) -> Config:
    """Return `composed` for a new run. For the run in `folder`, or a branch, lay `choices` over its config."""
    record = folder.read_record() if folder else None
    keys_of_the_command = [*OF_THE_COMMAND, "algorithms"]  # No object is built because a stored run names it.
    if folder and record and folder.has_taken_a_step(record):
        stored = record.to_json()
    elif composed["resume_from"] is not None:
        stored = read_branch_point(str(composed["resume_from"])).run
        keys_of_the_command += _ORIGIN
    else:
        return composed

    chosen_keys = _keys_of_the_user(composed, choices, stored["config"], stored["choices"])
    if _EVERYTHING in chosen_keys:
        return composed
    config = with_choices(stored["config"], composed, [*chosen_keys, *keys_of_the_command])

    kept = changes(config, composed, (*HARMLESS, *_ORIGIN, *open_keys(composed)))
    if len(kept) > _LISTED_CHANGES:
        kept = [*kept[:_LISTED_CHANGES], f"  and {len(kept) - _LISTED_CHANGES} more"]
    if kept:
        log.info("%s", "\n".join(["The run keeps its stored values, where a new one would differ:", *kept]))
    return config


def _keys_of_the_user(composed: Config, choices: Choices, stored: Config, stored_choices: Config | None) -> set[str]:
    """Return the keys and sections that the user's command and files decide."""
    keys = set(choices.typed_keys)
    for name, file_keys in choices.file_keys.items():
        keys.update(file_keys)
        if stored_choices:
            keys.update(stored_choices["file_keys"].get(name, ()))  # Taking a key out of a file is an edit too.

    for name in choices.chosen_options:
        if stored_choices is not None:
            is_another_option = stored_choices["options"].get(name) != choices.options[name]
        else:
            is_another_option = _looks_like_another_option(name, choices, flatten(stored), flatten(composed))
        if is_another_option:
            keys.add(name if name in composed else _EVERYTHING)

    for pair in _PAIRS:
        if not keys.isdisjoint(pair):
            keys.update(pair)
    return keys


def _looks_like_another_option(name: str, choices: Choices, stored: Config, composed: Config) -> bool:
    """Judge by the flat configs, for a run that did not store its choices."""
    if name in choices.file_keys:
        return False
    telling_keys = [f"{name}.name"] if f"{name}.name" in composed else _IDENTITY
    return any(stored.get(key) != composed.get(key) for key in telling_keys)


def copy_key(key: str, source: Config, target: Config) -> None:
    """Give `target` the value that `source` has for a dotted key, or remove the key if `source` lacks it."""
    # A column's name may hold dots itself, so a key is split only where both sides have a section.
    if key not in source and key not in target and "." in key:
        key, _, inner_key = key.partition(".")
        if isinstance(source.get(key), dict) and isinstance(target.get(key), dict):
            copy_key(inner_key, source[key], target[key])
            return
    if key in source:
        target[key] = deepcopy(source[key])
    else:
        target.pop(key, None)


def with_choices(stored: Config, composed: Config, keys: Iterable[str]) -> Config:
    """Return a run's `stored` config, with the values that `composed` has for these keys."""
    config = deepcopy(stored)
    for key in keys:
        copy_key(key, composed, config)
    if config["optimizer"].get("_target_") != composed["optimizer"].get("_target_"):
        require_trusted_optimizer(config["optimizer"].get("_target_"), "The run was started")
    return config


def require_trusted_optimizer(target: object, subject: str) -> None:
    if not is_trusted_optimizer(target):
        raise PfpError(
            f"{subject} with the optimizer {target!r}, and pfp imports nothing because a stored file names it. If you "
            "trust it, pass it as optimizer._target_=."
        )


def read_branch_point(resume_from: str) -> Any:
    """Return the `Checkpoint` that `resume_from` names."""
    from pfp.runs.checkpoint import read_checkpoint  # It needs torch.

    if "://" in resume_from:
        raise PfpError(f"resume_from={resume_from} must be a file on this machine. Download it, or use remote_dir.")
    path = Path(resume_from).expanduser().absolute()
    if not path.is_file():
        raise PfpError(f"resume_from={path} must be a checkpoint file, such as ep1-ba100-rank0.pt in a run folder.")
    return read_checkpoint(path)


@dataclass
class StoredModel:
    """What a run settled when it began. The `description` holds all that was inferred, such as what to observe.

    The other fields are as in the run's record.
    """

    description: Description
    config: Config
    inherited: list[str]
    local_paths: dict[str, str]


def find_stored_model(folder: RunFolder, record: RunRecord | None, config: Config) -> StoredModel | None:
    """Return that of the run in `folder`, or of the one that it branches from. None if neither has stored a model."""
    if record is not None:
        from pfp.runs import bundle  # It needs torch.

        for source in [folder.path / "final", *reversed(list_checkpoints(folder.path)), folder.path / "best"]:
            with suppress(PfpError):
                description, _ = bundle.read(source)
                return StoredModel(description, record.config, record.inherited, record.local_paths)
    if config["resume_from"] is None:
        return None

    checkpoint = read_branch_point(config["resume_from"])
    parent = checkpoint.run
    differences = changes(parent["config"], config, (*HARMLESS, *FREE_IN_A_BRANCH))
    if differences:
        heading = f"resume_from={config['resume_from']} was trained with other settings:"
        advice = "Restore them, or take only its weights with load_path=."
        raise PfpError("\n".join([heading, *differences, advice]))
    return StoredModel(checkpoint.description, parent["config"], parent["inherited"], parent["local_paths"])
