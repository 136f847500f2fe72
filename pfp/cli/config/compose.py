"""From a command line, through Hydra, to a command's typed settings."""

import math
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields, is_dataclass
from importlib.resources import files
from itertools import accumulate
from typing import Any, TypeVar, cast

import hydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException

from pfp.cli.config.plugins import config_folders, import_plugins
from pfp.cli.console import print_logs, short_errors
from pfp.core import limits
from pfp.core.errors import PfpError, suggest

_Settings = TypeVar("_Settings")

# Their values are users' text, which Hydra's grammar would split at a comma or refuse for an accent.
_TEXT_KEYS = (
    *("a", "b", "checkpoint", "ckpt_dir", "data_path", "host", "load_path", "out", "resume_from", "run_name", "runs"),
    *("model.decoder.source", "task.goal_file", "task.goals_from", "token"),
)


def run_command(name: str, action: Callable[[DictConfig], Any], open_sections: Collection[str] = ()) -> None:
    """Call `action` with conf/<name>.yaml under `sys.argv`'s overrides. New keys in `open_sections` need no `+`."""
    print_logs()
    if {"-h", "--help"} & set(sys.argv):
        print(_help(name))
        return
    typed = sys.argv
    sweeping = bool({"-m", "--multirun"} & set(typed))
    sys.argv = [typed[0], *(as_hydra_reads_it(argument, open_sections, sweeping) for argument in typed[1:])]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # So that errors reach us, and are not printed by Hydra.

    def job(config: DictConfig) -> Any:
        # Inside Hydra, which adds a line to every error that passes through it. A sweep's launcher needs to see them.
        with nullcontext() if sweeping else short_errors():
            import_plugins(config.plugins)
            return action(config)

    try:
        with short_errors():
            _refuse_deep_nesting(typed[1:])
            # Beside the other overrides: Hydra's parser refuses them on both sides of a flag.
            first = next(
                (index for index, word in enumerate(typed) if "=" in word and not word.startswith("-")), len(typed)
            )
            sys.argv[first:first] = search_path(typed[1:])
            try:
                hydra.main("pkg://pfp.conf", name, version_base="1.3")(job)()
            except (HydraException, OmegaConfBaseException) as error:
                raise PfpError(_explain(error, name, typed[1:])) from error
    finally:
        sys.argv = typed


def _refuse_deep_nesting(arguments: Sequence[str]) -> None:
    """Before Hydra's parser, which recurses."""
    for argument in arguments:
        key, _, value = argument.partition("=")
        depths = accumulate((symbol in "[{(") - (symbol in "]})") for symbol in value)
        if max(key.count("."), *depths, 0) > limits.NESTING:
            raise PfpError(f"{key[:80]} is nested more than {limits.NESTING} levels deep.")


def search_path(arguments: Sequence[str]) -> list[str]:
    """The override that lets Hydra find the plug-ins' configs, if they have any."""
    folders = [QuotedString(f"file://{folder}", Quote.single).with_quotes() for folder in config_folders(arguments)]
    return [f"hydra.searchpath=[{','.join(folders)}]"] if folders else []


def plain_config(config: DictConfig) -> dict[str, Any]:
    """With its interpolations resolved."""
    with _naming_the_key():
        return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))


def literal_config(config: dict[str, Any]) -> DictConfig:
    """One in which no text is an interpolation: a stored run must not read the environment through one."""

    def escaped(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: escaped(item) for key, item in value.items()}
        if isinstance(value, list):
            return [escaped(item) for item in value]
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value

    return DictConfig(escaped(config))


def typed_settings(config: DictConfig, schema: type[_Settings]) -> _Settings:
    plain = plain_config(config)
    limits.check_settings(plain)
    for key, value in _leaves(plain):
        numbers = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, float)]
        if not all(map(math.isfinite, numbers)):
            raise PfpError(f"{key} must be finite, but is {value}.")
    with _naming_the_key(_keys(schema)):
        return cast(_Settings, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), config)))


