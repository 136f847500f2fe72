"""`pfp convert`."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.errors import PfpError
from pfp.core.registry import build
from pfp.core.vocabulary import as_sentence
from pfp.data.settings import DatasetSettings

_LEROBOT_KEYS = ("video", "instruction", "dataset.control_hz", "dataset.kinds")


@dataclass
class ConvertSettings:
    plugins: list[str]
    data_path: str
    out: str
    format: str | None
    video: bool
    instruction: str | None
    keep: list[str] | None
    obs_mode: str | None
    task: dict[str, Any]
    dataset: DatasetSettings


def main() -> None:
    run_command("convert", _convert)


def _convert(composed: Composed) -> None:
    # Only now, so that a mistyped key is answered at once.
    from pfp.data.columns import declare_columns
    from pfp.data.sampling.split import open_source
    from pfp.data.typed_marks import require_columns_used, typed_marks
    from pfp.data.writing.copying import copy_episodes, require_format_fits
    from pfp.data.writing.lerobot.plan import LeRobotOptions
    from pfp.tasks.unused_settings import unused_by_task

    settings = composed.settings(ConvertSettings)
    path = Path(settings.data_path).expanduser()
    out = Path(settings.out).expanduser()
    require_format_fits(out, settings.format)
    lerobot = None
    if settings.format == "lerobot":
        instruction = None if settings.instruction is None else as_sentence(settings.instruction)
        lerobot = LeRobotOptions(settings.video, instruction, settings.dataset.control_hz)
    else:
        composed.typed.refuse_unused(dict.fromkeys(_LEROBOT_KEYS, "it is for format=lerobot"))
    is_remade = settings.obs_mode is not None
    if not is_remade:
        composed.typed.refuse_unused({"task": "without obs_mode the observations are copied as they are"})
    else:
        composed.typed.refuse_unused({"dataset.kinds": "obs_mode makes the observations, and knows their kinds"})

    source = open_source(path, settings.dataset, allow_raw=is_remade, with_next=not is_remade)
    require_columns_used([source.train], typed_marks(settings.dataset.columns), trained={})
    if source.valid is not None:
        raise PfpError(
            f"{path} holds training and validation episodes apart. Convert each folder by itself, as with "
            f"data_path={source.train.path}."
        )
    if not is_remade:
        for name in settings.dataset.kinds:
            source.train.require(name)
        declare_columns(source.train, settings.dataset)
        copy_episodes(source.train, out, settings.keep, is_remade, lerobot)
        return

    task = build("task", {"name": "robomimic", **settings.task})
    with closing(task.regenerate(source.train, settings.obs_mode)) as episodes:
        composed.typed.refuse_unused(unused_by_task(task, list(episodes.columns), has_data_path=True))
        copy_episodes(episodes, out, settings.keep, is_remade, lerobot)
