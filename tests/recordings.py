"""Small recordings in other tools' formats, written with PyAV, pyarrow and h5py. Each frame shows its own number."""

import io
import json
import os
from dataclasses import dataclass, field
from fractions import Fraction

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

TOP = "observation.images.top"
WRIST = "observation.images.wrist"
JOINTS = ("shoulder", "elbow", "claw")
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
_BITS = 8
_TICK = Fraction(1, 60_000)


def image_grid(number):
    """A (32, 64, 3) frame whose eight bands are the bits of `number`."""
    bands = np.unpackbits(np.uint8(number % 2**_BITS)) * np.uint8(255)
    return np.tile(bands.repeat(8)[None, :, None], (32, 1, 3))


def numbers_on(frames):
    return np.packbits(frames[:, 16, 4::8, 1] > 127, axis=1)[:, 0].tolist()


def write_video(file, frames, times=None, fps=30, codec="libx264", options=None, formats=("rgb24", "yuv420p")):
    """Write numbers as their pictures, or else the given arrays, at `times` in seconds."""
    file.parent.mkdir(parents=True, exist_ok=True)
    frames = [image_grid(frame) if np.ndim(frame) == 0 else frame for frame in frames]
    times = np.arange(len(frames)) / fps if times is None else times
    with av.open(str(file), "w") as video:
        stream = video.add_stream(codec, Fraction(fps).limit_denominator(1001), options or {})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = formats[1]
        stream.codec_context.thread_count = 1
        stream.time_base = stream.codec_context.time_base = _TICK
        for pixels, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, formats[0])
            frame.time_base = _TICK
            frame.pts = round(time / _TICK)
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    if codec == "libsvtav1" and hasattr(os, "sched_setscheduler"):
        # Run as root, that encoder leaves this thread at real-time priority, where it can stall a whole core.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return file


@dataclass
class Take:
    """One episode: the steps that its rows were recorded at, and whatever was stored otherwise than usual."""

    number: int
    steps: np.ndarray = field(default_factory=lambda: np.arange(12))
    timestamps: np.ndarray | None = None
    frame_index: np.ndarray | None = None
    frames: np.ndarray | None = None
    frame_times: np.ndarray | None = None


def joint_values(number, steps, joints=JOINTS):
    """Each joint moves in a way of its own, whichever column it is stored in."""
    speeds = np.array([{"shoulder": 0.2, "elbow": 0.45, "claw": 0.8}.get(name, 1.0) for name in joints])
    return np.sin(speeds * np.asarray(steps)[:, None] + number).astype(np.float32)


def _table_of(take, fps, joints):
    return pa.table(
        {
            "observation.state": joint_values(take.number, take.steps, joints).tolist(),
            "action": joint_values(take.number, take.steps + 1, joints).tolist(),
            "timestamp": np.float32(take.steps / fps if take.timestamps is None else take.timestamps),
            "frame_index": take.steps if take.frame_index is None else take.frame_index,
            "episode_index": np.full(len(take.steps), take.number),
        }
    )


def write_parquet(file, table):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, file)


def write_lerobot(root, takes, cameras=(), version="v2.1", fps=30, joints=JOINTS, suffix="mp4", **encoding):
    """Write a dataset. In v3.0, a camera has one file, and each table holds two episodes."""
    features = {
        key: {"dtype": "float32", "shape": [3], "names": list(joints)} for key in ("observation.state", "action")
    }
    features |= {camera: {"dtype": "video", "shape": [32, 64, 3]} for camera in cameras}
    name = "{file_index:03d}" if version == "v3.0" else "episode_{episode_index:06d}"
    info = {"codebase_version": version, "fps": fps, "features": features}
    info |= {"data_path": f"data/{name}.parquet", "video_path": f"videos/{{video_key}}/{name}.{suffix}"}
    (root / "meta").mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps(info))

    entries = [{"episode_index": take.number, "length": len(take.steps)} for take in takes]
    tables = [_table_of(take, fps, joints) for take in takes]
    frames = [take.steps if take.frames is None else take.frames for take in takes]
    times = [
        np.arange(len(shown)) / fps if take.frame_times is None else take.frame_times
        for take, shown in zip(takes, frames, strict=True)
    ]
    if version == "v3.0":
        _write_v3(root, entries, tables, cameras, frames, times, fps, suffix, encoding)
        return root
    (root / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, entries)))
    for take, table, shown, seconds in zip(takes, tables, frames, times, strict=True):
        write_parquet(root / f"data/episode_{take.number:06d}.parquet", table)
        for camera in cameras:
            write_video(root / f"videos/{camera}/episode_{take.number:06d}.{suffix}", shown, seconds, fps, **encoding)
    return root


def _write_v3(root, entries, tables, cameras, frames, times, fps, suffix, encoding):
    ends = np.cumsum([seconds[-1] + 1 / fps for seconds in times])
    begins = np.append(0, ends[:-1])
    for position, entry in enumerate(entries):
        entry["data/file_index"] = position // 2
        for camera in cameras:
            span = {"file_index": 0, "from_timestamp": begins[position], "to_timestamp": ends[position]}
            entry.update({f"videos/{camera}/{key}": value for key, value in span.items()})
    write_parquet(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(entries))
    for first in range(0, len(tables), 2):
        write_parquet(root / f"data/{first // 2:03d}.parquet", pa.concat_tables(tables[first : first + 2]))
    all_times = np.concatenate([begin + seconds for begin, seconds in zip(begins, times, strict=True)])
    for camera in cameras:
        write_video(root / f"videos/{camera}/000.{suffix}", np.concatenate(frames), all_times, fps, **encoding)


def add_column(root, name, values_of):
    """Give a LeRobot dataset's tables a column, with the values that `values_of` returns for each episode's number."""
    for file in (root / "data").glob("*.parquet"):
        table = pq.read_table(file)
        values = np.concatenate([values_of(number) for number in table["episode_index"].unique().to_pylist()])
        pq.write_table(table.append_column(name, pa.array(values.tolist())), file)
    return root


def edit_v3_entry(root, position, changes):
    file = root / "meta/episodes/chunk-000/file-000.parquet"
    entries = pq.read_table(file).to_pylist()
    entries[position].update(changes)
    pq.write_table(pa.Table.from_pylist(entries), file)


def reddish_frames(number, length):
    """Frames whose red differs from their blue, and whose JPEGs differ in length."""
    frames = np.array([image_grid(10 * number + step) for step in range(length)])
    frames[:, :8] = (220, 40, 10)
    return frames


def write_aloha(folder, numbers, storage="padded", length=6, cameras=("cam_high", "cam_left_wrist")):
    """Write files as ALOHA's recorder does: it gives RGB to OpenCV, whose JPEG so has red and blue swapped."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        frames = reddish_frames(number, length)
        jpegs = [_as_jpeg(frame[..., ::-1]) for frame in frames]
        padded = np.array(jpegs)
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            file.attrs.update(sim=False, compress=storage != "plain")
            file["action"] = joint_values(number, np.arange(length) + 1)
            file["observations/qpos"] = joint_values(number, np.arange(length))
            file["observations/qvel"] = np.zeros((length, 3), np.float32)
            for camera in cameras:
                stored = {"plain": frames, "strings": padded, "padded": padded.view(np.uint8).reshape(length, -1)}
                file[f"observations/images/{camera}"] = stored[storage]
            if storage == "padded":
                file["compress_len"] = np.float32([[len(jpeg) for jpeg in jpegs]] * len(cameras))
    return folder


def _as_jpeg(frame):
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()
