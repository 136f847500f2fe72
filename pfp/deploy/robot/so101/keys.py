"""From the keys that were typed for a device to its settings."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any, TypeVar

from pfp.core.errors import PfpError, suggest

_Config = TypeVar("_Config")


def config_from(config: type[_Config], typed: Any, section: str) -> _Config:
    """Build the dataclass `config` from the keys of `section`, or name the one that is unknown, missing or wrong."""
    known: dict[str, Any] = {field.name: field for field in fields(config)}  # type: ignore[arg-type]
    if not isinstance(typed, Mapping):
        raise PfpError(f"{section} must hold keys, as in {section}.{next(iter(known))}=, but is {typed!r}.")
    values = {}
    for key, value in typed.items():
        if key not in known:
            raise PfpError(f"pfp's driver of the SO-101 has no key {section}.{key}. {suggest(str(key), known)}")
        kind = known[key].type
        values[key] = str(value) if kind is str and type(value) is int else value
        if value is not None and not isinstance(values[key], kind):
            raise PfpError(f"{section}.{key} must be of the type {getattr(kind, '__name__', kind)}, but is {value!r}.")
    values = {key: value for key, value in values.items() if value is not None}
    needed = [key for key, field in known.items() if field.default is field.default_factory is MISSING]
    if missing := [f"{section}.{key}=" for key in needed if key not in values]:
        raise PfpError(f"Pass {' and '.join(missing)}, as for LeRobot's commands.")
    return config(**values)
