"""The parquet tables of a LeRobot dataset: which file holds an episode's rows, and which rows they are."""

import threading
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pfp.data.episodes import RecordingError
from pfp.data.formats.arrow import column_to_numpy
from pfp.data.formats.lerobot_meta import DatasetInfo

Entry = Mapping[str, Any]  # Of one episode, from `read_episode_entries`.

_BOOKKEEPING_COLUMNS = ("episode_index", "frame_index", "timestamp")
_KEPT_FILES = 32


class LeRobotTables:
    """A reader of the rows of episodes. Several threads may use it at once."""

    def __init__(self, info: DatasetInfo) -> None:
        self._info = info
        self._bookkeeping = lru_cache(_KEPT_FILES)(self._read_bookkeeping)
        self._rows_by_episode = lru_cache(_KEPT_FILES)(self._group_rows)
        self._found_files: dict[int, Path] = {}  # By episode number.
        self._last_loaded = threading.local()

    def file_of(self, entry: Entry) -> Path:
        """Find the file with an episode's rows. Where LeRobot starts a new file, `meta/` may still name the old one."""
        named = self._info.locate("data", entry)
        if not self._info.is_v3:
            return named
        number = entry["episode_index"]
        if number not in self._found_files:
            self._found_files[number] = named if self._count_rows(named, entry) else self._search(named, entry)
        return self._found_files[number]

    def _search(self, named: Path, entry: Entry) -> Path:
        """Try the files after `named`, and then those before it. Return `named` if none has the whole episode."""
        files = self._info.table_files()
        later = [file for file in files if file > named]
        earlier = [file for file in reversed(files) if file < named]
        # A file that is damaged or lost is no sign of a stale index, and must be reported as it is.
        if self._count_rows(named, entry) is None and named in files:
            return named
        return next((file for file in later + earlier if self._count_rows(file, entry) == entry["length"]), named)

    def _count_rows(self, file: Path, entry: Entry) -> int | None:
        """Count an episode's rows in a v3 file. Return None if the file cannot be read."""
        try:
            return len(self._rows_by_episode(file).get(entry["episode_index"], ()))
        except (OSError, KeyError, pa.ArrowException):
            return None

    def numbers_in(self, file: Path) -> set[int] | None:
        """Return the episodes that have rows in a file, or None if it cannot be read."""
        try:
            return set(np.unique(self._bookkeeping(file)["episode_index"]).astype(int).tolist())
        except (OSError, KeyError, pa.ArrowException):
            return None

    def _read_bookkeeping(self, file: Path) -> dict[str, NDArray]:
        """Read those of a file's bookkeeping columns that hold one number a row, and the rows' positions as `row`."""
        parquet = pq.ParquetFile(self._info.fetched(file))
        table = parquet.read([name for name in _BOOKKEEPING_COLUMNS if name in parquet.schema_arrow.names])
        columns = {"row": np.arange(parquet.metadata.num_rows)}
        for name in table.column_names:
            values = table[name].combine_chunks()
            if pa.types.is_nested(values.type) and not pa.types.is_struct(values.type):  # Lists of one number.
                values = values.flatten()
            if len(values) == len(table) and (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
                columns[name] = values.to_numpy(zero_copy_only=False)
        return columns

    def _group_rows(self, file: Path) -> dict[int, NDArray]:
        """Return the rising positions of each episode's rows in a v3 file, by its number."""
        episode_of_row = self._bookkeeping(file)["episode_index"]
        rows = np.argsort(episode_of_row, kind="stable")
        numbers, starts = np.unique(episode_of_row[rows], return_index=True)
        return dict(zip(numbers.tolist(), np.split(rows, starts)[1:], strict=True))

    def _rows_of(self, entry: Entry) -> NDArray:
        """Return the (step,) positions of an episode's rows in its file, in the order of recording."""
        file = self.file_of(entry)
        columns = self._bookkeeping(file)
        rows = columns["row"]
        if self._info.is_v3:
            rows = self._rows_by_episode(file).get(entry["episode_index"], rows[:0])
        if len(rows) != entry["length"]:
            raise RecordingError(f"has {len(rows)} rows in {file.name}, but meta/ says {entry['length']}")
        if "frame_index" in columns:
            counters, order = np.unique(columns["frame_index"][rows], return_index=True)
            if len(counters) == len(rows):
                return rows[order]
        return rows

    def bookkeeping(self, column: str, entry: Entry) -> NDArray | None:
        """Return an episode's (step,) `timestamp` or `frame_index`, or None if its table has none."""
        values = self._bookkeeping(self.file_of(entry)).get(column)
        return None if values is None else values[self._rows_of(entry)]

    def read(self, column: str, entry: Entry, start: int, stop: int) -> NDArray:
        """Read some steps of an episode, as (step, ...)."""
        rows = self._rows_of(entry)[start:stop]
        first, last = (rows.min(), rows.max()) if len(rows) else (0, 0)
        # `take` alone would first join all the file's row groups.
        steps = self._load(self.file_of(entry), column)[first : last + 1].take(rows - first).combine_chunks()
        return column_to_numpy(steps, self._info.fetched_from_root)

    def _load(self, file: Path, column: str) -> pa.ChunkedArray:
        """Load one column of a file. A thread keeps those of its last file, whose episodes are read in turn."""
        last = self._last_loaded
        if getattr(last, "file", None) != file:
            last.file = file
            last.columns = {}
        if column not in last.columns:
            parquet = pq.ParquetFile(self._info.fetched(file))
            if column not in parquet.schema_arrow.names:
                raise RecordingError(f"is missing from {file.name}")
            last.columns[column] = parquet.read([column])[column]
        return last.columns[column]
