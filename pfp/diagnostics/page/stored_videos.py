"""Finding an episode's frames in a dataset's own video, so that a browser can play that file as it is."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.episodes import Episodes, RecordingError
from pfp.data.formats.lerobot_meta import read_episode_entries, read_info
from pfp.data.formats.libraries import load_library
from pfp.data.formats.video import frame_times, read_frames_at

_BROWSERS_CODECS = ("h264", "av1", "vp9")
_BROWSERS_PIXELS = ("yuv420p", "yuvj420p")
_MAX_GAP = 1.5  # In usual periods. After a longer one a frame is missing, and only the reader knows whose.
_REMEMBERED_FILES = 64


@dataclass(frozen=True)
class StoredVideo:
    """Step i is the frame at position `first + i` of `file`, which is shown from `times[i]` to `times[i + 1]` s."""

    file: Path
    first: int
    times: NDArray[np.float64]


class StoredVideos:
    """The videos of one camera."""

    def __init__(self, episodes: Episodes, key: str) -> None:
        self._episodes = episodes
        self._key = key
        self._is_playable = lru_cache(_REMEMBERED_FILES)(self._check_codec)
        self._is_read_as_stored: bool | None = None

    def find(self, episode: int, was_read: bool) -> StoredVideo | None:
        """Return None unless a browser would show, frame for step, what pfp reads.

        Args:
            was_read: Whether the dataset's reader has accepted this episode's frames already.
        """
        file = next(iter(self._episodes.files(self._key, episode)), None)
        if file is None or file.suffix.lower() != ".mp4" or not file.is_file():
            return None
        try:
            video = self._locate(file, episode) if self._is_playable(file) else None
            if video and (self._is_read_as_stored is None or not was_read):
                # A view of the dataset may flip the frames, or cut several cameras out of one.
                as_read = self._episodes.read(self._key, episode, 0, 1)
                self._is_read_as_stored = np.array_equal(as_read, read_frames_at(file, [video.first]))
        except (PfpError, RecordingError, OSError, EOFError, IndexError, self._av.FFmpegError):
            return None  # Reading it to make a copy will say what is wrong.
        return video if self._is_read_as_stored else None

    @cached_property
    def _av(self) -> Any:
        return load_library("av", "Reading a video")

    def _check_codec(self, file: Path) -> bool:
        with file.open("rb") as handle, self._av.open(handle, "r") as container:
            codec = container.streams.video[0].codec_context
            is_mp4 = "mp4" in container.format.name
            return is_mp4 and codec.codec.canonical_name in _BROWSERS_CODECS and codec.pix_fmt in _BROWSERS_PIXELS

    def _locate(self, file: Path, episode: int) -> StoredVideo | None:
        times = frame_times(file)
        if len(times) < 2 or times[0] != 0:  # Browsers disagree on where such a file begins.
            return None
        period = float(np.median(np.diff(times[:100])))
        begin, end = self._spans.get((file, self._episodes.numbers[episode]), (0, np.inf))
        first, stop = np.searchsorted(times, [begin - period / 2, end - period / 2]).tolist()
        if stop - first != self._episodes.lengths[episode]:
            return None
        edges = np.append(times[first:stop], times[stop] if stop < len(times) else times[-1] + period)
        return StoredVideo(file, first, edges) if np.diff(edges).max() < _MAX_GAP * period else None

    @cached_property
    def _spans(self) -> Mapping[tuple[Path, int], tuple[float, float]]:
        """By file and episode number, the seconds at which LeRobot v3 puts an episode in a file that it shares."""
        if not self._episodes.format_name.startswith("LeRobot"):
            return {}
        info = read_info(self._episodes.path, self._episodes.options.hub)
        spans = {}
        for entry in read_episode_entries(info):
            for column in info.video_columns:
                begin = entry.get(f"videos/{column}/from_timestamp")
                if begin is not None:
                    end = entry.get(f"videos/{column}/to_timestamp") or np.inf
                    spans[info.locate(column, entry), entry["episode_index"]] = (begin, end)
        return spans
