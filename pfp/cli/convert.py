"""`pfp convert`."""

import logging
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from pfp.cli.config.compose import run_command, typed_settings
from pfp.core.errors import PfpError
from pfp.core.registry import build
from pfp.core.storage import create_new
from pfp.data.episodes import NEXT_PREFIX, Episodes
from pfp.data.sampling.split import open_source
from pfp.data.settings import DatasetSettings
from pfp.data.writing.convert import to_robomimic, to_zarr

log = logging.getLogger(__name__)

_WRITERS = {".zarr": to_zarr, ".hdf5": to_robomimic, ".h5": to_robomimic}


@dataclass
class ConvertSettings:
    plugins: list[str]
    data_path: str
    out: str
    keep: list[str] | None
    obs_mode: str | None
    task: dict[str, Any]
    dataset: DatasetSettings


def main() -> None:
    run_command("convert", _convert, open_sections=("dataset.columns",))


def _convert(config: DictConfig) -> None:
    settings = typed_settings(config, ConvertSettings)
    path, out = Path(settings.data_path).expanduser(), Path(settings.out).expanduser()
    if out.suffix not in _WRITERS:
        raise PfpError(f"out={out} must end in .zarr (a replay buffer) or .hdf5 (robomimic).")
    remakes = settings.obs_mode is not None
    source = open_source(path, settings.dataset, allow_raw=remakes, with_next=not remakes)
    if source.valid is not None:
        raise PfpError(f"{path} holds training and validation episodes apart. Convert each folder by itself.")
    if settings.obs_mode is None:
        _write(source.train, settings, out)
        return
    task = build("task", {"name": "robomimic", **settings.task})
    with closing(task.regenerate(source.train, settings.obs_mode)) as episodes:
        _write(episodes, settings, out)


def _write(episodes: Episodes, settings: ConvertSettings, out: Path) -> None:
    for name in settings.keep or []:
        episodes.require(name)
    for name in [] if settings.keep else episodes.unreadable:
        if settings.obs_mode is None and any(file.exists() for file in _files_of(episodes, name)):
            raise PfpError(
                f"{episodes.path}: column {name!r} cannot be read ({episodes.unreadable[name]}), so a copy would "
                "lack it. To copy the others, name them with keep=[...]."
            )
        log.info("Leaving out %r: %s.", name, episodes.unreadable[name])
    kept = settings.keep or [name for name in episodes.columns if not name.startswith(NEXT_PREFIX)]
    columns = [name for name in dict.fromkeys(kept) if 0 not in episodes.columns[name].shape]
    following = [NEXT_PREFIX + name for name in columns if NEXT_PREFIX + name in episodes.columns]
    create_new(out, lambda new: _WRITERS[out.suffix](episodes, list(dict.fromkeys([*columns, *following])), new))
    log.info("Wrote %d episodes with %s to %s", len(episodes), ", ".join(columns), out)


def _files_of(episodes: Episodes, column: str) -> list[Path]:
    """Those that may hold an unreadable column's values. There are none if it is only declared, or empty."""
    if episodes.unreadable[column].startswith(("it is empty", "meta/info.json declares")):
        return []
    try:
        return [file for episode in range(len(episodes)) for file in episodes.files(column, episode)]
    except KeyError:  # Its very description is damaged.
        return [episodes.path]
