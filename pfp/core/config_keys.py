"""Nested configs by their dotted keys, and refusing a typed key that cannot take effect."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pfp.core.errors import PfpError


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn `{"a": {"b": 1}}` into `{"a.b": 1}`."""
    flat = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def is_under(key: str, sections: Collection[str]) -> bool:
    """Tell whether `key` is one of `sections`, or lies inside one."""
    return any(key == section or key.startswith((f"{section}.", f"{section}/")) for section in sections)


def typed_list(key: str, names: Iterable[str]) -> str:
    """Write `key=[names]` as it must be typed. Odd names get Hydra's quotes, and the word then the shell's."""
    names = list(names)
    items = [name if re.fullmatch(r"[A-Za-z_][\w./-]*", name, re.ASCII) else _in_quotes(name) for name in names]
    word = f"{key}=[{','.join(items)}]"
    return word if items == names else shlex.quote(word)


def _in_quotes(name: str) -> str:
    return '"' + name.replace('"', r"\"") + '"'


@dataclass(frozen=True)
class TypedKeys:
    """What the user asked for, on the command line or in an experiment file of their own.

    `values` maps each dotted key to its value, and each config group to the option that was chosen.
    """

    values: Mapping[str, Any] = field(default_factory=dict)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def refuse_unused(self, reasons: Mapping[str, str]) -> None:
        """Raise if a typed key is, or lies inside, one of the keys of `reasons`.

        A reason completes "KEY has no effect, because ...". A value that switches something off (null, false, 0 or
        an empty list) asks for nothing, and is accepted.
        """
        lines = []
        for key, value in self.values.items():
            reason = next((reason for section, reason in reasons.items() if is_under(key, [section])), None)
            if value and reason:
                lines.append(f"{key} has no effect, because {reason}.")
        if lines:
            raise PfpError("\n".join([*lines, "Leave it out." if len(lines) == 1 else "Leave them out."]))


@dataclass
class Choices:
    """What of a composed config came from the user, and not from the files that pfp ships."""

    overrides: list[str]  # As typed.
    typed_keys: list[str]
    file_keys: dict[str, list[str]]  # The keys that each of the user's own YAML files sets.
    options: dict[str, str]  # Each config group's option, and each own file's list of defaults.
    chosen_options: list[str]  # Those of `options` that the user chose.
    config_dir: str | None = None  # The folder of `--config-dir`.

    def sets(self, key: str) -> bool:
        return key in self.typed_keys or any(key in keys for keys in self.file_keys.values())
