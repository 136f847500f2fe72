"""One camera's video of one episode: a fragmented MP4 that plays at every moment of its writing."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.data.episodes import Column
from pfp.data.formats.libraries import load_library
from pfp.data.formats.zarr_videos import as_frame, frame_size
from pfp.data.kinds.image import image_shape

# `zerolatency` gives out each frame at once. Keyframes come only on request, since each ends a fragment.
_ENCODER = {"preset": "ultrafast", "tune": "zerolatency", "crf": "18", "threads": "1", "g": "100000"}
_CONTAINER = {"movflags": "frag_keyframe+empty_moov+default_base_moof+skip_trailer", "flush_packets": "1"}
_MIN_SIDE_TO_SUBSAMPLE = (
    240  # Training shrinks such a frame to half or less, so it would lose the finer colours anyway.
)
_IGNORE_THE_REST = b"\0\0\0\0free"  # The header of an MP4 box that means nothing, and reaches to the end of the file.


def require_encoder() -> Any:
    """Return the module that encodes videos, or refuse."""
    return load_library("av", "Recording a camera as video", "pass video=False to the Recorder")


def pixel_format(shape: tuple[int, ...]) -> str:
    """Choose it for steps of this shape. H.264 can halve the colours' resolution only in frames with even sides."""
    height, width = frame_size(shape)
    shorter_side = min(image_shape(Column(shape, np.dtype(np.uint8)))[-3:-1])
    return "yuv420p" if height % 2 == width % 2 == 0 and shorter_side >= _MIN_SIDE_TO_SUBSAMPLE else "yuv444p"


class _Fragments:
    """What the muxer has put out. It has no `seek`, so the muxer never goes back."""

    def __init__(self) -> None:
        self.waiting = bytearray()

    def write(self, content: bytes) -> int:
        self.waiting += content
        return len(content)


class GrowingVideo:
    """An H.264 encoder whose output waits in memory until `write`.

    Args:
        shape: Of one step, as `as_frame` takes it.
    """

    def __init__(self, file: Path, shape: tuple[int, ...], frames_per_second: float) -> None:
        self._av = require_encoder()
        self._file = file
        self._fragments = _Fragments()
        self._written_bytes = 0
        self._container = self._av.open(self._fragments, "w", format="mp4", options=_CONTAINER)
        height, width = frame_size(shape)
        self._stream = self._container.add_stream(
            "libx264",
            max(1, round(frames_per_second)),
            _ENCODER,
            height=height,
            width=width,
            pix_fmt=pixel_format(shape),
        )
        self._reformatter = self._av.video.reformatter.VideoReformatter()
        self._count = 0
        self._latest: NDArray | None = None
        self._latest_position = 0

    def add(self, step: NDArray[np.uint8], is_keyframe: bool) -> int:
        """Encode a step, and return the position of the first frame that showed it, which is its own unless it repeats.

        A keyframe ends a fragment: the next `write` stores every frame before it.
        """
        frame = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(as_frame(step)), "rgb24")
        frame = self._reformatter.reformat(frame, format=self._stream.pix_fmt)
        frame.pts = self._count
        if is_keyframe:
            frame.pict_type = self._av.video.frame.PictureType.I
        self._container.mux(self._stream.encode(frame))
        if self._latest is None or not np.array_equal(step, self._latest):
            self._latest = step
            self._latest_position = self._count
        self._count += 1
        return self._latest_position

    def close(self) -> None:
        """End the last fragment, and free the encoder."""
        if self._container is not None:
            self._container.mux(self._stream.encode())
            self._container.close()
            self._container = self._stream = self._reformatter = self._latest = None

    def write(self) -> None:
        """Append the finished fragments to the file. If that fails, it may be tried again."""
        content = bytes(self._fragments.waiting)
        if not content:
            return
        self._file.parent.mkdir(parents=True, exist_ok=True)
        # Players refuse a file that ends within a fragment's header, so the fragments stay hidden until they are whole.
        header_size = len(_IGNORE_THE_REST)
        with self._file.open("r+b" if self._written_bytes else "wb") as handle:
            for piece in (_IGNORE_THE_REST + content[header_size:], content[:header_size]):
                handle.seek(self._written_bytes, os.SEEK_SET)
                handle.write(piece)
                handle.flush()
        self._written_bytes += len(content)
        self._fragments.waiting.clear()
