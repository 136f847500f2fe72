"""Frames from a video file."""

from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray


def read_frames(file: Path, start: int, stop: int, rate: float | None = None, offset: float = 0.0) -> NDArray[np.uint8]:
    """(stop - start, height, width, 3) RGB: the frame at `offset + step / rate` seconds for each step.

    Without `rate`, a step is a frame.
    """
    with file.open("rb") as handle, av.open(handle, "r") as container:
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        assert stream.time_base is not None
        video_rate = float(stream.guessed_rate or stream.average_rate or rate or 1)
        times = offset + np.arange(start, stop) / (rate or video_rate)
        origin = stream.start_time or 0
        if times[0] > 0:
            container.seek(origin + int(times[0] / stream.time_base), stream=stream)
        frames: list[NDArray] = []
        for frame in container.decode(stream):
            assert frame.pts is not None
            time = float((frame.pts - origin) * stream.time_base)
            while len(frames) < len(times) and times[len(frames)] < time + 0.5 / video_rate:
                if times[len(frames)] < time - 0.75 / video_rate:
                    raise ValueError(f"it has no frame at {times[len(frames)]:.3f} s")
                frames.append(frame.to_ndarray(format="rgb24"))
            if len(frames) == len(times):
                return np.stack(frames)
    raise EOFError(f"it ends before step {start + len(frames)}")