@contextmanager
def _naming_the_key(known_keys: Iterable[str] = ()) -> Iterator[None]:
    try:
        yield
    except ConfigKeyError as error:
        raise PfpError(
            f"There is no key {error.full_key!r}. {suggest(str(error.full_key), list(known_keys))}"
        ) from error
    except MissingMandatoryValue as error:
        raise PfpError(f"Pass {error.full_key}=. `--help` explains it.") from error
    except OmegaConfBaseException as error:
        raise PfpError(f"{error.full_key or 'A setting'} has a wrong value: {str(error).splitlines()[0]}") from error


def _keys(schema: Any, prefix: str = "") -> Iterator[str]:
    for field in fields(schema):
        yield from _keys(field.type, f"{prefix}{field.name}.") if is_dataclass(field.type) else [prefix + field.name]


def as_hydra_reads_it(argument: str, open_sections: Collection[str], sweeping: bool) -> str:
    key, equals, value = argument.partition("=")
    if equals and key.lstrip("+").startswith(tuple(f"{section}." for section in open_sections)):
        key = f"++{key.lstrip('+')}"
    is_plain_text = (
        equals and key.lstrip("+") in _TEXT_KEYS and value != "null" and not value.startswith(("'", '"', "["))
    )
    if not is_plain_text:
        return key + equals + value
    choices = value.split(",") if sweeping else [value]
    return f"{key}={','.join(QuotedString(choice, Quote.single).with_quotes() for choice in choices)}"


def _help(name: str) -> str:
    """The config file, whose comments are its documentation, and the options of each group that it uses."""
    root = files("pfp.conf")
    text = root.joinpath(f"{name}.yaml").read_text(encoding="utf-8")
    for shared in ("data", "policy"):
        if f"\n  - {shared}\n" in text:
            text += "\n" + root.joinpath(f"{shared}.yaml").read_text(encoding="utf-8").removeprefix(
                "# @package model\n"
            )
    text += "\nplugins: []  # modules of yours that register classes or envs, and whose conf/ folders are searched\n"
    groups = re.findall(r"^  - (\w+): ", text, re.MULTILINE)
    options = {
        group: sorted(item.name.removesuffix(".yaml") for item in root.joinpath(group).iterdir())
        for group in [*groups, *(["experiment"] if name == "train" else [])]
    }
    listing = [f"{'+' * (group == 'experiment')}{group}={' | '.join(names)}" for group, names in options.items()]
    keys = re.sub(r"^defaults:\n(  .*\n)+", "\n".join([*listing, ""]), text, flags=re.MULTILINE)
    return f"usage: pfp {name} [key=value ...]\n\n{keys}\n`--cfg job` prints the config with your overrides."


def _explain(error: Exception, name: str, arguments: list[str]) -> str:
    first_line = str(error).strip().splitlines()[0]
    if isinstance(error, OverrideParseException):
        return f"Cannot read the argument {error.override!r}. Write key=value; put symbols in \"'quotes'\"."
    if isinstance(error, MissingConfigException) and error.options:
        hint = suggest(str(error.missing_cfg_file).rpartition("/")[2], error.options)
        return (
            f"{first_line}. {hint} One of your own needs conf/{error.missing_cfg_file}.yaml in its plug-in's package."
        )
    if match := re.match(r"Could not override '([^']+)'", first_line):
        if match[1] == "experiment":
            return "An experiment is added with a plus: +experiment=NAME."
        return f"There is no key {match[1]!r}. {suggest(match[1], _composed_keys(name, arguments, match[1]))}"
    return first_line + (f": {str(error.__cause__).splitlines()[0]}" if error.__cause__ else "")


def _composed_keys(name: str, arguments: list[str], near: str) -> list[str]:
    """The keys that exist with the groups that `arguments` choose: those beside `near`, if its section exists."""
    groups = [
        item for item in arguments if re.fullmatch(r"(\+experiment|task|model|backbone|denoiser|planner)=\w+", item)
    ]
    with hydra.initialize_config_module("pfp.conf", version_base="1.3"):
        try:
            config = hydra.compose(name, groups)
        except HydraException:
            config = hydra.compose(name)
    keys = [key for key, _ in _leaves(OmegaConf.to_container(config))]
    section = near.rpartition(".")[0]
    return [key for key in keys if section and key.startswith(f"{section}.")] or keys


def _leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        is_section = isinstance(value, Mapping) and value
        yield from _leaves(value, f"{prefix}{key}.") if is_section else [(f"{prefix}{key}", value)]
