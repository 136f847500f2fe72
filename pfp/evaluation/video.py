"""Videos of episodes."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.storage import commit, partial_path
from pfp.data.formats.libraries import load_library
from pfp.data.formats.video import resize_frames


def require_pyav() -> Any:
    """Return the module that writes videos, or refuse."""
    return load_library("av", "Filming episodes", "set rollout.videos=0")


class VideoWriter:
    """An H.264 video that is encoded as its frames come. The file takes its name only in `finish`.

    Args:
        options: libx264's.
        scale: The size of the video, as a share of the pictures'.
    """

    def __init__(
        self, path: Path, frames_per_second: float, options: Mapping[str, str] | None = None, scale: float = 1
    ) -> None:
        self._av = require_pyav()
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._file = partial_path(path).open("wb")  # Given a name, FFmpeg would read a colon in it as a protocol.
        self._container = self._av.open(self._file, "w", format="mp4")
        options = {"preset": "veryfast", **(options or {})}
        self._stream = self._container.add_stream("libx264", round(frames_per_second), options)
        self._scale = scale
        self._has_size = False

    def add(self, picture: NDArray[np.uint8]) -> None:
        """Append an (h, w, 3) RGB picture. H.264 needs even sides, so an odd one's edge is repeated."""
        height, width = picture.shape[:2]
        if height % 2 or width % 2:
            picture = np.pad(picture, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
        if not self._has_size:
            self._stream.height, self._stream.width = (
                2 * math.ceil(side * self._scale / 2) for side in (height, width)
            )
            self._has_size = True
        frame = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        """Flush the encoder, and give the file its name."""
        self._container.mux(self._stream.encode())
        self._close()
        commit(partial_path(self.path), self.path)

    def discard(self) -> None:
        """Delete what was written."""
        self._close()
        partial_path(self.path).unlink()

    def _close(self) -> None:
        self._container.close()
        self._file.close()


class EpisodeVideos:
    """The videos of episodes that run at the same time, each named after its seed."""

    def __init__(self, folder: Path, frames_per_second: float) -> None:
        self._folder = folder
        self._frames_per_second = frames_per_second
        self._writers: dict[int, VideoWriter] = {}

    def add(self, seed: int, picture: NDArray[np.uint8]) -> None:
        """Append an (h, w, 3) RGB picture to an episode's video."""
        if seed not in self._writers:
            self._writers[seed] = VideoWriter(self._folder / f"seed-{seed}.mp4", self._frames_per_second)
        self._writers[seed].add(picture)

    def finish(self, seed: int) -> str | None:
        """Finish an episode's video, and return its file name. None if the episode was not saved as video."""
        writer = self._writers.pop(seed, None)
        if writer is None:
            return None
        writer.finish()
        return writer.path.name

    def close(self) -> None:
        """Discard the videos that are unfinished."""
        for writer in self._writers.values():
            writer.discard()


def side_by_side(pictures: Sequence[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    """Join (h, w, 3) pictures from left to right, each scaled to the height of the first."""
    height = pictures[0].shape[0]
    scaled = []
    for picture in pictures:
        width = picture.shape[1] * height // picture.shape[0]
        scaled.append(resize_frames(picture, (height, width)))
    return np.hstack(scaled)


def filmstrip(video: Path, count: int = 5) -> NDArray[np.uint8]:
    """Return `count` evenly spaced frames of a video side by side, as (h, count * w, 3)."""
    frames = {}
    with video.open("rb") as file, require_pyav().open(file, "r") as container:
        last_index = container.streams.video[0].frames - 1
        chosen = np.linspace(0, last_index, count).round().astype(int).tolist()
        for index, frame in enumerate(container.decode(video=0)):
            if index in chosen:
                frames[index] = frame.to_ndarray(format="rgb24")
    return rearrange([frames[index] for index in chosen], "t h w c -> h (t w) c").astype(np.uint8)
