"""The `meta/` folder of a LeRobot dataset: its settings, and its lists of episodes and tasks.

The lists are JSON lines in v2, and parquet tables in v3.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from pfp.core.errors import PfpError
from pfp.data.column_names import suggests_geometry
from pfp.data.episodes import Column, opening
from pfp.data.formats.hub import HubSnapshot

V3 = "v3.0"
VERSIONS = ("v2.0", "v2.1", V3)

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
        total_episodes: How many it claims to have, if it says. Published files often have that wrong.
        hub: Where the files are fetched from, if the dataset is on the Hub.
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
    total_episodes: int | None = None
    hub: HubSnapshot | None = None

    @property
    def is_v3(self) -> bool:
        """Whether a file holds many episodes. In v2, each episode has its own."""
        return self.version == V3

    @property
    def cameras(self) -> set[str]:
        """The columns that are declared as videos or images, other than depth maps."""
        pictures = [name for name, feature in self.features.items() if feature["dtype"] in ("video", "image")]
        return {name for name in pictures if not self.is_depth(name)}

    def is_depth(self, column: str) -> bool:
        """Tell whether a column is declared or named as a depth map."""
        details = self._video_details(column)
        return bool(details.get("is_depth_map") or details.get("video.is_depth_map") or suggests_geometry(column))

    def is_quantized(self, column: str) -> bool:
        """Tell whether a depth video holds codes for the range that its details give, in place of distances."""
        return "video.depth_min" in self._video_details(column)

    def _video_details(self, column: str) -> dict[str, Any]:
        feature = self.features[column]
        return feature.get("info") or feature.get("video_info") or {}

    def declared_column(self, column: str) -> Column | None:
        """Describe a video from its declaration alone. Return None if that does not give its size."""
        shape = list(self.features[column].get("shape") or ())
        if len(shape) != 3 or not all(isinstance(size, int) for size in shape):
            return None
        height, width = shape[1:] if shape[0] < shape[2] and shape[0] <= 3 else shape[:2]
        pixel_format = str(self._video_details(column).get("video.pix_fmt"))
        if self.is_depth(column) and pixel_format.endswith(("le", "be")):  # Only formats above 8 bits have an order.
            return Column((height, width, 1), np.dtype(np.uint16), is_provisional=True)
        return Column((height, width, 3), np.dtype(np.uint8), is_provisional=True)

    def holds(self, file: Path) -> bool:
        """Tell whether the dataset has this file, fetched or not."""
        return file in self.hub.files_under(self.root) if self.hub else file.exists()

    def fetched(self, file: Path) -> Path:
        """Return one of the dataset's files, after downloading it if it is on the Hub."""
        if self.hub:
            self.hub.fetch([file])
        return file

    def fetched_from_root(self, name: str) -> Path:
        """Return the file at this path inside the dataset, as `fetched` does."""
        return self.fetched(self.root / name)

    def table_files(self) -> list[Path]:
        """List the parquet files in `data/`, fetched or not."""
        folder = self.root / "data"
        files = self.hub.files_under(folder) if self.hub else folder.rglob("[!.]*")
        return sorted(file for file in files if file.suffix == ".parquet")

    def episode_lists(self) -> list[Path]:
        """List the files that hold the episodes' entries."""
        if self.is_v3:
            return sorted(self.root.glob("meta/episodes/*/[!.]*.parquet"))
        return [self.root / "meta/episodes.jsonl"]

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


def read_info(root: Path, hub: HubSnapshot | None = None) -> DatasetInfo:
    """Read `meta/info.json` of the dataset in the folder `root`."""
    file = root / "meta/info.json"
    with opening(file):
        stored = json.loads(file.read_bytes())
        version = stored.get("codebase_version")
        if version not in VERSIONS:
            raise PfpError(f"{root} is a LeRobot {version} dataset, and pfp reads {', '.join(VERSIONS)}.")
        features = stored.get("features", {})
        if not 0 < float(stored["fps"]) < np.inf:
            raise PfpError(f"{file} has fps {stored['fps']}, which must be above 0.")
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
            total_episodes=total if isinstance(total := stored.get("total_episodes"), int) else None,
            hub=hub,
        )


def read_episode_entries(info: DatasetInfo) -> list[dict[str, Any]]:
    """Read each episode's entry, in the order of `episode_index`. It has a `length`, and whatever else was stored."""
    read_rows = _read_table_without_statistics if info.is_v3 else _read_json_lines
    entries: dict[int, dict[str, Any]] = {}
    for file in info.episode_lists():
        with opening(file):
            for row in read_rows(file):
                number = int(row["episode_index"])
                entry = {**row, "episode_index": number, "length": int(row["length"])}
                if entries.setdefault(number, entry) != entry:
                    raise PfpError(f"{file} lists episode {number} again, and differently. Remove the stale entry.")
    return [entries[number] for number in sorted(entries)]


def read_tasks(info: DatasetInfo) -> dict[str, Any]:
    """Read the sentence that each `task_index` and `subtask_index` stands for, as entries of `Episodes.metadata`."""
    tasks = _read_sentences(info, "task")
    metadata: dict[str, Any] = {"tasks": {index: sentences[-1] for index, sentences in tasks.items()}}
    if repeated := {index: sentences for index, sentences in tasks.items() if len(set(map(str, sentences))) > 1}:
        metadata["repeated_tasks"] = repeated
    if subtasks := _read_sentences(info, "subtask"):
        metadata["subtasks"] = {index: sentences[-1] for index, sentences in subtasks.items()}
    return metadata


def _read_sentences(info: DatasetInfo, kind: str) -> dict[str, list[Any]]:
    file = info.root / "meta" / (f"{kind}s.parquet" if info.is_v3 else f"{kind}s.jsonl")
    sentences = defaultdict(list)
    if file.exists():
        with opening(file):
            for row in pq.ParquetFile(file).read().to_pylist() if info.is_v3 else _read_json_lines(file):
                if kind == "task" or f"{kind}_index" in row:  # Other tools keep other things under the second name.
                    # In v3 the text is pandas' index, which may have no name.
                    sentences[str(row[f"{kind}_index"]).removesuffix(".0")].append(
                        row.get(kind, row.get("__index_level_0__"))
                    )
    return sentences


def _read_table_without_statistics(file: Path) -> list[dict[str, Any]]:
    table = pq.ParquetFile(file)
    names = [name for name in table.schema_arrow.names if not name.startswith("stats/")]
    return table.read(names).to_pylist()


def _read_json_lines(file: Path) -> list[dict[str, Any]]:
    lines = file.read_text("utf-8-sig").split("\n")  # splitlines would also split at Unicode separators in a string.
    return [json.loads(line) for line in lines if line.strip()]
