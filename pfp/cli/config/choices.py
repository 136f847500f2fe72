"""Telling the user's part of a composed config from what pfp ships."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hydra._internal.config_repository import CachingConfigRepository, ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra.conf import HydraConf
from hydra.core.default_element import GroupDefault, InputDefault
from omegaconf import OmegaConf

from pfp.cli.config.column_keys import unescaped
from pfp.cli.config.overrides import key_of, overrides_of, parsed
from pfp.cli.config.sources import SHIPPED_PROVIDER, is_shipped
from pfp.cli.config.tuned_options import split_name
from pfp.core.config_keys import Choices, flatten


@dataclass(frozen=True)
class UserFile:
    """One of the user's own YAML files that went into a config."""

    name: str  # Such as experiment/mine.
    values: dict[str, Any]  # By dotted key.
    defaults: str  # Its list of defaults, in words.


def user_files(hydra: HydraConf) -> Iterator[UserFile]:
    """Hydra's public API does not say which files it composed, so its list of them is made again."""
    if _has_only_shipped_files(hydra):
        return

    search_path = ConfigSearchPathImpl()
    for source in hydra.runtime.config_sources:
        search_path.append(source.provider, f"{source.schema}://{source.path}")
    repository = CachingConfigRepository(ConfigRepository(search_path))
    overrides = parsed(overrides_of(hydra))
    composed = create_defaults_list(repository, hydra.job.config_name, overrides, prepend_hydra=True, skip_missing=True)

    for default in composed.defaults:
        name = str(default.config_path).removesuffix(".yaml")
        loaded = repository.load_config(str(default.config_path))
        if loaded is None or name.startswith("hydra/") or (loaded.provider == SHIPPED_PROVIDER and is_shipped(name)):
            continue
        content: Any = OmegaConf.to_container(loaded.config)
        values = flatten(content, f"{default.package}." if default.package else "")
        yield UserFile(name, values, " ".join(map(_in_words, loaded.defaults_list or ())))


def _has_only_shipped_files(hydra: HydraConf) -> bool:
    """Tell the usual case quickly: no folder of the user's was searched, and every chosen option is one of pfp's."""
    providers = {source.provider for source in hydra.runtime.config_sources}
    options = [f"{group}/{option}" for group, option in hydra.runtime.choices.items() if option is not None]
    names = [str(hydra.job.config_name), *(name for name in options if not name.startswith("hydra/"))]
    return providers <= {"hydra", SHIPPED_PROVIDER, "main", "schema"} and all(map(is_shipped, names))


def _in_words(entry: InputDefault) -> str:
    return f"{entry.group}={entry.value}" if isinstance(entry, GroupDefault) else str(entry.get_name())


def choices_of(hydra: HydraConf, files: list[UserFile]) -> Choices:
    chosen = hydra.runtime.choices.items()
    options = {group: split_name(str(option))[0] for group, option in chosen if not group.startswith("hydra/")}
    typed = [key_of(override) for override in parsed(overrides_of(hydra))]
    flagged = [source.path for source in hydra.runtime.config_sources if source.provider == "command-line"]
    return Choices(
        overrides=list(map(unescaped, overrides_of(hydra))),
        typed_keys=[key for key in typed if key not in options],
        file_keys={file.name: list(file.values) for file in files},
        options={**options, **{file.name: file.defaults for file in files}},
        chosen_options=[*(key for key in typed if key in options), *(file.name for file in files)],
        config_dir=next(iter(flagged), None),
    )
