"""Frames from a video file."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps


def read_frames(file: Path, start: int, stop: int, rate: float | None = None, offset: float = 0.0) -> NDArray[np.uint8]:
    """(stop - start, height, width, 3) RGB: the frame at `offset + step / rate` seconds for each step.

    Without `rate`, a step is a frame.
    """
    with file.open("rb") as handle, av.open(handle, "r") as container:
        stream = container.streams.video[0]
        # Frame threads outlive a read, and PyAV 15 can deadlock in ending them once torchvision has set its log level.
        stream.thread_type = "SLICE"
        assert stream.time_base is not None
        video_rate = float(stream.guessed_rate or stream.average_rate or rate or 1)
        times = offset + np.arange(start, stop) / (rate or video_rate)
        origin = stream.start_time or 0
        frames: list[NDArray] = []
        for frame in _decode_from(container, stream, origin, times[0], 0.5 / video_rate):
            assert frame.pts is not None
            time = float((frame.pts - origin) * stream.time_base)
            while len(frames) < len(times) and times[len(frames)] < time + 0.5 / video_rate:
                if times[len(frames)] < time - 0.75 / video_rate:
                    raise ValueError(f"it has no frame at {times[len(frames)]:.3f} s")
                frames.append(frame.to_ndarray(format="rgb24"))
            if len(frames) == len(times):
                return np.stack(frames)
    raise EOFError(f"it ends before step {start + len(frames)}")


def _decode_from(container: Any, stream: Any, origin: int, time: float, tolerance: float) -> Iterator[Any]:
    """The frames from `time` seconds or earlier. With B-frames a seek can land too late, and is then made earlier."""
    lead = 0.0
    while True:
        if time > 0:
            container.seek(origin + int((time - lead) / stream.time_base), stream=stream)
        frames = container.decode(stream)
        first = next(frames, None)
        if lead >= time or (first is not None and (first.pts - origin) * stream.time_base < time + tolerance):
            return chain([] if first is None else [first], frames)
        lead = min(time, 2 * lead + 0.5)


def duration_of(file: Path) -> float | None:
    """In seconds, where the file states it."""
    with file.open("rb") as handle, av.open(handle, "r") as container:
        stream = container.streams.video[0]
        return float(stream.frames / stream.guessed_rate) if stream.frames and stream.guessed_rate else None


def rate_of(file: Path) -> float | None:
    """In frames a second."""
    with file.open("rb") as handle, av.open(handle, "r") as container:
        stream = container.streams.video[0]
        return float(stream.guessed_rate or stream.average_rate or 0) or None


def count_frames(file: Path) -> int:
    """As `read_frames` numbers them, which is by their times."""
    with file.open("rb") as handle, av.open(handle, "r") as container:
        stream = container.streams.video[0]
        times = [packet.pts for packet in container.demux(stream) if packet.pts is not None and not packet.is_discard]
        assert stream.time_base is not None
        return (
            round((max(times) - min(times)) * stream.time_base * (stream.guessed_rate or stream.average_rate or 1)) + 1
        )


def resize_frames(frames: NDArray[np.uint8], size: Sequence[int]) -> NDArray[np.uint8]:
    """(..., height, width, 3), cut about the centre to the proportions of `size` and scaled to it."""
    if frames.shape[-3:-1] == tuple(size):
        return frames
    resized = [
        ImageOps.fit(Image.fromarray(frame), (size[1], size[0])) for frame in frames.reshape(-1, *frames.shape[-3:])
    ]
    return np.array(resized).reshape(*frames.shape[:-3], *size, 3)
