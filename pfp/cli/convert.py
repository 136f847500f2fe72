"""`pfp convert`."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.errors import PfpError
from pfp.core.registry import build
from pfp.data.settings import DatasetSettings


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
    run_command("convert", _convert)


def _convert(composed: Composed) -> None:
    # Only now, so that a mistyped key is answered at once.
    from pfp.data.sampling.split import open_source
    from pfp.data.typed_marks import require_columns_used, typed_marks
    from pfp.data.writing.copying import copy_episodes, require_writable_format
    from pfp.tasks.unused_settings import unused_by_task

    settings = composed.settings(ConvertSettings)
    path = Path(settings.data_path).expanduser()
    out = Path(settings.out).expanduser()
    require_writable_format(out)
    is_remade = settings.obs_mode is not None
    if not is_remade:
        composed.typed.refuse_unused({"task": "without obs_mode the observations are copied as they are"})

    source = open_source(path, settings.dataset, allow_raw=is_remade, with_next=not is_remade)
    require_columns_used([source.train], typed_marks(settings.dataset.columns), trained={})
    if source.valid is not None:
        raise PfpError(
            f"{path} holds training and validation episodes apart. Convert each folder by itself, as with "
            f"data_path={source.train.path}."
        )
    if not is_remade:
        copy_episodes(source.train, out, settings.keep, is_remade)
        return

    task = build("task", {"name": "robomimic", **settings.task})
    with closing(task.regenerate(source.train, settings.obs_mode)) as episodes:
        composed.typed.refuse_unused(unused_by_task(task, list(episodes.columns), has_data_path=True))
        copy_episodes(episodes, out, settings.keep, is_remade)
