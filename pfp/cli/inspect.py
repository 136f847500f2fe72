"""`pfp inspect`."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from omegaconf import DictConfig

from pfp.cli.config.compose import run_command, typed_settings
from pfp.cli.console import format_table
from pfp.core.errors import PfpError
from pfp.core.storage import new_dated_folder
from pfp.data.checks.faults import listed
from pfp.data.columns import kind_of
from pfp.data.episodes import Episodes
from pfp.data.settings import DataSettings
from pfp.diagnostics.inspection import SAMPLED_EPISODES, Pictures, column_range
from pfp.tasks.loading import TaskData

log = logging.getLogger(__name__)

_MAX_LISTED_COLUMNS = 10


@dataclass
class InspectSettings(DataSettings):
    out: str | None


def main() -> None:
    run_command("inspect", _inspect, open_sections=("dataset.columns",))


def _inspect(config: DictConfig) -> None:
    settings = typed_settings(config, InspectSettings)
    out = Path(settings.out).expanduser() if settings.out else None
    if out is not None and (out.is_file() or any(out.glob("*.png"))):
        raise PfpError(f"out={out} already holds pictures or is a file, and nothing is overwritten. Name another.")
    loaded, warnings = TaskData.open(settings), []
    for source in loaded.sources:
        for episodes in filter(None, (source.train, source.valid)):
            warnings += _print_table(episodes)
    spec = loaded.infer_spec()
    data = loaded.split(spec)
    log.info("%s\nPictures:", data.summary)
    out = out or new_dated_folder(Path("ckpt/inspect"))
    for number, (source, windows) in enumerate(zip(loaded.sources, data.train.parts, strict=True), 1):
        pictures = Pictures(source.train, windows, out, f"{number}-" if len(loaded.sources) > 1 else "")
        for line in pictures:
            log.info("  %s", line)
        warnings += pictures.warnings
    warnings += [f"Training would refuse this: {fault}" for fault in loaded.faults(data, spec)]
    warnings += loaded.notes(data, spec)
    for warning in dict.fromkeys(warnings):
        log.warning("%s", warning)
    if not warnings:
        log.info("No warnings.")


def _print_table(episodes: Episodes) -> list[str]:
    """Returns why some columns cannot be read, which matters only if they are used."""
    lengths, rate = episodes.lengths, episodes.metadata.get("control_hz")
    log.info(
        "%s\n%s: %d episodes, %s steps%s\nSteps an episode: %d to %d, median %d (%s)\n",
        episodes.path,
        episodes.format_name,
        len(episodes),
        f"{lengths.sum():,}",
        f" at {rate:g} Hz" if rate else "",
        lengths.min(),
        lengths.max(),
        np.median(lengths),
        listed(lengths.tolist(), 12),
    )
    rows, problems = [], []
    for name in [*episodes.columns, *episodes.unreadable]:
        try:
            column, found = episodes.require(name), column_range(episodes, name)
        except PfpError as error:
            rows.append([name, "unreadable", "", "", "", ""])
            problems.append(str(error))
            continue
        ends = [f"{np.fmin.reduce(found.low):.4g}", f"{np.fmax.reduce(found.high):.4g}"] if found else ["", ""]
        rows.append([name, kind_of(column), str(column.shape), column.dtype.name, *ends])
        if found and 1 < len(found.low) <= _MAX_LISTED_COLUMNS:
            each = enumerate(zip(found.low, found.high, strict=True))
            rows += [[f"{name}[{index}]", "", "", "", f"{low:.4g}", f"{high:.4g}"] for index, (low, high) in each]
    log.info("%s", format_table(["column", "kind", "shape", "type", "min", "max"], rows))
    log.info("The ranges of clouds and images are from one frame in each of up to %d episodes.\n", SAMPLED_EPISODES)
    return problems
