"""Videos without actions: each episode is an MP4 file, in one folder or in a folder for each camera."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.episodes import Column, Episodes, ReadOptions, opening
from pfp.data.formats.video import count_frames, rate_of, read_frames, resize_frames


def videos_by_camera(path: Path) -> dict[str, list[Path]]:
    """Find each camera's videos. A camera is named after its folder, or is `video` if they lie directly in `path`."""
    files = _videos_in(path)
    if files:
        return {"video": files}
    videos = {folder.name: _videos_in(folder) for folder in sorted(path.glob("[!.]*/"))}
    return {camera: files for camera, files in videos.items() if files}


def _videos_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() == ".mp4" and file.is_file())


class VideoEpisodes(Episodes):
    """The episodes of a folder of videos. Each camera is a column, and is read at the size of its first video."""

    format_name = "video folder"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._videos = videos_by_camera(path)
        self._require_same_videos()

        frame_counts = []
        rates = []
        for camera, files in self._videos.items():
            for file in files:
                with opening(file):
                    frame_counts.append(count_frames(file))
                    rates.append(rate_of(file))
            with opening(files[0]):
                first_frame = read_frames(files[0], 0, 1)[0]
            self.columns[camera] = Column(first_frame.shape, np.dtype(np.uint8))

        counts = np.array(frame_counts, dtype=np.int64)
        counts = rearrange(counts, "(cam episode) -> cam episode", cam=len(self._videos))
        self._require_same_lengths(counts)
        self.lengths = counts[0]
        self.note_rates(rates)

    def _require_same_videos(self) -> None:
        """Refuse cameras whose folders do not hold videos of the same names."""
        names_by_camera = {}
        for camera, files in self._videos.items():
            names_by_camera[camera] = {file.stem for file in files}
        all_names = set.union(*names_by_camera.values())
        for camera, names in names_by_camera.items():
            missing = all_names - names
            if missing:
                raise PfpError(f"{self.path / camera} has no video {min(missing)}, which another camera's folder has.")

    def _require_same_lengths(self, frame_counts: NDArray[np.int64]) -> None:
        """Refuse an episode whose cameras differ in their (cam, episode) `frame_counts`."""
        for episode, counts in enumerate(frame_counts.T.tolist()):
            if len(set(counts)) > 1:
                raise PfpError(f"The videos {self._file_name(episode)} in {self.path} have {counts} frames.")

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._videos[column][episode]]

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        frames = read_frames(self._videos[column][episode], start, stop)
        return resize_frames(frames, self.columns[column].shape[:2])

    def _file_name(self, episode: int) -> str:
        first_camera_files = next(iter(self._videos.values()))
        return first_camera_files[episode].name

    def _known_as(self, episode: int) -> str:
        return f" ({self._file_name(episode)})"
