"""Reading frames from a video file, with PyAV.

A frame is known by its position in the order of showing. `frame_times` says when each is shown, so nothing here
assumes a constant frame rate.
"""

import atexit
import os
import threading
import zipfile
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, Literal, Protocol

import numpy as np
from einops import pack, unpack
from numpy.typing import NDArray
from PIL import Image, ImageOps

from pfp.data.episodes import RecordingError, are_one_rate, size_and_change_times
from pfp.data.formats.libraries import load_library

_KEPT_INDEXES = 128
_IDLE_DECODERS = max(8, 2 * (os.cpu_count() or 1))
_MAX_FRAMES_SKIPPED = 8  # To get further ahead than this, a seek is faster than decoding.


@dataclass(frozen=True)
class ZippedFile:
    """The entry `name` of the zip at the absolute path `archive`."""

    archive: Path
    name: str

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        with zipfile.ZipFile(self.archive) as archive:  # Its file stays open for as long as the entry does.
            return archive.open(self.name)


class EmbeddedFile(Hashable, Protocol):
    """A file inside another, whose absolute path is `archive`."""

    @property
    def archive(self) -> Path: ...

    def open(self, mode: Literal["rb"]) -> IO[bytes]: ...


VideoFile = Path | EmbeddedFile


def _pyav() -> Any:
    return load_library("av", "Reading a video")


def _new_reformatter() -> Any:
    return _pyav().video.reformatter.VideoReformatter()


@contextmanager
def _open_stream(file: VideoFile) -> Iterator[Any]:
    """Yield the first video stream of `file`."""
    # Python opens the file, so that FFmpeg never takes its name for a URL or a pattern.
    with file.open("rb") as handle, _pyav().open(handle, "r") as container:
        stream = container.streams.video[0]
        # Frame threads outlive a read, and PyAV 15 can deadlock in ending them once torchvision has set its log level.
        stream.thread_type = "SLICE"
        yield stream


@dataclass(frozen=True, eq=False)
class _FrameIndex:
    """Where the frames of one version of a file lie.

    Attributes:
        ticks: (frame,) rising, the time of each frame in units of `tick_seconds`.
        keyframes: The positions of the frames from which decoding can start, rising. The first is 0.
    """

    file: VideoFile
    ticks: NDArray[np.int64]
    tick_seconds: Fraction
    keyframes: NDArray[np.int64]


def _index_of(file: VideoFile) -> _FrameIndex:
    if isinstance(file, Path):
        return _build_index(file.absolute(), size_and_change_times(file))
    return _build_index(file, size_and_change_times(file.archive))


@lru_cache(_KEPT_INDEXES)
def _build_index(file: VideoFile, version: object) -> _FrameIndex:
    """List a file's packets, without decoding them. `version` only keeps a rewritten file from an old index."""
    ticks = []
    key_ticks = []
    with _open_stream(file) as stream:
        tick_seconds = stream.time_base
        if stream.container.format.name == "avi" and stream.codec_context.has_b_frames:
            raise RecordingError("is an AVI with B-frames, whose times AVI does not store; encode it as MP4")
        for packet in stream.container.demux(stream):
            if packet.size == 0 or packet.is_discard:
                continue
            if packet.pts is None:
                raise RecordingError("does not store the times of its frames; encode it as MP4")
            ticks.append(packet.pts)
            if packet.is_keyframe:
                key_ticks.append(packet.pts)
    if not ticks:
        raise EOFError("it has no frames")
    ordered = np.unique(ticks)
    if len(ordered) < len(ticks):
        raise RecordingError("gives several frames the same time, so their order is unknown; encode it again")
    return _FrameIndex(file, ordered, tick_seconds, keyframes=np.union1d([0], np.searchsorted(ordered, key_ticks)))


def frame_times(file: VideoFile) -> NDArray[np.float64]:
    """Return the (frame,) rising times at which a video's frames are shown, in seconds. The first need not be 0."""
    index = _index_of(file)
    return index.ticks * index.tick_seconds.numerator / index.tick_seconds.denominator


