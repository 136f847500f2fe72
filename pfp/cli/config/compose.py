"""Composing a command's config from its YAML files and the user's overrides."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import yaml
from hydra import version as hydra_version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.conf import HydraConf
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from pfp.cli.config.choices import UserFile, choices_of, user_files
from pfp.cli.config.column_keys import unescaped
from pfp.cli.config.overrides import for_hydra, key_of, overrides_of, parsed
from pfp.cli.config.plugins import config_folders, import_plugins
from pfp.cli.config.sources import YamlFolder, searching
from pfp.cli.config.typed import typed_settings
from pfp.core.config_keys import Choices, TypedKeys, flatten
from pfp.core.errors import PfpError, suggest

HYDRA_VERSION = "1.3"
CONFIG_PATH = "pkg://pfp.conf"

_Settings = TypeVar("_Settings")


@dataclass
class Composed:
    """A command's config, and Hydra's record of how it came about."""

    command: str
    config: DictConfig
    hydra: HydraConf

    def settings(self, schema: type[_Settings]) -> _Settings:
        return typed_settings(self.config, schema)

    @cached_property
    def _user_files(self) -> list[UserFile]:
        return list(user_files(self.hydra))

    @property
    def folders(self) -> list[Path]:
        """The folders that were searched for options."""
        return [
            Path(source.path) for source in self.hydra.runtime.config_sources if source.schema == YamlFolder.scheme()
        ]

    @cached_property
    def choices(self) -> Choices:
        return choices_of(self.hydra, self._user_files)

    @property
    def typed(self) -> TypedKeys:
        """The overrides, and what the user's own experiment files change from the command's defaults."""
        values: dict[str, Any] = {}
        for file in self._user_files:
            if file.name.startswith("experiment/") or "/" not in file.name:
                values.update(file.values)
        if values:
            defaults = _flat_config(self.command, [], [])
            values = {key: value for key, value in values.items() if value != defaults.get(key)}

        for override in parsed(overrides_of(self.hydra)):
            if override.is_delete():
                values.pop(key_of(override), None)
            else:
                values.update(flatten({key_of(override): override.value()}))
        return TypedKeys(values)


def compose(command: str, overrides: Sequence[str], config_dir: str | None = None) -> Composed:
    """Compose conf/<command>.yaml, and import the plug-ins. A Hydra that the caller runs is left as it is."""
    if isinstance(overrides, str) or not all(isinstance(override, str) for override in overrides):
        raise PfpError(f'The overrides must be a list of texts, such as ["seed=1"], but are {overrides!r}.')
    arguments = for_hydra(command, overrides)
    folders = [*([Path(config_dir)] if config_dir else []), *config_folders(arguments)]
    with explaining_errors(command, arguments, folders):
        config = _load(command, arguments, folders)
    with open_dict(config):
        hydra = config.pop("hydra")
    import_plugins(config.plugins)
    return Composed(command, config, hydra)


def _load(command: str, overrides: Sequence[str], folders: Sequence[Path]) -> DictConfig:
    """As `hydra.compose`, which would need the process's one global Hydra."""
    setup_globals()
    callers_version = hydra_version.VersionBase.instance().getbase()
    hydra_version.setbase(HYDRA_VERSION)
    try:
        with searching(folders):
            loader = ConfigLoaderImpl(create_config_search_path(CONFIG_PATH))
            return loader.load_configuration(command, list(overrides), RunMode.RUN, from_shell=False)
    finally:
        hydra_version.VersionBase.instance().version_base = callers_version


def _flat_config(command: str, overrides: Sequence[str], folders: Sequence[Path]) -> dict[str, Any]:
    content: Any = OmegaConf.to_container(_load(command, overrides, folders))
    del content["hydra"]
    return flatten(content)


@contextmanager
def explaining_errors(command: str, arguments: Sequence[str], folders: Sequence[Path]) -> Iterator[None]:
    """Turn Hydra's errors into pfp's, in the terms of the command line."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise PfpError(unescaped(_explain(error, command, arguments, folders))) from error


def _explain(error: Exception, command: str, arguments: Sequence[str], folders: Sequence[Path]) -> str:
    first_line = str(error).strip().splitlines()[0]
    if isinstance(error, yaml.YAMLError):
        return f"A config file is not valid YAML: {error}"
    if isinstance(error, OverrideParseException):
        key, _, value = error.override.partition("=")
        if value.startswith("["):
            return f"Cannot read the argument {error.override!r}. Quote each text in a list: \"{key}=['A','B']\"."
        return f"Cannot read the argument {error.override!r}. Write key=value; put symbols in \"'quotes'\"."
    if isinstance(error, MissingConfigException) and error.options:
        missing = str(error.missing_cfg_file)
        hint = suggest(missing.rpartition("/")[2], error.options)
        return (
            f"{first_line}. {hint} One of your own needs conf/{missing}.yaml (not .yml) in a package that is "
            f"installed as a plug-in, or named in plugins=[...]. Or keep it as DIR/{missing}.yaml, and pass "
            "--config-dir DIR."
        )

    unknown = re.match(r"Could not override '(?P<key>[^']+)'", first_line)
    if unknown and unknown["key"] == "experiment":
        return "An experiment is added with a plus: +experiment=NAME."
    if unknown:
        key = unknown["key"]
        near = _keys_near(key, command, arguments, folders)
        if key.startswith("task.") and not any(known.startswith("task.") for known in near):
            return f"There is no key {key!r} until task= names a task that has it."
        return f"There is no key {key!r}. {suggest(key, near)}"
    return first_line + (f": {str(error.__cause__).splitlines()[0]}" if error.__cause__ else "")


def _keys_near(key: str, command: str, arguments: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """List the keys that exist with the options that `arguments` choose: those beside `key`, if its section exists."""
    option = re.compile(r"(\+experiment|task|model|backbone|denoiser|planner)=\w+")
    try:
        keys = list(_flat_config(command, list(filter(option.fullmatch, arguments)), folders))
    except HydraException:
        keys = list(_flat_config(command, [], folders))
    section = key.rpartition(".")[0]
    return [known for known in keys if section and known.startswith(f"{section}.")] or keys
