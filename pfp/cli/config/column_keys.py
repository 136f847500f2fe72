"""Config keys that end in a column's name, such as `dataset.columns.observation.state`.

Hydra would take each dot of the name for a section, and cannot parse a slash, a space or an accent. So it is given the
name as one escaped word.
"""

import re
from collections.abc import Collection
from typing import Any

from pfp.core.config_keys import flatten

# The commands' sections whose keys are columns, or a robot's commands.
BY_COLUMN = (
    "dataset.columns",
    "dataset.kinds",
    "dataset.intrinsics",
    "dataset.extrinsics",
    "dataset.depth_scale",
    "names",
    "meanings",
    "still",
    "read_as",
    "home",
)

_NOT_IN_A_WORD = re.compile(r"[^A-Za-z0-9_-]|^[0-9-]")
_NOT_IN_A_KEY = re.compile(r"[^A-Za-z0-9_.$@-]")
_ESCAPED_SYMBOL = re.compile(r"\$([0-9a-f]{2,5})\$")


def escaped_key(key: str, leaves: Collection[str]) -> str:
    """Escape any column's name at the end of `key`. `leaves` are the command's keys that are given a plain value.

    A component flattens its own settings by column, so their dots may stay, unless one name continues another.
    """
    sections = [*BY_COLUMN, *(leaf.rpartition(".")[0] for leaf in leaves if _continues(key, leaf))]
    if (setting := re.match(r"(\w+\.\w+)\.", key)) and _NOT_IN_A_KEY.search(key):
        sections.append(setting[1])
    for section in sections:
        if key.startswith(f"{section}."):
            name = key.removeprefix(f"{section}.")
            return f"{section}." + _NOT_IN_A_WORD.sub(lambda symbol: f"${ord(symbol[0]):02x}$", name)
    return key


def _continues(key: str, leaf: str) -> bool:
    return key.startswith(f"{leaf}.") and leaf.count(".") >= 2


def unescaped(text: str) -> str:
    return _ESCAPED_SYMBOL.sub(lambda code: chr(int(code[1], 16)), text)


def with_whole_names(config: Any, key: str = "") -> Any:
    """Copy a config with each column's name as one key, whether that was escaped, or nested in a YAML file."""
    if not isinstance(config, dict):
        return config
    entries = flatten(config) if key in BY_COLUMN else config
    whole = {}
    for name, value in entries.items():
        inner_key = f"{key}.{name}" if key else str(name)
        whole[unescaped(name) if isinstance(name, str) else name] = with_whole_names(value, inner_key)
    return whole