@dataclass(frozen=True)
class VideoExtent:
    """A video's number of frames, and its frames a second if it has more than one or states them."""

    frames: int
    rate: float | None


def measure_video(file: Path) -> VideoExtent:
    """Count a video's frames. Only its header is read if the count, duration and rate there agree."""
    with _open_stream(file) as stream:
        stated_rate = float(stream.guessed_rate or 0) or None
        stated_seconds = float((stream.duration or 0) * stream.time_base)
        stated_frames = stream.frames
    if stated_rate and stated_frames and abs(stated_seconds * stated_rate - stated_frames) < 0.01:
        return VideoExtent(stated_frames, stated_rate)

    times = frame_times(file)
    if len(times) == 1:
        return VideoExtent(1, stated_rate)
    seconds = times[-1] - times[0]
    if len(times) < stated_frames and seconds + 2 * np.diff(times).max() < stated_seconds:
        raise EOFError(f"it holds {len(times)} of its {stated_frames} frames")
    mean_rate = float((len(times) - 1) / seconds)
    keeps_stated_rate = stated_rate and are_one_rate([stated_rate, mean_rate])
    return VideoExtent(len(times), stated_rate if keeps_stated_rate else round(mean_rate, 2))


class _Decoder:
    """An open video that remembers where it is, so that consecutive reads decode each frame once.

    Attributes:
        position: That of the frame that was decoded last, or -1.
    """

    def __init__(self, index: _FrameIndex) -> None:
        self.index = index
        self._resources = ExitStack()
        self._open()

    def _open(self) -> None:
        self._stream = self._resources.enter_context(_open_stream(self.index.file))
        self._frames = self._stream.container.decode(self._stream)
        self._frame: Any = None
        self._reformatter = _new_reformatter()
        self.position = -1

    def close(self) -> None:
        self._frames.close()
        self._resources.close()
        self._reformatter = None

    def pixels_at(self, position: int, is_depth: bool) -> NDArray:
        """Decode the frame at this position."""
        keyframes = self.index.keyframes[: np.searchsorted(self.index.keyframes, position, side="right")]
        if position < self.position or keyframes[-1] > self.position + _MAX_FRAMES_SKIPPED:
            self._go_to_one_of(keyframes)
        while self.position < position:
            self._advance()
        return _to_array(self._frame, is_depth, self._reformatter)

    def _advance(self) -> None:
        """Decode the next frame, and make sure that it is the one that the index expects."""
        self.position += 1
        self._frame = next(self._frames, None)
        if self._frame is None:
            raise EOFError(f"it ends before frame {self.position}")
        if self._frame.pts != self.index.ticks[self.position] or self._frame.is_corrupt:
            raise ValueError(f"frame {self.position} cannot be decoded")

    def _go_to_one_of(self, keyframes: NDArray) -> None:
        """Go to the last of these keyframes. With B-frames a seek can land too late, and then aims further back."""
        keyframe = int(keyframes[-1])
        tick = int(self.index.ticks[keyframe])
        distance = 1
        while distance < len(keyframes):
            self._frames.close()
            self._stream.container.seek(int(self.index.ticks[keyframes[-distance]]), stream=self._stream)
            self._frames = self._stream.container.decode(self._stream)
            self._frame = next((frame for frame in self._frames if frame.pts >= tick), None)
            if self._frame is not None and self._frame.pts == tick and not self._frame.is_corrupt:
                self.position = keyframe
                return
            distance *= 2
        self.close()
        self._open()


