"""LeRobot v2.0, v2.1 and v3.0: parquet tables, with videos or embedded images.

Shapes and totals come from the files, and splits are ignored: published `info.json` files often have them wrong.
The lerobot package is not used, because it pins other versions of pfp's dependencies.
"""

import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pfp.data.episodes import Column, Episodes, ReadOptions, RecordingError, are_one_rate, explain_failure, opening
from pfp.data.formats.arrow import column_to_numpy
from pfp.data.formats.frame_timing import RowTimes, frames_of_rows, row_rate
from pfp.data.formats.lerobot_extras import Extras, attributes_of, is_location
from pfp.data.formats.lerobot_listing import require_all_listed
from pfp.data.formats.lerobot_meta import read_episode_entries, read_info, read_tasks
from pfp.data.formats.lerobot_spans import ShiftedFramesError, VideoSpans
from pfp.data.formats.lerobot_tables import LeRobotTables
from pfp.data.formats.video import first_frame, frame_times, read_frames_at

log = logging.getLogger(__name__)

_TIMED_EPISODES = 5  # The control rate is measured in this many.
_MAX_RATE_RATIO = 10  # Timestamps that are further from the declared rate are not in seconds.
_FLOAT32_PRECISION = 2e-7  # Timestamps are stored with it.
_KEPT_MATCHES = 256


