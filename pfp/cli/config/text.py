"""Typed values that are a user's text: paths, names and sentences.

Hydra's grammar would split them at a comma or refuse them for an accent, and OmegaConf would resolve `${...}` in them.
"""

import re
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from pfp.core.errors import PfpError

_TEXT_LISTS = ("a", "b", "data_path", "instructions", "run_names", "runs", "train")  # These may take a [list].
_TEXT_KEYS = (
    *_TEXT_LISTS,
    "checkpoint",
    "ckpt_dir",
    "host",
    "instruction",
    "language.encoder",
    "load_path",
    "metric",
    "model.lora.targets",
    "out",
    "out_name",
    "path",
    "ranker",
    "record",
    "remote_dir",
    "replay",
    "repo",
    "resume_from",
    "robot_episodes",
    "run_name",
    "server",
    "task.goal_file",
    "task.goals_from",
    "token",
    "trial",
    "wandb.id",
)
_TEXT_ENDINGS = (".source", ".pretrained")  # Of the keys with which a component names other weights.
_SENTENCES = "task.instructions"
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_LIST = rf"\[(?>{_QUOTED}|[^\]])*\]"
_ALTERNATIVE = re.compile(rf"(?:^|,)((?:{_QUOTED}|{_LIST})(?=,|$)|[^,]*)", re.DOTALL)
_QUOTED_OR_WORD = re.compile(rf"{_QUOTED}|(?<=[\[,])(?<!\\,) *([\w.+-]+) *(?=[,\]])")


def is_text(key: str) -> bool:
    return key in _TEXT_KEYS or key.endswith(_TEXT_ENDINGS) or f"{key}.".startswith(f"{_SENTENCES}.")


def as_text(key: str, value: str, sweeping: bool) -> str:
    """Write the `value` that was typed for a text key so that it reaches the settings unchanged.

    Quotes round the whole value are Hydra's, and so are the commas of a sweep and the brackets of a list.
    """
    if value == "null":
        return value
    if key == "train" and not (value.startswith("[") and _is_readable(value)):
        raise PfpError(
            """train takes a [list] of keys, each in quotes, as in 'train=["optimizer.lr=1e-4","use_ema=false"]'."""
        )
    if key == _SENTENCES:
        return _rewritten(value)
    keeps_interpolations = sweeping and key == "run_name"  # It tells the sweep's runs apart.
    alternatives = []
    for text in _ALTERNATIVE.findall(value) if sweeping else [value]:
        is_list = key in _TEXT_LISTS and re.fullmatch(_LIST, text, re.DOTALL)
        if is_list:  # Hydra would read the name 0.10 as the number 0.1.
            text = _QUOTED_OR_WORD.sub(lambda found: quoted(found[1]) if found[1] else found[0], text)
        if is_list or re.fullmatch(_QUOTED, text, re.DOTALL):
            alternatives.append(text if keeps_interpolations else _rewritten(text))
        else:
            alternatives.append(quoted(text if keeps_interpolations else literal(text)))
    return ",".join(alternatives)


def literal(text: str) -> str:
    """Escape whatever OmegaConf would take for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def without_escapes(text: str) -> str:
    """Undo `literal`."""
    return re.sub(r"(\\*)\1\\\$\{", r"\1${", text)


def quoted(text: str) -> str:
    """Put Hydra's quotes round a text."""
    return QuotedString(text, Quote.single).with_quotes()


def _is_readable(value: str) -> bool:
    try:
        OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return False
    return True


def _rewritten(value: str) -> str:
    """Escape the texts in a value that is written in Hydra's grammar."""
    if "${" not in value or not _is_readable(value):  # Hydra reports what it cannot read.
        return value
    return _written(OverridesParser.create().parse_override(f"key={value}").value())


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_written(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    if isinstance(value, str):
        return quoted(literal(value))
    return "null" if value is None else str(value)