class _IdleDecoders:
    """The decoders that reads have left open, for whichever thread reads on from there."""

    def __init__(self) -> None:
        self._decoders: list[_Decoder] = []
        self._lock = threading.Lock()
        atexit.register(self._close_all)
        # A forked process would share their file offsets, and lack their threads.
        os.register_at_fork(
            before=self._close_and_hold, after_in_parent=self._lock.release, after_in_child=self._lock.release
        )

    def _close_all(self) -> None:
        while self._decoders:
            self._decoders.pop().close()

    def _close_and_hold(self) -> None:
        self._lock.acquire()
        self._close_all()

    @contextmanager
    def borrow(self, index: _FrameIndex, position: int) -> Iterator[_Decoder]:
        """Lend the decoder of this file that stands just before `position`, or a new one."""
        decoder = self._take(index, position) or _Decoder(index)
        try:
            yield decoder
        except BaseException:
            decoder.close()
            raise
        if decoder.position == len(index.ticks) - 1:
            decoder.close()
            return
        with self._lock:
            self._decoders.append(decoder)
            if len(self._decoders) > _IDLE_DECODERS:
                self._decoders.pop(0).close()

    def _take(self, index: _FrameIndex, position: int) -> _Decoder | None:
        # One that stands elsewhere is left, since another thread may be between two blocks of its episode.
        with self._lock:
            for decoder in self._decoders:
                if decoder.index is index and 0 <= position - decoder.position <= _MAX_FRAMES_SKIPPED:
                    self._decoders.remove(decoder)
                    return decoder
        return None


_idle_decoders = _IdleDecoders()


def read_frames(file: Path, start: int, stop: int) -> NDArray:
    """Decode a video's frames from position `start` to before `stop`, as `read_frames_at` does."""
    return read_frames_at(file, range(start, stop))


def read_frames_at(file: VideoFile, positions: Sequence[int], is_depth: bool = False) -> NDArray:
    """Decode the frames at these positions, which is fastest if they rise.

    Args:
        is_depth: Whether the video is declared to hold depths, which may be stored as the brightness of a colour video.

    Returns:
        (frame, h, w, 3) uint8 RGB or, for depths of more than 8 bits, (frame, h, w, 1) uint16 as they are stored.
    """
    index = _index_of(file)
    if max(positions) >= len(index.ticks):
        raise EOFError(f"it ends after {len(index.ticks)} frames")
    with _idle_decoders.borrow(index, positions[0]) as decoder:
        return np.stack([decoder.pixels_at(position, is_depth) for position in positions])


def first_frame(file: Path, is_depth: bool = False) -> NDArray:
    """Decode a video's first frame as `read_frames_at` would, without reading the rest of the file."""
    with _open_stream(file) as stream:
        for frame in stream.container.decode(stream):
            return _to_array(frame, is_depth, _new_reformatter())
    raise EOFError("it has no frames")


def _to_array(frame: Any, is_depth: bool, reformatter: Any) -> NDArray:
    pixels: NDArray
    components = frame.format.components
    holds_one_value = len(components) == 1 or (is_depth and components[0].is_luma)
    if holds_one_value and 8 < components[0].bits <= 16:
        plane = frame.planes[0]
        padded_rows = np.frombuffer(plane, ">u2" if frame.format.is_big_endian else "<u2").reshape(frame.height, -1)
        pixels = padded_rows[:, : frame.width, None].astype(np.uint16)
    else:
        # PyAV's own reformatter lives on with its threads, for which a forked worker would wait for ever.
        pixels = reformatter.reformat(frame, format="rgb24").to_ndarray()
    # A phone stores its frames as the sensor saw them, with the turn that makes them upright.
    return np.rot90(pixels, round(frame.rotation / 90))


def resize_frames(frames: NDArray[np.uint8], size: Sequence[int]) -> NDArray[np.uint8]:
    """Crop (..., h, w, 3) `frames` about the centre to the proportions of `size`, (height, width), and scale to it."""
    if frames.shape[-3:-1] == tuple(size):
        return frames
    height, width = size
    images, leading_shape = pack([frames], "* h w c")
    resized = np.array([ImageOps.fit(Image.fromarray(image), (width, height)) for image in images])
    return unpack(resized, leading_shape, "* h w c")[0]
