"""Videos without actions: an MP4 file an episode, in one folder or in a folder for each camera."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.episodes import Column, Episodes, ReadOptions, opening
from pfp.data.formats.video import count_frames, rate_of, read_frames, resize_frames


def _videos_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() == ".mp4" and file.is_file())


def videos_by_camera(path: Path) -> dict[str, list[Path]]:
    """A camera is named after its folder, or else is `video`."""
    if files := _videos_in(path):
        return {"video": files}
    return {folder.name: files for folder in sorted(path.glob("[!.]*/")) if (files := _videos_in(folder))}


class VideoEpisodes(Episodes):
    """Every video of a camera is read at the size of its first."""

    format_name = "video folder"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._files = videos_by_camera(path)
        names = {camera: {file.stem for file in files} for camera, files in self._files.items()}
        for camera, own in names.items():
            if missing := sorted(set.union(*names.values()) - own):
                raise PfpError(f"{path / camera} has no video {missing[0]}, which another camera's folder has.")
        counts, rates = [], []
        for camera, files in self._files.items():
            for file in files:
                with opening(file):
                    counts.append(count_frames(file))
                    rates.append(rate_of(file))
            with opening(files[0]):
                self.columns[camera] = Column(read_frames(files[0], 0, 1).shape[1:], np.dtype(np.uint8))
        by_camera = np.array(counts, dtype=np.int64).reshape(len(self._files), -1)
        if (uneven := np.flatnonzero(np.ptp(by_camera, axis=0))).size:
            raise PfpError(
                f"The videos {files[uneven[0]].name} in {path} have {by_camera[:, uneven[0]].tolist()} frames."
            )
        self.lengths = by_camera[0]
        self.note_rates(rates)

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._files[column][episode]]

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        frames = read_frames(self._files[column][episode], start, stop)
        return resize_frames(frames, self.columns[column].shape[:2])

    def _known_as(self, episode: int) -> str:
        return f" ({next(iter(self._files.values()))[episode].name})"
