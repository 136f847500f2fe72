"""Whether a LeRobot dataset's `meta/` lists all its episodes. After a crash or a partial copy it may not."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.data.formats.lerobot_meta import DatasetInfo
from pfp.data.formats.lerobot_tables import Entry, LeRobotTables
from pfp.data.numbering import EpisodeChoice, as_ranges, last_number_in

log = logging.getLogger(__name__)


def require_all_listed(
    info: DatasetInfo, entries: Sequence[Entry], tables: LeRobotTables, choice: EpisodeChoice
) -> None:
    """Refuse to read only the listed episodes of a dataset that holds more, unless `choice` names those to read.

    If `info.json` counts only the listed ones, the others were deleted or never finished, and are just reported.
    """
    if choice.wanted is not None or choice.narrowed_to is not None:
        return
    listed = {entry["episode_index"] for entry in entries}
    stored, damaged = _stored_episodes(info, entries, tables)
    unlisted = stored - listed
    total = info.total_episodes
    if not unlisted and not damaged:
        if total is not None and total > len(listed):
            log.warning("%s holds %d episodes, though meta/info.json counts %d.", info.root, len(listed), total)
        return

    found = f"the episodes {as_ranges(unlisted)}" if unlisted else f"{damaged[0].name}, which is cut off or damaged"
    problem = f"{info.root}: meta/episodes lists {len(listed)} episodes, but data/ also holds {found}."
    if total is not None and total <= len(listed):
        log.warning("%s meta/info.json counts no more either, so only the listed ones are read.", problem)
        return
    claim = f" meta/info.json counts {total} episodes." if total else ""
    word = choice.word_to_choose(listed) if choice.is_settable else "dataset.trust_meta=true"
    advice = f" To use only the listed ones, set {word}." if listed else ""
    raise PfpError(f"{problem}{claim} Copy meta/ again, with all its files.{advice}")


def _stored_episodes(info: DatasetInfo, entries: Sequence[Entry], tables: LeRobotTables) -> tuple[set[int], list[Path]]:
    """Find episodes in `data/` that may be unlisted, and the files that no entry names and that cannot be read."""
    files = info.table_files()
    named = {info.locate("data", entry) for entry in entries}
    unnamed = [file for file in files if file not in named]
    if not info.is_v3:  # A file's name is its episode's number. A copy such as `episode_000001 (2)` is none.
        numbers = {file: last_number_in(file.stem) for file in unnamed}
        return {
            number for file, number in numbers.items() if info.locate("data", {"episode_index": number}) == file
        }, []

    # With nothing to suggest a loss, no file is fetched, and few are read. Recording appends to the last.
    searched = [] if info.hub else [*unnamed, *files[-1:]]
    if (info.total_episodes or 0) > len(entries):
        searched = files
    numbers_in = {file: tables.numbers_in(file) for file in searched}
    stored = {number for numbers in numbers_in.values() for number in numbers or ()}
    return stored, [file for file, numbers in numbers_in.items() if numbers is None and file not in named]
