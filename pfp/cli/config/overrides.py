"""The `key=value` arguments of a command, made ready for Hydra's parser."""

from collections.abc import Sequence
from itertools import accumulate

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from pfp.cli.config.column_keys import BY_COLUMN, escaped_key, unescaped
from pfp.core import limits
from pfp.core.errors import PfpError

# A new key in one of these sections of a command needs no `+`. Nor does one in `BY_COLUMN`.
_OPEN_SECTIONS: dict[str, tuple[str, ...]] = {
    "train": ("task.instructions", "optimizer", "trainer", "callbacks", "algorithms", "loggers"),
    "eval": ("task", "model", "planner"),
    "export": ("model",),
    "serve": ("model",),
    "push": ("model",),
    "diagnose": ("model",),
    "label": ("model",),
    "run": ("model", "task", "robot_args"),
}
# With load_path these come from the source, whose keys Hydra does not know.
_INHERITED_SECTIONS = ("model", "backbone", "denoiser", "planner")
# Their values are users' text, which Hydra's grammar would split at a comma or refuse for an accent.
_TEXT_KEYS = (
    "a",
    "b",
    "checkpoint",
    "ckpt_dir",
    "data_path",
    "host",
    "instruction",
    "language.encoder",
    "load_path",
    "out",
    "record",
    "remote_dir",
    "repo",
    "resume_from",
    "robot_episodes",
    "run_name",
    "runs",
    "server",
    "task.goal_file",
    "task.goals_from",
    "token",
)
_TEXT_ENDINGS = (".source", ".pretrained")  # Of the keys with which a component names other weights.


def for_hydra(command: str, arguments: Sequence[str], sweeping: bool = False) -> list[str]:
    """Quote users' text, escape columns' names, and mark the keys of open sections as new. Flags pass as they are."""
    for argument in arguments:
        _refuse_deep_nesting(argument)
    open_sections = (*_OPEN_SECTIONS.get(command, ()), *BY_COLUMN)
    if any(argument.lstrip("+").startswith("load_path=") for argument in arguments):
        open_sections = (*open_sections, *_INHERITED_SECTIONS)
    pairs = [argument.lstrip("+").partition("=") for argument in arguments]
    leaves = [key for key, _, value in pairs if value not in ("", "null") and not value.startswith("{")]
    return [_escaped(_rewritten(argument, open_sections, sweeping), leaves) for argument in arguments]


def _escaped(argument: str, leaves: Sequence[str]) -> str:
    key = argument.lstrip("+~").partition("=")[0]
    return argument.replace(key, escaped_key(key, leaves), 1)


def key_of(override: Override) -> str:
    """Return an override's key as it was typed."""
    return unescaped(override.key_or_group)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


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

    is_text_key = bare_key in _TEXT_KEYS or bare_key.endswith(_TEXT_ENDINGS)
    is_text_key |= bare_key.startswith("task.instructions.")
    if is_text_key and value != "null" and not value.startswith(("'", '"', "[")):
        alternatives = value.split(",") if sweeping else [value]
        value = ",".join(map(quoted, alternatives))
    return f"{key}={value}"
