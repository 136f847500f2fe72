"""The `key=value` arguments of a command, made ready for Hydra's parser."""

from collections.abc import Sequence
from itertools import accumulate

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from pfp.core import limits
from pfp.core.errors import PfpError

# A new key in one of these sections of a command needs no `+`.
_OPEN_SECTIONS: dict[str, tuple[str, ...]] = {
    "train": ("dataset.columns", "task.instructions", "optimizer", "trainer", "callbacks", "algorithms", "loggers"),
    "eval": ("dataset.columns", "task", "model", "planner"),
    "check": ("dataset.columns",),
    "convert": ("dataset.columns",),
    "inspect": ("dataset.columns",),
    "export": ("model",),
    "serve": ("model",),
    "push": ("model",),
    "diagnose": ("model",),
    "label": ("model", "dataset.columns"),
    "run": ("model", "task", "robot_args", "names"),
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
    """Quote users' text, and mark the keys of open sections as new. Flags pass as they are."""
    for argument in arguments:
        _refuse_deep_nesting(argument)
    open_sections = _OPEN_SECTIONS.get(command, ())
    if any(argument.lstrip("+").startswith("load_path=") for argument in arguments):
        open_sections = (*open_sections, *_INHERITED_SECTIONS)
    return [_rewritten(argument, open_sections, sweeping) for argument in arguments]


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
