"""Videos without actions: each episode is an MP4 file, in one folder or in a folder for each camera."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.column_names import suggests_geometry
from pfp.data.episodes import Column, Episodes, ReadOptions, RecordingError, opening
from pfp.data.formats.video import first_frame, frame_times, measure_video, read_frames_at, resize_frames
from pfp.data.numbering import numbers_from_names

_MAX_PERIODS_APART = 0.9  # A dropped frame puts one camera a whole period ahead of another. Jitter does less.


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
    """The episodes of a folder of videos. Each camera is a column, and is read at the size of its first video.

    Each frame is a step, whatever its time.
    """

    format_name = "video folder"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._videos = self._chosen_videos(videos_by_camera(path))

        frame_counts = []
        rates = []
        for camera, files in self._videos.items():
            for file in files:
                with opening(file):
                    extent = measure_video(file)
                frame_counts.append(extent.frames)
                rates.append(extent.rate)
            with opening(files[0]):
                frame = first_frame(files[0], suggests_geometry(camera))
            self.columns[camera] = Column(frame.shape, frame.dtype)

        counts = np.array(frame_counts, dtype=np.int64)
        counts = rearrange(counts, "(cam episode) -> cam episode", cam=len(self._videos))
        self._require_same_lengths(counts)
        self.lengths = counts[0]
        self.note_rates(rates)

    def _chosen_videos(self, videos: dict[str, list[Path]]) -> dict[str, list[Path]]:
        """List each camera's videos of the chosen episodes, and refuse a camera that lacks one."""
        all_files = sorted((file for files in videos.values() for file in files), key=lambda file: file.name)
        all_names = list(dict.fromkeys(file.stem for file in all_files))
        names = [all_names[position] for position in self._choose(numbers_from_names(all_names))]
        chosen = {}
        for camera, files in videos.items():
            file_of_name = {file.stem: file for file in files}
            missing = {
                name: number for name, number in zip(names, self.numbers, strict=True) if name not in file_of_name
            }
            if missing:
                raise PfpError(
                    f"{self.path / camera} has no video {min(missing)}, which another camera's folder has. "
                    f"{self.advice_to_exclude(missing.values())}."
                )
            chosen[camera] = [file_of_name[name] for name in names]
        return chosen

    def _require_same_lengths(self, frame_counts: NDArray[np.int64]) -> None:
        """Refuse an episode whose cameras differ in their (cam, episode) `frame_counts`."""
        for episode, counts in enumerate(frame_counts.T.tolist()):
            if len(set(counts)) > 1:
                raise PfpError(
                    f"The videos {self._file_name(episode)} in {self.path} have {counts} frames. "
                    f"{self.advice_to_exclude([self.numbers[episode]])}."
                )

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._videos[column][episode]]

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        self._require_same_moments(column, episode)
        frames = read_frames_at(self._videos[column][episode], range(start, stop), suggests_geometry(column))
        return resize_frames(frames, self.columns[column].shape[:2]) if frames.dtype == np.uint8 else frames

    def _require_same_moments(self, column: str, episode: int) -> None:
        """Refuse a video that lacks frames, or whose frames show other moments than those of the first camera."""
        times = frame_times(self._videos[column][episode])
        if len(times) != self.lengths[episode]:
            raise EOFError(f"it holds {len(times)} of its {self.lengths[episode]} frames")
        first_camera, first_files = next(iter(self._videos.items()))
        with opening(first_files[episode]):
            first_times = frame_times(first_files[episode])
        if len(times) < 2 or len(first_times) != len(times):
            return
        # Each is counted in its own usual interval, since two cameras in step may be labelled with different rates.
        lead = _in_periods(times) - _in_periods(first_times)
        is_apart = np.abs(np.diff(lead)) > _MAX_PERIODS_APART
        if is_apart.any() and np.abs(lead).max() > _MAX_PERIODS_APART:
            raise RecordingError(
                f"drops other frames than {first_camera!r} does, so from step {is_apart.argmax() + 1} the two show "
                f"different moments. {self.advice_to_exclude([self.numbers[episode]])}"
            )

    def _file_name(self, episode: int) -> str:
        first_camera_files = next(iter(self._videos.values()))
        return first_camera_files[episode].name

    def _known_as(self, episode: int) -> str:
        return f" ({self._file_name(episode)})"


def _in_periods(times: NDArray) -> NDArray:
    return (times - times[0]) / np.median(np.diff(times))
