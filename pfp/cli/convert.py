"""`pfp convert`."""

import logging
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from pfp.cli.config import run_command, typed_settings
from pfp.data.convert import to_robomimic, to_zarr
from pfp.data.episodes import Episodes
from pfp.data.settings import DatasetSettings
from pfp.data.split import open_source
from pfp.errors import PfpError
from pfp.registry import build
from pfp.storage import create_new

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
    source = open_source(path, settings.dataset, allow_raw=settings.obs_mode is not None)
    if source.valid is not None:
        raise PfpError(f"{path} holds training and validation episodes apart. Convert each folder by itself.")
    if settings.obs_mode is None:
        _write(source.train, settings, out)
        return
    task = build("task", {"name": "robomimic", **settings.task})
    with closing(task.regenerate(source.train, settings.obs_mode)) as episodes:
        _write(episodes, settings, out)


def _write(episodes: Episodes, settings: ConvertSettings, out: Path) -> None:
    numeric = [name for name, item in episodes.columns.items() if item.dtype.kind in "fiub" and 0 not in item.shape]
    for name in settings.keep or []:
        episodes.require(name)
        if name not in numeric:
            raise PfpError(f"keep names {name!r}, which holds no numbers.")
    if not settings.keep:
        for name in sorted({*episodes.columns, *episodes.unreadable} - set(numeric)):
            log.warning("Leaving out %r: %s.", name, episodes.unreadable.get(name, "it holds no numbers"))
    columns = list(dict.fromkeys(settings.keep or numeric))
    create_new(out, lambda new: _WRITERS[out.suffix](episodes, columns, new))
    log.info("Wrote %d episodes with %s to %s", len(episodes), ", ".join(columns), out)
