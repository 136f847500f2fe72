"""Telling the user's part of a composed config from what pfp ships."""

from importlib.resources import files

from hydra._internal.config_repository import CachingConfigRepository, ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra.conf import HydraConf
from hydra.core.default_element import GroupDefault, InputDefault
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from pfp.runs.drift import flatten
from pfp.training.continuation import Choices


def shipped_files() -> list[str]:
    """By name, since a user of a checkout may keep files of their own in conf/ too."""
    lines = files("pfp.conf").joinpath("shipped.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def choices_of(hydra: HydraConf) -> Choices:
    """Of the running job. Hydra's public API does not say which files it composed, so its list is made again."""
    search_path = ConfigSearchPathImpl()
    for source in hydra.runtime.config_sources:
        search_path.append(source.provider, f"{source.schema}://{source.path}")
    repository = CachingConfigRepository(ConfigRepository(search_path))
    overrides = OverridesParser.create().parse_overrides(list(hydra.overrides.task))
    composed = create_defaults_list(repository, hydra.job.config_name, overrides, prepend_hydra=True, skip_missing=True)

    options = {group: str(option) for group, option in hydra.runtime.choices.items() if not group.startswith("hydra/")}
    typed = [override.key_or_group for override in overrides]
    choices = Choices(
        overrides=list(hydra.overrides.task),
        typed_keys=[key for key in typed if key not in options],
        file_keys={},
        options=options,
        chosen_options=[key for key in typed if key in options],
    )
    shipped = shipped_files()
    for default in composed.defaults:
        name = str(default.config_path).removesuffix(".yaml")
        loaded = repository.load_config(str(default.config_path))
        if loaded is None or name.startswith("hydra/") or (name in shipped and loaded.path == "pkg://pfp.conf"):
            continue
        content = OmegaConf.to_container(loaded.config)
        assert isinstance(content, dict)
        prefix = f"{default.package}." if default.package else ""
        choices.file_keys[name] = list(flatten({str(key): value for key, value in content.items()}, prefix))
        choices.options[name] = " ".join(_wording(entry) for entry in loaded.defaults_list or ())
        choices.chosen_options.append(name)
    return choices


def _wording(entry: InputDefault) -> str:
    return f"{entry.group}={entry.value}" if isinstance(entry, GroupDefault) else str(entry.get_name())
