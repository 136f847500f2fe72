"""Reading frames from a video file, with PyAV."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from einops import pack, unpack
from numpy.typing import NDArray
from PIL import Image, ImageOps

# How far a frame may lie before or after the time of the step that it serves, in frame periods.
_MAX_FRAMES_EARLY = 0.5
_MAX_FRAMES_LATE = 0.75
_FIRST_REWIND_SECONDS = 0.5


@contextmanager
def _open_stream(file: Path) -> Iterator[Any]:
    """Yield the first video stream of `file`."""
    # Python opens the file, so that FFmpeg never takes its name for a URL or a pattern.
    with file.open("rb") as handle, av.open(handle, "r") as container:
        yield container.streams.video[0]


def read_frames(file: Path, start: int, stop: int, rate: float | None = None, offset: float = 0.0) -> NDArray[np.uint8]:
    """Decode the frame at `offset + step / rate` seconds, for each step from `start` to before `stop`.

    Args:
        file: The video.
        start: The first step.
        stop: The step after the last.
        rate: Steps a second. By default it is the video's frame rate, so that a step is a frame.
        offset: The time of step 0, in seconds.

    Returns:
        (stop - start, h, w, 3) RGB, from 0 to 255.
    """
    with _open_stream(file) as stream:
        # Frame threads outlive a read, and PyAV 15 can deadlock in ending them once torchvision has set its log level.
        stream.thread_type = "SLICE"
        video_rate = float(_frame_rate(stream) or rate or 1)
        step_times = offset + np.arange(start, stop) / (rate or video_rate)
        max_early = _MAX_FRAMES_EARLY / video_rate
        max_late = _MAX_FRAMES_LATE / video_rate

        images: list[NDArray] = []
        for frame in _decode_from(stream, step_times[0], tolerance=max_early):
            frame_time = float(_time_of(frame, stream))
            # One frame serves several steps if they are closer together than the frames.
            for step_time in step_times[len(images) :]:
                if step_time >= frame_time + max_early:
                    break
                if step_time < frame_time - max_late:
                    raise ValueError(f"it has no frame at {step_time:.3f} s")
                images.append(frame.to_ndarray(format="rgb24"))
            if len(images) == len(step_times):
                return np.stack(images)
    raise EOFError(f"it ends before step {start + len(images)}")


def _decode_from(stream: Any, time: float, tolerance: float) -> Iterator[Any]:
    """Decode frames in order, starting no later than `time + tolerance` seconds.

    With B-frames a seek can land too late. It is then repeated from further and further back.
    """
    rewind = 0.0
    while True:
        if time > 0:
            ticks = int((time - rewind) / stream.time_base)
            stream.container.seek(_first_tick(stream) + ticks, stream=stream)
        frames = stream.container.decode(stream)
        first_frame = next(frames, None)
        is_at_beginning = rewind >= time
        if first_frame is None:
            if is_at_beginning:
                return frames
        elif is_at_beginning or _time_of(first_frame, stream) < time + tolerance:
            return chain([first_frame], frames)
        rewind = min(time, 2 * rewind + _FIRST_REWIND_SECONDS)


def _first_tick(stream: Any) -> int:
    return stream.start_time or 0


def _time_of(frame: Any, stream: Any) -> Fraction:
    """Return the seconds from the stream's start to `frame`."""
    return (frame.pts - _first_tick(stream)) * stream.time_base


def _frame_rate(stream: Any) -> Fraction | None:
    return stream.guessed_rate or stream.average_rate


def duration_of(file: Path) -> float | None:
    """Return a video's length in seconds, or None if the file does not state it."""
    with _open_stream(file) as stream:
        if stream.frames and stream.guessed_rate:
            return float(stream.frames / stream.guessed_rate)
        return None


def rate_of(file: Path) -> float | None:
    """Return a video's frames a second, or None if the file does not state them."""
    with _open_stream(file) as stream:
        rate = _frame_rate(stream)
        return float(rate) if rate else None


def count_frames(file: Path) -> int:
    """Count a video's frames as `read_frames` numbers them, which is by their times. Nothing is decoded."""
    with _open_stream(file) as stream:
        packets = stream.container.demux(stream)
        ticks = [packet.pts for packet in packets if packet.pts is not None and not packet.is_discard]
        seconds = (max(ticks) - min(ticks)) * stream.time_base
        return round(seconds * (_frame_rate(stream) or 1)) + 1


def resize_frames(frames: NDArray[np.uint8], size: Sequence[int]) -> NDArray[np.uint8]:
    """Crop (..., h, w, 3) `frames` about the centre to the proportions of `size`, (height, width), and scale to it."""
    if frames.shape[-3:-1] == tuple(size):
        return frames
    height, width = size
    images, leading_shape = pack([frames], "* h w c")
    resized = np.array([ImageOps.fit(Image.fromarray(image), (width, height)) for image in images])
    return unpack(resized, leading_shape, "* h w c")[0]
