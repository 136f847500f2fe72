"""LeRobot v2.0, v2.1 and v3.0: parquet tables, with videos or embedded images.

Shapes come from the files, and totals and splits are ignored: published `info.json` files often have them wrong.
"""

import io
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from PIL import Image

from pfp.core.errors import PfpError
from pfp.data.episodes import Column, Episodes, ReadOptions, explain_failure, opening
from pfp.data.formats.video import duration_of, read_frames

VERSIONS = ("v2.0", "v2.1", "v3.0")

_LOCATING = ("episode_index", "length", "dataset_from_index", "dataset_to_index")


class LeRobotEpisodes(Episodes):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        with opening(path / "meta/info.json"):
            self._info = json.loads((path / "meta/info.json").read_bytes())
            version, features = self._info.get("codebase_version"), self._info.get("features", {})
            if version not in VERSIONS:
                raise PfpError(f"{path} is a LeRobot {version} dataset, and pfp reads {', '.join(VERSIONS)}.")
            self.metadata["control_hz"] = self._info["fps"] = float(self._info["fps"])
            self._info["chunks_size"] = max(1, int(self._info.get("chunks_size") or 1000))
            self._videos = [name for name, feature in features.items() if feature["dtype"] == "video"]
        self.format_name, self._is_v3 = f"LeRobot {version}", version == "v3.0"
        self._episodes = sorted(self._episode_rows(), key=lambda row: row["episode_index"])
        self.lengths = np.array([row["length"] for row in self._episodes], dtype=np.int64)
        self._last_table: tuple[Any, ...] = (None, None)
        self.metadata["names"] = {name: feature["names"] for name, feature in features.items() if feature.get("names")}
        self.metadata["robot_type"] = self._info.get("robot_type")
        self.metadata["tasks"] = self._tasks()
        if self._episodes:
            self._find_columns()
        for name in features:
            if not self.has(name):
                self.unreadable[name] = "meta/info.json declares it, but it is no video and in no parquet file"

    def _episode_rows(self) -> list[dict[str, Any]]:
        files = (
            sorted(self.path.glob("meta/episodes/*/*.parquet")) if self._is_v3 else [self.path / "meta/episodes.jsonl"]
        )
        rows = []
        for file in files:
            with opening(file):
                if self._is_v3:
                    names = [name for name in pq.ParquetFile(file).schema_arrow.names if not name.startswith("stats/")]
                    read = pq.ParquetFile(file).read(names).to_pylist()
                else:
                    read = _json_lines(file)
                rows += [
                    {**row, "episode_index": int(row["episode_index"]), "length": int(row["length"])} for row in read
                ]
        return rows

    def _tasks(self) -> dict[str, Any]:
        """The instruction that each `task_index` stands for."""
        file = self.path / "meta" / ("tasks.parquet" if self._is_v3 else "tasks.jsonl")
        if not file.exists():
            return {}
        with opening(file):
            rows = pq.ParquetFile(file).read().to_pylist() if self._is_v3 else _json_lines(file)
            # In v3 the text is pandas' index, which may have no name.
            return {str(row["task_index"]): row.get("task", row.get("__index_level_0__")) for row in rows}

    def _find_columns(self) -> None:
        with opening(self._file("data", 0)):
            first = next(pq.ParquetFile(self._file("data", 0)).iter_batches(batch_size=1))
        for name in [*(name for name in first.schema.names if name not in self._videos), *self._videos]:
            try:
                step = self._read(name, 0, 0, 1) if name in self._videos else _to_numpy(first[name], self.path)
                self.columns[name] = Column(step.shape[1:], step.dtype)
            except Exception as error:
                is_ours = isinstance(error, PfpError)
                reason = str(error).rstrip(".") if is_ours else explain_failure(error, self.files(name, 0))
                self.unreadable[name] = f"in episode 0, {reason}"

    def _file(self, column: str, episode: int) -> Path:
        row, is_video = self._episodes[episode], column in self._videos
        prefix = f"videos/{column}" if is_video else "data"
        fields = {
            "video_key": column,
            "episode_index": row["episode_index"],
            "episode_chunk": row["episode_index"] // self._info["chunks_size"],
            "chunk_index": row.get(f"{prefix}/chunk_index"),
            "file_index": row.get(f"{prefix}/file_index"),
        }
        template = self._info.get("video_path" if is_video else "data_path")
        try:
            # Not str.format, which would follow any attribute that the file names.
            name = re.sub(
                r"\{(\w+)(?::(\d{1,2}d))?\}", lambda field: format(fields[field[1]], field[2] or ""), template
            )
        except (KeyError, TypeError) as error:
            raise PfpError(
                f"{self.path / 'meta/info.json'} has a path that cannot be filled in: {template!r}."
            ) from error
        return self.path / name

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._file(column, episode)]

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        row, file = self._episodes[episode], self._file(column, episode)
        if column in self._videos:
            return read_frames(file, start, stop, self._info["fps"], self._video_start(column, episode))
        if self._last_table[0] != (file, column):  # In v3 a file holds many episodes, which are read in turn.
            self._last_table = (file, column), pq.ParquetFile(file).read([column, *(["episode_index"] * self._is_v3)])
        table = self._last_table[1]
        if self._is_v3:
            rows = np.flatnonzero(table["episode_index"].to_numpy() == row["episode_index"])
        else:
            rows = np.arange(len(table))
        if len(rows) != row["length"]:
            raise self.fault(column, episode, f"has {len(rows)} rows in {file.name}, but meta/ says {row['length']}")
        return _to_numpy(table[column].take(rows[start:stop]).combine_chunks(), self.path)

    def _video_start(self, column: str, episode: int) -> float:
        """The time of the episode's first step in its video file, in seconds."""
        row, rate = self._episodes[episode], self._info["fps"]
        begin = row.get(f"videos/{column}/from_timestamp", 0.0)
        end = row.get(f"videos/{column}/to_timestamp") or duration_of(self._file(column, episode))
        spare = 0 if end is None else round((end - begin) * rate) - row["length"]
        if spare < 0:
            raise self.fault(column, episode, f"has video for {row['length'] + spare} of its {row['length']} steps")
        if spare == 0 or "timestamp" not in self.columns:
            return begin  # The frames are the rows, also where timestamps count from the end of the first step.
        return begin + min(spare, round(float(self.read("timestamp", episode, 0, 1).item()) * rate)) / rate

    def episode_metadata(self, episode: int) -> dict[str, Any]:
        """Without the entries that only locate it in these files."""
        row = self._episodes[episode]
        own = {name: value for name, value in row.items() if "/" not in name and name not in _LOCATING}
        return {**own, "tasks": row.get("tasks") or []}


def _json_lines(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text("utf-8-sig").split("\n") if line.strip()]


def _to_numpy(values: pa.Array, root: Path) -> NDArray:
    if pa.types.is_struct(values.type):
        sources = (io.BytesIO(item["bytes"]) if item["bytes"] else root / item["path"] for item in values.to_pylist())
        images = (Image.open(source) for source in sources)
        return np.stack(
            [np.asarray(image if image.mode in ("I;16", "I", "F") else image.convert("RGB")) for image in images]
        )
    shape = [len(values)]
    while True:
        values = values.storage if isinstance(values, pa.ExtensionArray) else values
        if not pa.types.is_nested(values.type):
            return np.array(values.to_numpy(zero_copy_only=False)).reshape(shape)
        sizes = values.value_lengths().unique().to_pylist()
        if len(sizes) != 1 or sizes[0] is None:
            raise ValueError(f"its steps differ in size: {sizes[:4]}")
        shape.append(sizes[0])
        values = values.flatten()
