"""The `meta/` folder of a LeRobot dataset, as it grows by one episode after another."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pfp.core.storage import read_json, write_json
from pfp.data.episodes import opening
from pfp.data.formats.lerobot_extras import attribute_columns, attributes_of, holds_attributes
from pfp.data.formats.lerobot_meta import V3, read_episode_entries, read_info, read_tasks
from pfp.data.writing.lerobot import files
from pfp.data.writing.lerobot.statistics import Statistics, merge

# One file lists all episodes, since LeRobot needs the same columns in each, and a later episode may bring new ones.
_EPISODES_FILE = "meta/episodes/chunk-000/file-000.parquet"
_PACKED_ENTRIES = 100  # As Python's objects, entries take many times the room that they do in a table.
# LeRobot reads the tasks with pandas, and looks a sentence up as the frame's index.
_TASKS_FOR_PANDAS = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": in_pandas, "numpy_type": in_numpy, "metadata": None}
        for name, in_pandas, in_numpy in [("task_index", "int64", "int64"), ("task", "unicode", "object")]
    ],
}


class Meta:
    """The totals, tasks, statistics and entries of the episodes so far."""

    def __init__(self) -> None:
        self.total_frames = 0
        self._task_numbers: dict[str, int] = {}
        self._statistics: dict[str, Statistics] = {}
        self._attributes: list[Mapping[str, Any]] = []
        self._tables: list[pa.Table] = []
        self._entries: list[dict[str, Any]] = []  # Those that are in no table yet.
        self._last_stored: Mapping[str, Any] = {}

    @classmethod
    def of(cls, root: Path) -> "Meta":
        """Continue the dataset that pfp wrote at `root`."""
        meta = cls()
        info = read_info(root)
        entries = read_episode_entries(info)
        meta._last_stored = entries[-1]
        meta.total_frames = entries[-1]["dataset_to_index"]
        meta._attributes = list(map(attributes_of, entries))
        meta._task_numbers = {task: int(number) for number, task in read_tasks(info)["tasks"].items()}
        for feature, stored in read_json(root / "meta/stats.json").items():
            meta._statistics[feature] = {name: np.array(values) for name, values in stored.items()}
        with opening(root / _EPISODES_FILE):
            table = pq.ParquetFile(root / _EPISODES_FILE).read()
        meta._tables = [table.drop_columns([name for name in table.column_names if holds_attributes(name)])]
        return meta

    @property
    def total_episodes(self) -> int:
        return len(self._attributes)

    def first_free_file(self, prefix: str) -> int:
        """Return the running number of the file after the last stored episode's, so that no file is written twice."""
        if not self._last_stored:
            return 0
        chunk = self._last_stored[f"{prefix}/chunk_index"]
        return chunk * files.FILES_PER_CHUNK + self._last_stored[f"{prefix}/file_index"] + 1

    def task_number(self, task: str) -> int:
        return self._task_numbers.setdefault(task, len(self._task_numbers))

    def add_episode(
        self,
        tasks: Sequence[str],
        location: Mapping[str, Any],
        statistics: Mapping[str, Statistics],
        attributes: Mapping[str, Any],
    ) -> None:
        """`tasks` has a sentence for each step."""
        entry = {"episode_index": self.total_episodes, "tasks": list(dict.fromkeys(tasks)), "length": len(tasks)}
        entry |= {"dataset_from_index": self.total_frames, "dataset_to_index": self.total_frames + len(tasks)}
        entry |= {**location, "meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        for feature, of_episode in statistics.items():
            entry |= {f"stats/{feature}/{name}": values.tolist() for name, values in of_episode.items()}
            self._statistics[feature] = merge(self._statistics.get(feature), of_episode)
        self.total_frames += len(tasks)
        self._attributes.append(attributes)
        self._entries.append(entry)
        if len(self._entries) == _PACKED_ENTRIES:
            self._pack_entries()

    def _pack_entries(self) -> None:
        if self._entries:
            self._tables.append(pa.Table.from_pylist(self._entries))
            self._entries = []

    def write(self, root: Path, features: Mapping[str, Any], fps: float, robot_type: str | None) -> None:
        """`features` are the declarations of the columns."""
        self._pack_entries()
        episodes = pa.concat_tables(self._tables, promote_options="default")
        for name, column in attribute_columns(self._attributes).items():
            episodes = episodes.append_column(name, column)
        (root / _EPISODES_FILE).parent.mkdir(parents=True)
        pq.write_table(episodes, (root / _EPISODES_FILE).absolute())

        tasks = {"task_index": list(self._task_numbers.values()), "task": list(self._task_numbers)}
        tasks_table = pa.table(tasks, metadata={"pandas": json.dumps(_TASKS_FOR_PANDAS)})
        pq.write_table(tasks_table, (root / "meta/tasks.parquet").absolute())

        statistics = {
            feature: {name: values.tolist() for name, values in of_feature.items()}
            for feature, of_feature in self._statistics.items()
        }
        write_json(root / "meta/stats.json", statistics)
        info = {
            "codebase_version": V3,
            "robot_type": robot_type,
            "fps": fps,
            "total_episodes": self.total_episodes,
            "total_frames": self.total_frames,
            "total_tasks": len(self._task_numbers),
            "splits": {"train": f"0:{self.total_episodes}"},
            "chunks_size": files.FILES_PER_CHUNK,
            "data_files_size_in_mb": files.TABLE_MEGABYTES,
            "video_files_size_in_mb": files.VIDEO_MEGABYTES,
            "data_path": files.TABLE_TEMPLATE,
            "video_path": files.VIDEO_TEMPLATE,
            "features": features,
        }
        write_json(root / "meta/info.json", info)
