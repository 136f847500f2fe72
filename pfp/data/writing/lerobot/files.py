"""The numbered parquet and MP4 files of a LeRobot dataset. Each holds whole episodes, and is left once it is full."""

import io
from abc import ABC, abstractmethod
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from PIL import Image

from pfp.data.formats.libraries import load_library
from pfp.data.writing.growing_video import pixel_format
from pfp.data.writing.lerobot.features import PNG, TEXT

FILES_PER_CHUNK = 1000
TABLE_MEGABYTES = 100
VIDEO_MEGABYTES = 200
TABLE_TEMPLATE = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_TEMPLATE = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"

# LeRobot's trainer decodes single frames at random, so every second one is a keyframe.
_ENCODER = {"preset": "veryfast", "crf": "18", "g": "2", "bf": "0"}
_PNG_TYPE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


class _Files(ABC):
    """A series of files, whose first has the running `number`.

    Args:
        prefix: Of the fields of `meta/episodes` that say where an episode lies in them.
    """

    def __init__(self, root: Path, prefix: str, number: int) -> None:
        self._root = root
        self._prefix = prefix
        self._number = number

    @property
    def _indices(self) -> dict[str, int]:
        return dict(zip(("chunk_index", "file_index"), divmod(self._number, FILES_PER_CHUNK), strict=True))

    def _new_file(self, template: str, **fields: str) -> Path:
        file = self._root / template.format(**self._indices, **fields)
        file.parent.mkdir(parents=True, exist_ok=True)
        return file.absolute()

    def end_episode(self) -> dict[str, Any]:
        """Return the fields that locate the episode that was just written."""
        location = {f"{self._prefix}/{name}": value for name, value in self._locate().items()}
        if self._is_full():
            self.close()
            self._number += 1
        return location

    def _locate(self) -> Mapping[str, Any]:
        return self._indices

    @abstractmethod
    def _is_full(self) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...


class TableFiles(_Files):
    def __init__(self, root: Path, prefix: str, number: int) -> None:
        super().__init__(root, prefix, number)
        self._writer: pq.ParquetWriter | None = None
        self._bytes = 0  # Before compression, since a reader unpacks a file's column whole.

    def add(self, columns: Mapping[str, pa.Array]) -> None:
        table = pa.table(columns)
        if self._writer is None:
            self._writer = pq.ParquetWriter(self._new_file(TABLE_TEMPLATE), table.schema)
            self._bytes = 0
        self._writer.write_table(table)
        self._bytes += table.nbytes

    def _is_full(self) -> bool:
        return self._bytes >= TABLE_MEGABYTES * 2**20

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None


class VideoFiles(_Files):
    def __init__(self, root: Path, prefix: str, number: int, rate: Fraction) -> None:
        super().__init__(root, prefix, number)
        self._av = require_video_library()
        self._rate = rate
        self._reformatter = self._av.video.reformatter.VideoReformatter()
        self._container: Any = None

    def _open(self, height: int, width: int) -> None:
        file = self._new_file(VIDEO_TEMPLATE, video_key=self._prefix.removeprefix("videos/"))
        self._container = self._av.open(str(file), "w", format="mp4", options={"movflags": "faststart"})
        self._stream = self._container.add_stream(
            "libx264", self._rate, _ENCODER, height=height, width=width, pix_fmt=pixel_format((height, width, 3))
        )
        self._frames = 0
        self._first_frame = 0  # Of the open episode.
        self._bytes = 0

    def add(self, images: NDArray[np.uint8]) -> None:
        """Encode (step, h, w, 3) images."""
        if self._container is None:
            self._open(*images.shape[1:3])
        for image in images:
            frame = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame = self._reformatter.reformat(frame, format=self._stream.pix_fmt)
            frame.pts = self._frames
            if self._frames == self._first_frame:  # So that an episode can be cut out without decoding another.
                frame.pict_type = self._av.video.frame.PictureType.I
            packets = self._stream.encode(frame)
            self._bytes += sum(packet.size for packet in packets)
            self._container.mux(packets)
            self._frames += 1

    def _locate(self) -> Mapping[str, Any]:
        span = {"from_timestamp": self._first_frame, "to_timestamp": self._frames}
        self._first_frame = self._frames
        return {**self._indices, **{name: float(frame / self._rate) for name, frame in span.items()}}

    def _is_full(self) -> bool:
        return self._bytes >= VIDEO_MEGABYTES * 2**20

    def close(self) -> None:
        container = self._container
        self._container = None
        if container is not None:
            with container:
                container.mux(self._stream.encode())


def require_video_library() -> Any:
    return load_library("av", "Writing a camera as video")


def video_details(shape: tuple[int, ...], fps: float) -> dict[str, Any]:
    """Describe the videos of (h, w, 3) images, for `meta/info.json`."""
    details = {"height": shape[0], "width": shape[1], "codec": "h264", "pix_fmt": pixel_format(shape), "fps": fps}
    details |= {"channels": shape[2], "g": int(_ENCODER["g"]), "crf": int(_ENCODER["crf"])}
    return {**{f"video.{name}": value for name, value in details.items()}, "has_audio": False, "is_depth_map": False}


def to_arrow(steps: NDArray, dtype: str) -> pa.Array:
    """Lay (step, ...) values out as LeRobot does: one number bare, a vector in a fixed list, an array in lists."""
    if dtype == PNG:
        return pa.array([{"bytes": _as_png(image), "path": None} for image in steps], _PNG_TYPE)
    values = pa.array(steps.ravel(), pa.string() if dtype == TEXT else None)
    if steps.ndim == 2:
        return values if steps.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(values, steps.shape[1])
    for size in reversed(steps.shape[1:]):
        values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, size, dtype=np.int32), values)
    return values


def _as_png(image: NDArray[np.uint8]) -> bytes:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return file.getvalue()
