"""Writing a LeRobot v3.0 dataset with two 640x480 cameras, encoded as LeRobot does by default."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

HEIGHT = 480
WIDTH = 640
STATE = "observation.state"
CAMERAS = ("observation.images.front", "observation.images.wrist")

_TABLE_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_ENCODER_OPTIONS = {"g": "2", "crf": "30", "preset": "12"}
_TASK = "demonstration"


def video_file(root: Path, camera: str, episode: int) -> Path:
    """Return where an episode's video belongs, after making its folder."""
    file = root / _VIDEO_PATH.format(video_key=camera, chunk_index=0, file_index=episode)
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def write_video(file: Path, frames: Iterable[NDArray], fps: int) -> None:
    """Encode (h, w, 3) frames as AV1, with a keyframe in every two."""
    os.environ.setdefault("SVT_LOG", "1")  # Or the encoder prints its settings for every file.
    # Run by root, it also gives its caller real-time priority, which would last and skew every later timing.
    with ThreadPoolExecutor(1) as short_lived_thread:
        short_lived_thread.submit(_encode, file, frames, fps).result()


def _encode(file: Path, frames: Iterable[NDArray], fps: int) -> None:
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libsvtav1", fps, _ENCODER_OPTIONS, height=HEIGHT, width=WIDTH, pix_fmt="yuv420p")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")))
        container.mux(stream.encode())


def write_tables(root: Path, episodes: Sequence[Mapping[str, NDArray]], fps: int) -> None:
    """Finish a dataset whose videos are written. Each episode has (steps, size) arrays under `STATE` and `action`."""
    tables = []
    entries = []
    first_row = 0
    for number, vectors in enumerate(episodes):
        steps = np.arange(len(vectors["action"]))
        columns = {key: list(rows.astype(np.float32)) for key, rows in vectors.items()}
        counters = {
            "timestamp": (steps / fps).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full_like(steps, number),
            "index": first_row + steps,
            "task_index": np.zeros_like(steps),
        }
        tables.append(pa.table({**columns, **counters}))
        entries.append(_episode_entry(number, first_row, len(steps), fps))
        first_row += len(steps)

    _write_table(root / _TABLE_PATH.format(chunk_index=0, file_index=0), pa.concat_tables(tables))
    _write_table(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(entries))
    _write_table(root / "meta/tasks.parquet", pa.table({"task_index": [0], "task": [_TASK]}))

    features = {key: _feature("float32", rows.shape[1:]) for key, rows in episodes[0].items()}
    features |= {key: _feature(rows.dtype.name, [1]) for key, rows in counters.items()}
    features |= {camera: _feature("video", [HEIGHT, WIDTH, 3], ["height", "width", "channels"]) for camera in CAMERAS}
    info = {
        "codebase_version": "v3.0",
        "fps": fps,
        "total_episodes": len(episodes),
        "total_frames": first_row,
        "total_tasks": 1,
        "data_path": _TABLE_PATH,
        "video_path": _VIDEO_PATH,
        "features": features,
    }
    (root / "meta/info.json").write_text(json.dumps(info, indent=2))


def _episode_entry(number: int, first_row: int, length: int, fps: int) -> dict:
    entry = {
        "episode_index": number,
        "tasks": [_TASK],
        "length": length,
        "data/chunk_index": 0,
        "data/file_index": 0,
        "dataset_from_index": first_row,
        "dataset_to_index": first_row + length,
    }
    for camera in CAMERAS:
        place = {"chunk_index": 0, "file_index": number, "from_timestamp": 0.0, "to_timestamp": length / fps}
        entry |= {f"videos/{camera}/{name}": value for name, value in place.items()}
    return entry


def _feature(dtype: str, shape: Sequence[int], names: list[str] | None = None) -> dict:
    return {"dtype": dtype, "shape": list(shape), "names": names}


def _write_table(file: Path, table: pa.Table) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, file)