class LeRobotEpisodes(Episodes):
    """The episodes of a LeRobot dataset. Each feature is the column of the same name."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._info = read_info(path, options.hub)
        self._extras = Extras.read(path)
        self._tables = LeRobotTables(self._info)
        self._frames_of = lru_cache(_KEPT_MATCHES)(self._match_frames)

        all_entries = read_episode_entries(self._info)
        self._spans = VideoSpans(self._info, all_entries, options.trust_meta)
        if not options.trust_meta:
            require_all_listed(self._info, all_entries, self._tables, options.choice)
        chosen = self._choose([entry["episode_index"] for entry in all_entries])
        self._entries = [all_entries[position] for position in chosen]

        features = self._info.features
        self.format_name = f"LeRobot {self._info.version}"
        self.lengths = np.array([entry["length"] for entry in self._entries], dtype=np.int64)
        self.declared_cameras = self._info.cameras
        if self._entries:
            self._find_columns()
        for name in features:
            if not self.has(name):
                self.unreadable[name] = "meta/info.json declares it, but it is no video and in no parquet file"
                self.without_values.add(name)
        self.metadata = {
            "control_hz": self._control_rate(),
            "names": {name: feature["names"] for name, feature in features.items() if feature.get("names")},
            "kinds": {name: "depth" for name in self._info.video_columns if self._info.is_depth(name)},
            "coded_depths": [name for name in self._info.video_columns if self._info.is_quantized(name)],
            "robot_type": self._info.robot_type,
            **read_tasks(self._info),
        }
        if self._extras:
            kinds = {**self._extras.metadata.get("kinds", {}), **self.metadata["kinds"]}
            self.metadata = {**self._extras.metadata, **self.metadata, "kinds": kinds}

    def _find_columns(self) -> None:
        """Learn each column's shape and type by reading the dataset's first step."""
        first_table = self._info.fetched(self._tables.file_of(self._entries[0]))
        with opening(first_table):
            first_row = next(pq.ParquetFile(first_table).iter_batches(batch_size=1))
        for name in first_row.schema.names:
            if name not in self._info.video_columns:
                self._learn_column(name, first_row)
        for name in self._info.video_columns:
            # A camera on the Hub is not fetched before it is asked for.
            declared = self._info.declared_column(name) if self.options.hub else None
            if self._is_former_spelling(name):
                self.unreadable[name] = "meta/info.json declares it, but its videos are under another spelling"
                self.without_values.add(name)
            elif declared:
                self.columns[name] = declared
            else:
                self._learn_column(name)

    def _is_former_spelling(self, camera: str) -> bool:
        """Tell whether a camera without videos is another's second declaration, as `egoview` is of `ego_view`."""
        namesakes = [name for name in self._info.video_columns if _letters_of(name) == _letters_of(camera)]
        if len(namesakes) == 1:
            return False
        stored = [name for name in namesakes if self._info.holds(self._file(name, 0))]
        return bool(stored) and camera not in stored

    def _learn_column(self, name: str, first_row: pa.RecordBatch | None = None) -> None:
        """Describe a table's column from its `first_row`, or else a video from its first frame."""
        file = self._info.fetched(self._file(name, 0))
        try:
            if first_row is None:
                first_step = first_frame(file, self._info.is_depth(name))
            else:
                steps = column_to_numpy(first_row[name], self._info.fetched_from_root)
                first_step = self._as_written(name, steps)[0, ...]
            self.columns[name] = Column(first_step.shape, first_step.dtype)
        except Exception as error:  # Each codec has its own errors for a damaged file.
            self.unreadable[name] = f"in episode {self.numbers[0]}, {explain_failure(error, [file])}"
            self.columns.pop(name, None)

    def _as_written(self, column: str, steps: NDArray) -> NDArray:
        """Give a vector of one entry its axis back, if pfp wrote it."""
        return steps[:, None] if self._extras and column in self._extras.vectors_of_one and steps.ndim == 1 else steps

    def require(self, column: str) -> Column:
        if super().require(column).is_provisional:
            self._learn_column(column)
        return super().require(column)

    def _control_rate(self) -> float:
        """Return the declared rate, unless the timestamps show that the recording did not keep to it."""
        fps = self._info.fps
        rates = []
        for entry in self._entries[:: max(1, len(self) // _TIMED_EPISODES)]:
            with suppress(OSError, KeyError, RecordingError, pa.ArrowException):  # Reading it will report that.
                timestamps = self._tables.bookkeeping("timestamp", entry)
                rates.append(None if timestamps is None else row_rate(timestamps.astype(float)))
        in_seconds = [rate for rate in rates if rate and 1 / _MAX_RATE_RATIO < rate / fps < _MAX_RATE_RATIO]
        measured = round(float(np.median(in_seconds)), 2) if in_seconds else fps
        if are_one_rate([measured, fps]):
            return fps
        log.info("%s was recorded at %g Hz by its timestamps, though it declares %g.", self.path, measured, fps)
        return measured

    def files(self, column: str, episode: int) -> Iterable[Path]:
        file = self._file(column, episode)
        if column in self._info.video_columns:  # The table's timestamps choose the frames.
            return [file, self._tables.file_of(self._entries[episode])]
        return [file]

    def _index_files(self) -> Iterable[Path]:
        return [self.path / "meta/info.json", *self._info.episode_lists()]

    def episode_stamps(self, column: str) -> list[str]:
        if self.options.hub:  # All are about to be read, and are fetched faster side by side.
            self.options.hub.fetch(self._info.locate(column, entry) for entry in self._entries)
            self.options.hub.fetch(self._tables.file_of(entry) for entry in self._entries)
        return super().episode_stamps(column)

    def episode_metadata(self, episode: int) -> dict[str, Any]:
        """Return the episode's entry in `meta/`, without the fields that only locate it in these files."""
        entry = self._entries[episode]
        if self._extras:
            metadata = attributes_of(entry)
        else:
            metadata = {name: value for name, value in entry.items() if not is_location(name)}
        metadata["tasks"] = entry.get("tasks") or []
        return metadata

    def _file(self, column: str, episode: int) -> Path:
        entry = self._entries[episode]
        return self._info.locate(column, entry) if column in self._info.video_columns else self._tables.file_of(entry)

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        if column not in self._info.video_columns:
            return self._as_written(column, self._tables.read(column, self._entries[episode], start, stop))
        positions = self._frames_of(column, episode)[start:stop].tolist()
        return read_frames_at(self._file(column, episode), positions, self._info.is_depth(column))

    def _match_frames(self, column: str, episode: int) -> NDArray:
        """Find the (step,) position of each row's frame in the episode's video file."""
        entry = self._entries[episode]
        rows = self._row_times(episode)
        try:
            times = frame_times(self._info.fetched(self._file(column, episode)))
            if f"videos/{column}/from_timestamp" not in entry:
                return _frames_in_whole_file(rows, times)
            return self._spans.frames_of_rows(column, entry, rows, times - times[0])
        except ShiftedFramesError as error:
            advice = self.advice_to_exclude(sorted(set(error.numbers).intersection(self.numbers)))
            trust = "If only the file's end differs, set dataset.trust_meta=true"
            raise self.fault(column, episode, f"{error}. {advice}. {trust}") from error
        except RecordingError as error:
            advice = self.advice_to_exclude([self.numbers[episode]])
            raise self.fault(column, episode, f"{error}. {advice}") from error

    def _row_times(self, episode: int) -> RowTimes:
        entry = self._entries[episode]
        try:
            counters = self._tables.bookkeeping("frame_index", entry)
            seconds = self._tables.bookkeeping("timestamp", entry)
        except (OSError, pa.ArrowException) as error:
            reason = explain_failure(error, [self._tables.file_of(entry)])
            raise RecordingError(f"has no timestamps to choose its frames by: {reason}") from error
        if seconds is None:
            seconds = (np.arange(entry["length"]) if counters is None else counters) / self._info.fps
        seconds = seconds.astype(float)
        nominal = np.rint(seconds * self._info.fps) / self._info.fps
        is_nominal = np.isclose(seconds, nominal, rtol=_FLOAT32_PRECISION, atol=0)
        return RowTimes(np.where(is_nominal, nominal, seconds), self._info.fps, counters)


def _letters_of(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _frames_in_whole_file(rows: RowTimes, times: NDArray) -> NDArray:
    """Match rows to an episode's own video. If its clock does not start at 0, the rows' clock may or may not."""
    matches = []
    errors = []
    for origin in dict.fromkeys([times[0], 0.0]):
        try:
            matches.append(frames_of_rows(rows, times - origin))
        except RecordingError as error:
            errors.append(error)
    if not matches:
        raise errors[0]
    if not np.array_equal(matches[0], matches[-1]):
        raise RecordingError(
            f"has spare frames and a video that starts at {times[0]:.3f} s, and its timestamps may count from there "
            "or from 0"
        )
    return matches[0]
