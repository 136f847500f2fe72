"""Videos of episodes."""

from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from pfp.core.storage import commit, partial_path
from pfp.data.formats.video import resize_frames


class VideoWriter:
    """Encodes frames to H.264 as they come. The file takes its name only in `finish`."""

    def __init__(self, path: Path, frames_per_second: float) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._file = partial_path(path).open("wb")  # Given a name, FFmpeg would read a colon in it as a protocol.
        self._container = av.open(self._file, "w", format="mp4")
        self._stream = self._container.add_stream("libx264", round(frames_per_second), {"preset": "veryfast"})
        self._frames = 0

    def add(self, picture: NDArray[np.uint8]) -> None:
        """`picture` is (height, width, 3) RGB. H.264 needs even sides, so an odd one's edge is repeated."""
        picture = np.pad(picture, [(0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0)], mode="edge")
        if self._frames == 0:
            self._stream.height, self._stream.width = picture.shape[:2]
        self._frames += 1
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")))

    def finish(self) -> None:
        self._container.mux(self._stream.encode())
        self._close()
        commit(partial_path(self.path), self.path)

    def discard(self) -> None:
        self._close()
        partial_path(self.path).unlink()

    def _close(self) -> None:
        self._container.close()
        self._file.close()


def side_by_side(pictures: Sequence[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    """Each at the height of the first."""
    height = pictures[0].shape[0]
    return np.hstack([resize_frames(own, (height, own.shape[1] * height // own.shape[0])) for own in pictures])


def filmstrip(video: Path, count: int = 5) -> NDArray[np.uint8]:
    """`count` evenly spaced frames side by side, as (height, count * width, 3)."""
    with video.open("rb") as file, av.open(file, "r") as container:
        chosen = np.linspace(0, container.streams.video[0].frames - 1, count).round().astype(int).tolist()
        frames = {
            index: frame.to_ndarray(format="rgb24")
            for index, frame in enumerate(container.decode(video=0))
            if index in chosen
        }
    return np.hstack([frames[index] for index in chosen]).astype(np.uint8)
