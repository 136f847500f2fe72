"""From a composed config to a command's settings dataclass."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException

from pfp.cli.config.column_keys import with_whole_names
from pfp.cli.config.text import literal
from pfp.core import limits
from pfp.core.config_keys import flatten
from pfp.core.errors import PfpError, suggest

_Settings = TypeVar("_Settings")


def plain_config(config: DictConfig) -> dict[str, Any]:
    """Return it as dicts and lists, with its interpolations resolved, and each column's name as one key."""
    with _naming_the_key():
        return with_whole_names(OmegaConf.to_container(config, resolve=True))


def literal_config(config: dict[str, Any]) -> DictConfig:
    """Return a config in which no text is an interpolation: a stored run must not read the environment through one."""

    def escaped(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: escaped(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [escaped(inner) for inner in value]
        return literal(value) if isinstance(value, str) else value

    return DictConfig(escaped(config))


def typed_settings(config: DictConfig, schema: type[_Settings]) -> _Settings:
    """Check the config's sizes, keys and types against the dataclass `schema`, and build that."""
    plain = plain_config(config)
    limits.check_settings(plain)
    for key, value in flatten(plain).items():
        numbers = value if isinstance(value, list) else [value]
        if any(isinstance(number, float) and not math.isfinite(number) for number in numbers):
            raise PfpError(f"{key} must be finite, but is {value}.")
    with _naming_the_key(_keys_of(schema)):
        merged = OmegaConf.merge(OmegaConf.structured(schema), literal_config(plain))
        return cast(_Settings, OmegaConf.to_object(merged))


@contextmanager
def _naming_the_key(known_keys: Collection[str] = ()) -> Iterator[None]:
    try:
        yield
    except ConfigKeyError as error:
        raise PfpError(f"There is no key {error.full_key!r}. {suggest(str(error.full_key), known_keys)}") from error
    except MissingMandatoryValue as error:
        raise PfpError(f"Pass {error.full_key}=. `--help` explains it.") from error
    except OmegaConfBaseException as error:
        cause = "It takes a list, in [brackets]." if "not a ListConfig" in str(error) else str(error).splitlines()[0]
        raise PfpError(f"{error.full_key or 'A setting'} has a wrong value: {cause}") from error


def _keys_of(schema: Any, prefix: str = "") -> list[str]:
    keys = []
    for field in fields(schema):
        keys += _keys_of(field.type, f"{prefix}{field.name}.") if is_dataclass(field.type) else [prefix + field.name]
    return keys
