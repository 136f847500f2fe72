"""The `meta/` folder of a LeRobot dataset: its settings, and its lists of episodes and tasks.

The lists are JSON lines in v2, and parquet tables in v3.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from pfp.core.errors import PfpError
from pfp.data.episodes import opening

VERSIONS = ("v2.0", "v2.1", "v3.0")

_DEFAULT_EPISODES_PER_CHUNK = 1000
_TEMPLATE_FIELD = re.compile(r"\{(?P<name>\w+)(?::(?P<format>\d{1,2}d))?\}")  # Such as {episode_index:06d}.


@dataclass(frozen=True)
class DatasetInfo:
    """What pfp uses of `meta/info.json`.

    Attributes:
        root: The dataset's folder.
        version: One of `VERSIONS`.
        fps: Steps a second.
        episodes_per_chunk: How many episodes share a folder, in v2.
        features: The declaration of each column.
        video_columns: The columns that are stored as videos. The others are in parquet tables.
        robot_type: The robot's name, if given.
        table_template: The path of a parquet table, with fields to fill in.
        video_template: The path of a video, with fields to fill in.
    """

    root: Path
    version: str
    fps: float
    episodes_per_chunk: int
    features: dict[str, Any]
    video_columns: list[str]
    robot_type: str | None
    table_template: str
    video_template: str

    @property
    def is_v3(self) -> bool:
        """Whether a file holds many episodes. In v2, each episode has its own."""
        return self.version == "v3.0"

    def locate(self, column: str, entry: Mapping[str, Any]) -> Path:
        """Return the file that holds `column` for the episode with this `entry` from `read_episode_entries`."""
        if column in self.video_columns:
            template = self.video_template
            prefix = f"videos/{column}"
        else:
            template = self.table_template
            prefix = "data"
        fields = {
            "video_key": column,
            "episode_index": entry["episode_index"],
            "episode_chunk": entry["episode_index"] // self.episodes_per_chunk,
            "chunk_index": entry.get(f"{prefix}/chunk_index"),
            "file_index": entry.get(f"{prefix}/file_index"),
        }

        def fill_in(field: re.Match[str]) -> str:
            return format(fields[field["name"]], field["format"] or "")

        try:
            # Not str.format, which would follow any attribute that the file names.
            return self.root / _TEMPLATE_FIELD.sub(fill_in, template)
        except (KeyError, TypeError) as error:
            raise PfpError(
                f"{self.root / 'meta/info.json'} has a path that cannot be filled in: {template!r}."
            ) from error


def read_info(root: Path) -> DatasetInfo:
    """Read `meta/info.json` of the dataset in the folder `root`."""
    file = root / "meta/info.json"
    with opening(file):
        stored = json.loads(file.read_bytes())
        version = stored.get("codebase_version")
        if version not in VERSIONS:
            raise PfpError(f"{root} is a LeRobot {version} dataset, and pfp reads {', '.join(VERSIONS)}.")
        features = stored.get("features", {})
        return DatasetInfo(
            root=root,
            version=version,
            fps=float(stored["fps"]),
            episodes_per_chunk=max(1, int(stored.get("chunks_size") or _DEFAULT_EPISODES_PER_CHUNK)),
            features=features,
            video_columns=[name for name, feature in features.items() if feature["dtype"] == "video"],
            robot_type=stored.get("robot_type"),
            table_template=stored.get("data_path"),
            video_template=stored.get("video_path"),
        )


def read_episode_entries(info: DatasetInfo) -> list[dict[str, Any]]:
    """Read each episode's entry, in the order of `episode_index`. It has a `length`, and whatever else was stored."""
    if info.is_v3:
        files = sorted(info.root.glob("meta/episodes/*/*.parquet"))
        read_rows = _read_table_without_statistics
    else:
        files = [info.root / "meta/episodes.jsonl"]
        read_rows = _read_json_lines

    entries = []
    for file in files:
        with opening(file):
            for row in read_rows(file):
                entries.append({**row, "episode_index": int(row["episode_index"]), "length": int(row["length"])})
    return sorted(entries, key=lambda entry: entry["episode_index"])


def read_tasks(info: DatasetInfo) -> dict[str, Any]:
    """Read the instruction that each `task_index` stands for."""
    file = info.root / "meta" / ("tasks.parquet" if info.is_v3 else "tasks.jsonl")
    if not file.exists():
        return {}
    with opening(file):
        rows = pq.ParquetFile(file).read().to_pylist() if info.is_v3 else _read_json_lines(file)
        # In v3 the text is pandas' index, which may have no name.
        return {str(row["task_index"]): row.get("task", row.get("__index_level_0__")) for row in rows}


def _read_table_without_statistics(file: Path) -> list[dict[str, Any]]:
    table = pq.ParquetFile(file)
    names = [name for name in table.schema_arrow.names if not name.startswith("stats/")]
    return table.read(names).to_pylist()


def _read_json_lines(file: Path) -> list[dict[str, Any]]:
    lines = file.read_text("utf-8-sig").split("\n")  # splitlines would also split at Unicode separators in a string.
    return [json.loads(line) for line in lines if line.strip()]
