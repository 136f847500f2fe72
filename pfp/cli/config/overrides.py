"""The `key=value` arguments of a command, made ready for Hydra's parser."""

from collections.abc import Sequence
from itertools import accumulate
from typing import cast

from hydra.conf import HydraConf
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf

from pfp.cli.config.column_keys import BY_COLUMN, escaped_key, unescaped
from pfp.cli.config.sources import task_of_experiment
from pfp.cli.config.text import as_text, is_text, without_escapes
from pfp.cli.config.tuned_options import split_name
from pfp.core import limits
from pfp.core.errors import PfpError

# A new key in one of these sections of a command needs no `+`. Nor does one in `BY_COLUMN`.
_OPEN_SECTIONS: dict[str, tuple[str, ...]] = {
    "train": ("task.instructions", "model.settings", "optimizer", "trainer", "callbacks", "algorithms", "loggers"),
    "eval": ("task", "model", "planner"),
    "export": ("model",),
    "serve": ("model",),
    "push": ("model",),
    "diagnose": ("model",),
    "inspect": ("model",),
    "label": ("model",),
    "run": ("model", "task", "robot_args", "teleop_args"),
    "improve": ("model", "task", "robot_args", "teleop_args"),
    "trial": ("model", "task", "robot_args", "teleop_args"),
}
# With load_path these come from the source, whose keys Hydra does not know.
_INHERITED_SECTIONS = ("model", "backbone", "denoiser", "planner")


def for_hydra(command: str, arguments: Sequence[str], sweeping: bool = False) -> list[str]:
    """Quote users' text, escape columns' names, and mark the keys of open sections as new. Flags pass as they are."""
    for argument in arguments:
        _refuse_deep_nesting(argument)
    open_sections = (*_OPEN_SECTIONS.get(command, ()), *BY_COLUMN)
    if any(argument.lstrip("+").startswith("load_path=") for argument in arguments):
        open_sections = (*open_sections, *_INHERITED_SECTIONS)
    pairs = [argument.lstrip("+").partition("=") for argument in arguments]
    leaves = [key for key, _, value in pairs if value not in ("", "null") and not value.startswith("{")]
    return [_escaped(_rewritten(argument, open_sections, sweeping), leaves) for argument in _with_protocol(arguments)]


def _with_protocol(arguments: Sequence[str]) -> Sequence[str]:
    """Let an experiment keep its protocol when its own task is named beside it."""
    experiments = [word.partition("=")[2] for word in arguments if word.startswith("+experiment=")]
    task = task_of_experiment(experiments[-1]) if experiments else None
    return [f"task={task}" if task and word == f"task={split_name(task)[0]}" else word for word in arguments]


def without_protocol(argument: str) -> str:
    """Undo `_with_protocol` for one argument."""
    return split_name(argument)[0] if argument.startswith("task=") else argument


def _escaped(argument: str, leaves: Sequence[str]) -> str:
    key = argument.lstrip("+~").partition("=")[0]
    return argument.replace(key, escaped_key(key, leaves), 1)


def key_of(override: Override) -> str:
    """Return an override's key as it was typed."""
    return unescaped(override.key_or_group)


def overrides_of(hydra: HydraConf) -> list[str]:
    """Return a job's overrides as they could be typed again. Reading them from its config would resolve `${...}`."""
    given = cast(list[str], OmegaConf.to_container(hydra.overrides.task, resolve=False))
    given = list(map(without_protocol, given))
    return [without_escapes(word) if is_text(word.lstrip("+").partition("=")[0]) else word for word in given]


def parsed(arguments: Sequence[str]) -> list[Override]:
    """Parse those arguments that are overrides. Hydra reports the others, if they are no flags."""
    parser = OverridesParser.create()
    overrides = []
    for argument in arguments:
        try:
            overrides.append(parser.parse_override(argument))
        except HydraException:
            continue
    return overrides


def _refuse_deep_nesting(argument: str) -> None:
    """Hydra's parser recurses, and so must not see it."""
    key, _, value = argument.partition("=")
    bracket_depths = accumulate((symbol in "[{(") - (symbol in "]})") for symbol in value)
    if max(key.count("."), *bracket_depths, 0) > limits.NESTING:
        raise PfpError(f"{key[:80]} is nested more than {limits.NESTING} levels deep.")


def _rewritten(argument: str, open_sections: Sequence[str], sweeping: bool) -> str:
    if "=" not in argument:
        return argument
    key, _, value = argument.partition("=")
    bare_key = key.lstrip("+")
    if bare_key.startswith(tuple(f"{section}." for section in open_sections)):
        key = f"++{bare_key}"

    return f"{key}={as_text(bare_key, value, sweeping) if is_text(bare_key) else value}"
