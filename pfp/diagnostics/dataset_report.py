"""What `pfp inspect` shows of a dataset: its columns, pictures of what a network would receive, and its faults."""

import logging
from itertools import groupby
from pathlib import Path

import numpy as np

from pfp.core.columns import ColumnDescription, DataDescription, Entry, listed
from pfp.core.config_keys import TypedKeys
from pfp.core.errors import PfpError, counted
from pfp.core.storage import new_dated_folder
from pfp.core.tables import format_table
from pfp.data.column_names import entry_names
from pfp.data.columns import classify
from pfp.data.episodes import Episodes
from pfp.data.frame_storage import with_frame_storage
from pfp.data.numbering import as_ranges
from pfp.data.several_tasks import require_tasks_told_apart
from pfp.diagnostics.inspection import SAMPLED_EPISODES, DatasetPictures, column_range
from pfp.diagnostics.page.writing import Overview, Page, PageRequest
from pfp.tasks.loading import TaskData
from pfp.tasks.unused_settings import unused_with_data

log = logging.getLogger(__name__)

_WIDEST_LISTED_VECTOR = 10
_LISTED_LENGTHS = 12


def report_dataset(task_data: TaskData, out: Path | None, typed: TypedKeys, request: PageRequest) -> None:
    """Log the report, and write the pictures and the page into `out`, or else into a new folder."""
    overview = Overview()
    warnings = []
    for source in task_data.sources:
        for episodes in filter(None, (source.train, source.valid)):
            _log_lengths(episodes)
            warnings += _log_columns(episodes, overview)

    spec = task_data.infer_spec()
    typed.refuse_unused(unused_with_data(task_data, spec))
    description = task_data.describe(spec)
    _log_description(description, overview)
    spec = with_frame_storage(spec, task_data.sources, None, task_data.settings.dataset.compress)
    data = task_data.split(spec)
    page = Page(task_data, data, spec, request) if request.settings.enabled else None
    log.info("%s\nPictures:", data.summary)
    out = out or new_dated_folder(Path("ckpt/inspect"))
    for number, (source, windows) in enumerate(zip(task_data.sources, data.train.parts, strict=True), 1):
        prefix = f"{number}-" if len(task_data.sources) > 1 else ""
        pictures = DatasetPictures(source.train, windows, out, prefix)
        for line in pictures:
            log.info("  %s", line)
        warnings += pictures.warnings

    refusals = [f"Training would refuse this: {fault}" for fault in task_data.faults(data, spec)]
    try:
        if not request.reads_instructions:
            require_tasks_told_apart([source.train for source in task_data.sources], spec, task_data.settings)
    except PfpError as error:
        refusals.append(f"Without language.encoder, training would refuse this: {error}")
    warnings += [*refusals, *task_data.notes(data, spec), *(page.warnings if page else ())]
    for warning in dict.fromkeys(warnings):
        log.warning("%s", warning)
    if not warnings:
        log.info("No warnings.")
    if page:
        overview.refusals = refusals
        overview.warnings = [warning for warning in dict.fromkeys(warnings) if warning not in refusals]
        page.write(out, description, overview)


def _log_description(description: DataDescription, overview: Overview) -> None:
    rows = [row for column in (*description.observations, description.action) for row in _rows_of_facts(column)]
    title = "What a model would know of its columns, and from where"
    header = ["column", "kind", "entry", "meaning", "unit", "period"]
    overview.tables.append((title, header, rows))
    log.info("%s:\n%s", title, format_table(header, rows))
    log.info("The actions are taken at dataset.action_offset=%s.\n", description.action_offset)


def _rows_of_facts(column: ColumnDescription) -> list[list[str]]:
    """Give each entry a row. Neighbours without names share one, if the same is known of them."""
    rows = []
    start = 0
    for entry, alike in groupby(column.entries):
        count = len(list(alike))
        place = entry.name or (f"{start} to {start + count - 1}" if count > 1 else str(start))
        rows.append(["", "", place, *_facts_of(entry)])
        start += count
    rows = rows or [[""] * 6]
    rows[0][:2] = [column.key, str(column.kind)]
    return rows


def _facts_of(entry: Entry) -> list[str]:
    return [str(entry.meaning or "unknown"), str(entry.unit or ""), str(entry.period or "")]


def _log_lengths(episodes: Episodes) -> None:
    lengths = episodes.lengths
    rate = episodes.metadata.get("control_hz")
    log.info(
        "%s\n%s: %s, %s steps%s\nEpisode numbers: %s\nSteps an episode: %d to %d, median %d (%s)\n",
        episodes.path,
        episodes.format_name,
        counted(len(episodes), "episode"),
        f"{lengths.sum():,}",
        f" at {rate:g} Hz" if rate else "",
        as_ranges(episodes.numbers),
        lengths.min(),
        lengths.max(),
        np.median(lengths),
        listed(lengths.tolist(), _LISTED_LENGTHS),
    )
    if "model_labelled" in episodes.metadata:
        log.info("The actions are model-labelled: `pfp label` inferred them from the frames.\n")


def _log_columns(episodes: Episodes, overview: Overview) -> list[str]:
    """Log their table. Return why some cannot be read, which matters only if they are used."""
    rows = []
    problems = []
    for name in [*episodes.columns, *episodes.unreadable]:
        try:
            rows += _rows_of_column(episodes, name)
        except PfpError as error:
            rows.append([name, "unreadable", "", "", "", ""])
            problems.append(str(error))
    header = ["column", "kind", "shape", "type", "min", "max"]
    overview.tables.append((f"The columns of {episodes.path}", header, rows))
    log.info("%s", format_table(header, rows))
    log.info("The ranges of clouds and images are from one frame in each of up to %d episodes.\n", SAMPLED_EPISODES)
    return problems


def _rows_of_column(episodes: Episodes, name: str) -> list[list[str]]:
    column = episodes.require(name)
    reading = classify(episodes, name)
    kind = reading.kind.value if reading.kind else "/".join(kind.name for kind in reading.candidates) or "other"
    description = [name, kind, str(column.shape), column.dtype.name]
    extent = column_range(episodes, name)
    if not extent:
        return [[*description, "", ""]]

    rows = [[*description, f"{np.fmin.reduce(extent.low):.4g}", f"{np.fmax.reduce(extent.high):.4g}"]]
    names = entry_names(episodes, name)
    if names or 1 < len(extent.low) <= _WIDEST_LISTED_VECTOR:
        for index, (low, high) in enumerate(zip(extent.low, extent.high, strict=True)):
            rows.append([f"{name}[{names[index] if names else index}]", "", "", "", f"{low:.4g}", f"{high:.4g}"])
    return rows
