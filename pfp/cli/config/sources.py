"""Where Hydra finds YAML files, and how they are read.

The user's folders come before pfp's own. So a user's option or experiment keeps its meaning when a later release ships
one of the same name.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pfp.cli.config.tuned_options import split_name, split_off_options
from pfp.core.errors import PfpError

CONF = Path(str(files("pfp.conf")))
SHIPPED_PROVIDER = "pfp"
_USER_PROVIDER = "user"

# Hydra reads `# @package` only on the very first lines. Here it may follow comments, `%YAML` and `---`.
_PACKAGE_LINE = re.compile(r"\A(?:[ \t]*(?:#.*|%.*|---.*)?\n)*?[ \t]*#[ \t]*@package[ \t]+(?P<package>\S+)")

_user_folders: ContextVar[Sequence[Path] | None] = ContextVar("user_folders", default=None)


def options_of(group: str, folders: Sequence[Path] = ()) -> list[str]:
    """List the options of a config group: pfp's, and those in the user's `folders`."""
    return sorted({file.stem for folder in (CONF, *folders) for file in (folder / group).glob("*.yaml")})


def mark_of(name: str) -> str:
    """Return the line by which a shipped file names itself. A copy under another name is then the user's own."""
    return f"# pfp: {name}\n"


def is_shipped(name: str) -> bool:
    """Tell pfp's files, such as `model/flow`, from those that the user of a checkout keeps in conf/ beside them."""
    name, _ = split_name(name)
    file = CONF / f"{name}.yaml"
    return file.is_file() and mark_of(name) in _read_yaml(file)[0]


@contextmanager
def searching(user_folders: Sequence[Path]) -> Iterator[None]:
    """Have Hydra search these folders and then pfp's, for what is composed in this block."""
    Plugins.instance().register(YamlFolder)
    Plugins.instance().register(_SearchOrder)
    token = _user_folders.set(user_folders)
    try:
        yield
    finally:
        _user_folders.reset(token)


class _SearchOrder(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        user_folders = _user_folders.get()
        if user_folders is None:  # Another program's Hydra, in the same process.
            return
        before_main = SearchPathQuery(provider="main")
        for folder in user_folders:
            search_path.prepend(_USER_PROVIDER, f"{YamlFolder.scheme()}://{folder}", before_main)
        search_path.prepend(SHIPPED_PROVIDER, f"{YamlFolder.scheme()}://{CONF}", before_main)


class YamlFolder(FileConfigSource):
    """A folder of config files, whose mistakes get a short error that names the file."""

    @staticmethod
    def scheme() -> str:
        return "pfp"

    def is_config(self, config_path: str) -> bool:
        if self._tuned_option(config_path):
            return True
        # A plug-in may keep a train.yaml for a program of its own. It must not stand in for a command's.
        file_name = self._normalize_file_name(config_path)
        hides_a_command = self.provider == _USER_PROVIDER and "/" not in file_name and (CONF / file_name).exists()
        return super().is_config(config_path) and not hides_a_command

    def load_config(self, config_path: str) -> ConfigResult:
        if tuned := self._tuned_option(config_path):
            header = {"package": "_global_" if config_path.startswith("task/") else None}
            return ConfigResult(self.provider, self.full_path(), DictConfig(tuned), header)
        file = Path(self.path) / self._normalize_file_name(config_path)
        text, config = _read_yaml(file)
        package_line = _PACKAGE_LINE.match(text)
        package = package_line["package"] if package_line else None
        if package is None and config_path.startswith("experiment/"):
            package = "_global_"  # An experiment's keys can mean nothing else.
        is_experiment = self.provider == SHIPPED_PROVIDER and config_path.startswith("experiment/")
        if is_experiment and is_shipped(f"experiment/{file.stem}"):
            config = DictConfig(_split_experiment(file.stem)[0])
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def _tuned_option(self, config_path: str) -> dict[str, Any] | None:
        option, experiment = split_name(config_path)
        if not (experiment and self.provider == SHIPPED_PROVIDER and is_shipped(f"experiment/{experiment}")):
            return None
        return _split_experiment(experiment)[1].get(option)


def _split_experiment(name: str) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """Return a shipped experiment without the keys of its options, and the options with them."""
    experiment: Any = OmegaConf.to_container(_read_yaml(CONF / f"experiment/{name}.yaml")[1])
    return experiment, split_off_options(name, experiment, _shared_keys())


def task_of_experiment(name: str) -> str | None:
    """Return the task that a shipped experiment chooses or inherits, as `pusht+EXPERIMENT` if it has a protocol."""
    if not is_shipped(f"experiment/{name}"):
        return None
    entries = _split_experiment(name)[0].get("defaults", [])
    tasks = [task_of_experiment(entry) if isinstance(entry, str) else entry.get("override /task") for entry in entries]
    return next(filter(None, reversed(tasks)), None)


@cache
def _shared_keys() -> dict[str, list[Any]]:
    _, policy = _read_yaml(CONF / "policy.yaml")
    _, train = _read_yaml(CONF / "train.yaml")
    # Several methods can learn from every frame, and an experiment asks that of any of them.
    return {"model": [*policy, "every_frame"], "planner": list(train.planner), "backbone": [], "denoiser": []}


def _read_yaml(file: Path) -> tuple[str, DictConfig]:
    try:
        content = file.read_bytes()
        text = content.decode(yaml.reader.Reader(content).encoding).removeprefix("\N{BYTE ORDER MARK}")
        text = "\n".join(text.splitlines())
        config = deepcopy(_parsed(text))
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise PfpError(f"{file}{place} is not valid YAML: {error.problem}.{hint}") from error
    except (yaml.YAMLError, UnicodeDecodeError, OmegaConfBaseException, AssertionError) as error:
        problem = str(error).partition("\n")[0] or "it must hold lines of `key: value`"
        raise PfpError(f"Cannot read {file}: {problem}") from error

    if not isinstance(config, DictConfig):
        raise PfpError(f"{file} must hold lines of `key: value`, but is a list.")
    _check_defaults_list(OmegaConf.to_container(config), file)
    return text, config


@lru_cache(maxsize=256)
def _parsed(text: str) -> Any:
    """A sweep or a notebook composes the same files many times, and parsing them is most of that work."""
    return OmegaConf.create(text)


def _check_defaults_list(content: Any, file: Path) -> None:
    def is_entry(entry: Any) -> bool:
        if not isinstance(entry, dict):
            return isinstance(entry, str)
        return len(entry) == 1 and all(isinstance(option, str | list | None) for option in entry.values())

    defaults = content.get("defaults", [])
    if not (isinstance(defaults, list) and all(map(is_entry, defaults))):
        raise PfpError(f"In {file}, `defaults` must be a list of lines such as `- override /task: real`.")
