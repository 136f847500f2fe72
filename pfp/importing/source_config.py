"""The config that another project stored with its weights."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from pfp.core.errors import PfpError
from pfp.importing.pickles import entry_of

_REQUIRED: Any = object()
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
_MOST_REFERENCES = 10  # In a chain. More are a cycle.


@dataclass(frozen=True)
class SourceConfig:
    """Typed access by dotted keys. A `default` is the source's own, for a key that its older files lack."""

    content: Mapping[str, Any]
    file: Path

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        """Return a value, through any references such as `${task.obs_dim}`. Resolvers such as `${eval:}` never run."""
        value: Any = self.content
        for part in key.split("."):
            value = self._followed(entry_of(value, part))
        if value is None and default is _REQUIRED:
            self.refuse(f"its config has no {key}")
        if isinstance(value, str) and "${" in value:
            self.refuse(f"its {key} is the expression {value!r}, and pfp evaluates none")
        return default if value is None else value

    def _followed(self, value: Any) -> Any:
        for _ in range(_MOST_REFERENCES):
            if isinstance(value, str) and (reference := _REFERENCE.fullmatch(value)):
                value = entry_of(self.content, *reference[1].split("."))
        return value

    def count(self, key: str, default: Any = _REQUIRED) -> int:
        value = self.get(key, default)
        if not _is_count(value):
            self.refuse(f"its {key} is {value!r}, and no whole number above 0")
        return value

    def counts(self, key: str, default: Any = _REQUIRED) -> list[int]:
        values = self.get(key, default)
        if not isinstance(values, list) or not values or not all(map(_is_count, values)):
            self.refuse(f"its {key} is {values!r}, and no list of whole numbers above 0")
        return values

    def class_name(self, key: str) -> str:
        """Return the name of the class that a section builds, without its module."""
        return str(self.get(f"{key}._target_", "")).rpartition(".")[2]

    def require_class(self, key: str, known: Collection[str]) -> str:
        name = self.class_name(key)
        if name not in known:
            self.refuse(f"its {key} is {name or 'not named'}, and pfp has the equal only of {', '.join(known)}")
        return name

    def require(self, key: str, *allowed: Any, default: Any = _REQUIRED, otherwise: str = "") -> Any:
        """Return a value that must be one of `allowed`. `otherwise` says what another value would mean."""
        value = self.get(key, default)
        if value not in allowed:
            meaning = f", so {otherwise}" if otherwise else ""
            self.refuse(f"its {key} is {value!r}{meaning}. pfp has the equal only of {' or '.join(map(repr, allowed))}")
        return value

    def refuse(self, cause: str) -> NoReturn:
        raise PfpError(f"{self.file} cannot be imported exactly: {cause}.")


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0
