"""LeRobot v2.0, v2.1 and v3.0: parquet tables, with videos or embedded images.

Shapes come from the files, and totals and splits are ignored: published `info.json` files often have them wrong.
The lerobot package is not used, because it pins other versions of pfp's dependencies.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.episodes import Column, Episodes, ReadOptions, explain_failure, opening
from pfp.data.formats.arrow import column_to_numpy
from pfp.data.formats.lerobot_meta import read_episode_entries, read_info, read_tasks
from pfp.data.formats.video import duration_of, read_frames

# Fields of an episode's entry that only say where it lies in these files. So do all fields with a slash.
_LOCATION_FIELDS = ("episode_index", "length", "dataset_from_index", "dataset_to_index")


class LeRobotEpisodes(Episodes):
    """The episodes of a LeRobot dataset. Each feature is the column of the same name."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._info = read_info(path)
        self._entries = read_episode_entries(self._info)
        self._cached_source: tuple[Path, str] | None = None
        self._cached_table: pa.Table = None

        features = self._info.features
        self.format_name = f"LeRobot {self._info.version}"
        self.lengths = np.array([entry["length"] for entry in self._entries], dtype=np.int64)
        self.metadata = {
            "control_hz": self._info.fps,
            "names": {name: feature["names"] for name, feature in features.items() if feature.get("names")},
            "robot_type": self._info.robot_type,
            "tasks": read_tasks(self._info),
        }

        if self._entries:
            self._find_columns()
        for name in features:
            if not self.has(name):
                self.unreadable[name] = "meta/info.json declares it, but it is no video and in no parquet file"

    def _find_columns(self) -> None:
        """Learn each column's shape and type by reading the dataset's first step."""
        first_table = self._file("data", episode=0)
        with opening(first_table):
            first_row = next(pq.ParquetFile(first_table).iter_batches(batch_size=1))
        video_columns = self._info.video_columns
        table_columns = [name for name in first_row.schema.names if name not in video_columns]

        for name in table_columns + video_columns:
            try:
                if name in video_columns:
                    first_step = self._read_video(name, episode=0, start=0, stop=1)
                else:
                    first_step = column_to_numpy(first_row[name], self.path)
                self.columns[name] = Column(first_step.shape[1:], first_step.dtype)
            except PfpError as error:
                self.unreadable[name] = f"in episode 0, {str(error).rstrip('.')}"
            except Exception as error:  # Each codec has its own errors for a damaged file.
                self.unreadable[name] = f"in episode 0, {explain_failure(error, self.files(name, 0))}"

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._file(column, episode)]

    def episode_metadata(self, episode: int) -> dict[str, Any]:
        """Return the episode's entry in `meta/`, without the fields that only locate it in these files."""
        entry = self._entries[episode]
        metadata = {name: value for name, value in entry.items() if "/" not in name and name not in _LOCATION_FIELDS}
        metadata["tasks"] = entry.get("tasks") or []
        return metadata

    def _file(self, column: str, episode: int) -> Path:
        return self._info.locate(column, self._entries[episode])

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        if column in self._info.video_columns:
            return self._read_video(column, episode, start, stop)
        return self._read_rows(column, episode, start, stop)

    def _read_rows(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        entry = self._entries[episode]
        file = self._file(column, episode)
        table = self._load_table(file, column)
        if self._info.is_v3:
            rows = np.flatnonzero(table["episode_index"].to_numpy() == entry["episode_index"])
        else:
            rows = np.arange(len(table))
        if len(rows) != entry["length"]:
            raise self.fault(column, episode, f"has {len(rows)} rows in {file.name}, but meta/ says {entry['length']}")
        steps = table[column].take(rows[start:stop]).combine_chunks()
        return column_to_numpy(steps, self.path)

    def _load_table(self, file: Path, column: str) -> pa.Table:
        """Load one column of a file. The last is kept, since a v3 file holds many episodes, which are read in turn."""
        if self._cached_source != (file, column):
            names = [column, "episode_index"] if self._info.is_v3 else [column]
            self._cached_table = pq.ParquetFile(file).read(names)
            self._cached_source = (file, column)
        return self._cached_table

    def _read_video(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        file = self._file(column, episode)
        return read_frames(file, start, stop, rate=self._info.fps, offset=self._video_offset(column, episode))

    def _video_offset(self, column: str, episode: int) -> float:
        """Find the time of the episode's first step in its video file, in seconds."""
        entry = self._entries[episode]
        fps = self._info.fps
        begin = entry.get(f"videos/{column}/from_timestamp", 0.0)
        end = entry.get(f"videos/{column}/to_timestamp") or duration_of(self._file(column, episode))
        if end is None:
            return begin

        frame_count = round((end - begin) * fps)
        spare_frames = frame_count - entry["length"]
        if spare_frames < 0:
            raise self.fault(column, episode, f"has video for {frame_count} of its {entry['length']} steps")
        if spare_frames == 0 or "timestamp" not in self.columns:
            return begin  # The frames are the rows, also where timestamps count from the end of the first step.

        # Rows were trimmed and the video was not. The first timestamp tells how many went from the front.
        first_timestamp = float(self.read("timestamp", episode, 0, 1).item())
        skipped_frames = min(spare_frames, round(first_timestamp * fps))
        return begin + skipped_frames / fps
