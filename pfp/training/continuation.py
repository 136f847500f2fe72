"""A run continues from its stored config, with only the user's own choices laid over it.

So pfp's defaults and recipes are free to change. Whether the result is still the same experiment is judged later.
"""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError
from pfp.runs.drift import FREE_IN_A_BRANCH, HARMLESS, OF_THE_COMMAND, changes, flatten
from pfp.runs.folder import RunFolder, RunRecord, list_checkpoints
from pfp.runs.naming import check_composer_path

log = logging.getLogger(__name__)

Config = dict[str, Any]

_EVERYTHING = ""
# Of each pair the second overrides the first, so choosing either decides both.
_PAIRS = (("epochs", "max_duration"), ("save_each_n_epochs", "save_interval"))
_ORIGIN = ("load_path", "reinitialize", "resume_from")
# No release changes these under the name of one experiment.
_IDENTITY = ("task.name", "model.name", "obs_mode")


@dataclass
class Choices:
    """What of a composed config came from the user, and not from the files that pfp ships."""

    overrides: list[str]  # As typed.
    typed_keys: list[str]
    file_keys: dict[str, list[str]]  # The keys that each of the user's own YAML files sets.
    options: dict[str, str]  # Each config group's option, and each own file's list of defaults.
    chosen_options: list[str]  # Those of `options` that the user chose.


def continued_config(composed: Config, choices: Choices, folder: RunFolder | None) -> Config:
    """`composed` itself for a new run. For the run in `folder`, or a branch, the stored config under the `choices`."""
    record = folder.read_record() if folder else None
    from_the_command = list(OF_THE_COMMAND)
    if folder and record and folder.has_taken_a_step(record):
        stored = record.to_json()
    elif composed["resume_from"] is not None:
        stored = read_branch_point(str(composed["resume_from"])).run
        from_the_command += _ORIGIN
    else:
        return composed
    keys = _keys_of_the_user(composed, choices, stored["config"], stored["choices"])
    if _EVERYTHING in keys:
        return composed
    config = _overlaid(stored["config"], composed, [*keys, *from_the_command])
    _refuse_stored_import(config, composed)
    if kept := changes(config, composed, (*HARMLESS, *_ORIGIN)):
        more = [f"  and {len(kept) - 10} more"] if kept[10:] else []
        log.info("%s", "\n".join(["The run keeps its stored values, where a new one would differ:", *kept[:10], *more]))
    return config


def _keys_of_the_user(composed: Config, now: Choices, stored: Config, then: dict[str, Any] | None) -> set[str]:
    keys = set(now.typed_keys)
    for name, file_keys in now.file_keys.items():
        keys.update(file_keys)
        keys.update(then["file_keys"].get(name, ()) if then else ())  # Taking a key out of a file is an edit too.
    before, after = flatten(stored), flatten(composed)
    for name in now.chosen_options:
        is_section = name in composed
        if then is not None:
            is_other = then["options"].get(name) != now.options[name]
        else:
            telling = [f"{name}.name"] if is_section else [] if name in now.file_keys else _IDENTITY
            is_other = any(before.get(key) != after.get(key) for key in telling)
        if is_other:
            keys.add(name if is_section else _EVERYTHING)
    return keys.union(*(pair for pair in _PAIRS if not keys.isdisjoint(pair)))


def _overlaid(stored: Config, composed: Config, keys: Iterable[str]) -> Config:
    """`stored`, with each of the dotted `keys` as `composed` has it, or lacks it."""
    config = deepcopy(stored)
    for key in keys:
        target, source, rest = config, composed, key
        # A column's name may hold dots itself, so a key is split only where both sides have a section.
        while rest not in source and rest not in target and "." in rest:
            section, _, inner = rest.partition(".")
            if not (isinstance(target.get(section), dict) and isinstance(source.get(section), dict)):
                rest = section
                break
            target, source, rest = target[section], source[section], inner
        if rest in source:
            target[rest] = deepcopy(source[rest])
        else:
            target.pop(rest, None)
    return config


def _refuse_stored_import(config: Config, composed: Config) -> None:
    target = config["optimizer"].get("_target_")
    if target != composed["optimizer"].get("_target_") and not re.fullmatch(r"torch\.optim\.\w+", str(target)):
        raise PfpError(
            f"The run was started with the optimizer {target!r}, and pfp imports nothing because a stored run names "
            "it. If you trust it, pass it as optimizer._target_=."
        )


def read_branch_point(resume_from: str) -> Any:
    """The `Checkpoint` that `resume_from` names."""
    from pfp.runs.checkpoint import read_checkpoint  # It needs torch.

    path = Path(resume_from).expanduser().absolute()
    check_composer_path(path)
    if not path.is_file():
        raise PfpError(f"resume_from={path} must be a checkpoint file, such as ep1-ba100-rank0.pt in a run folder.")
    return read_checkpoint(path)


def _require_same_branch(resume_from: str, config: Config) -> Any:
    """The `Checkpoint` that `resume_from` names, if a run with this `config` may branch from it."""
    checkpoint = read_branch_point(resume_from)
    if differences := changes(checkpoint.run["config"], config, (*HARMLESS, *FREE_IN_A_BRANCH)):
        raise PfpError(
            "\n".join([f"resume_from={resume_from} was trained with other settings:", *differences])
            + "\nRestore them, or take only its weights with load_path=."
        )
    return checkpoint


@dataclass
class Begun:
    """What a run settled when it began. The model's `description` holds all that was inferred, such as what to observe.

    `inherited` and `local_paths` are as in its record.
    """

    description: dict[str, Any]
    inherited: list[str]
    local_paths: dict[str, str]


def find_beginning(folder: RunFolder, record: RunRecord | None, config: Config) -> Begun | None:
    """Of the run in `folder`, or of the one that it branches from. None if neither has stored a model."""
    if record is not None:
        from pfp.runs import bundle  # It needs torch.

        for source in [folder.path / "final", *reversed(list_checkpoints(folder.path)), folder.path / "best"]:
            with suppress(PfpError):
                return Begun(bundle.read(source)[0], record.inherited, record.local_paths)
    if config["resume_from"] is None:
        return None
    checkpoint = _require_same_branch(config["resume_from"], config)
    return Begun(checkpoint.description, checkpoint.run["inherited"], checkpoint.run["local_paths"])
