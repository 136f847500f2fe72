"""stable-worldmodel's folders: `COLUMN.npz`, and a folder for each camera of `ep_I_step_J.jpeg` or `ep_I.mp4` files."""

import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from numpy.typing import NDArray

from pfp.core.limits import check_dataset_size
from pfp.data.episodes import Column, ReadOptions, RecordingError, opening
from pfp.data.formats.npz import NpzArray
from pfp.data.formats.worldmodel_rows import INDEX_ARRAYS, RowEpisodes

_FRAME_FILE = re.compile(r"ep_\d+(\.mp4|_step_\d+\.jpe?g)")


class WorldModelFolderEpisodes(RowEpisodes):
    """The episodes of one such folder."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        lengths, first_rows = map(_read_index, self._index_files())
        self._cut_into_episodes(lengths, first_rows)
        self._arrays: dict[str, NpzArray] = {}
        self._frame_suffixes: dict[str, str] = {}
        for child in sorted(path.glob("[!.]*")):
            if child.is_dir() and (suffix := _frame_suffix(child)):
                self._frame_suffixes[child.name] = suffix
                self.declared_cameras.add(child.name)
                self._add_column(child.name)
            elif child.suffix == ".npz" and child.stem not in INDEX_ARRAYS:
                self._add_column(child.stem, partial(self._open_array, child))

    def _open_array(self, file: Path) -> Column:
        array = NpzArray(file)
        self._arrays[file.stem] = array
        return Column(array.shape[1:], array.dtype)

    def _index_files(self) -> list[Path]:
        return [self.path / f"{name}.npz" for name in INDEX_ARRAYS]

    def files(self, column: str, episode: int) -> Iterable[Path]:
        if column not in self._frame_suffixes:
            return [self.path / f"{column}.npz"]
        if self._frame_suffixes[column] == ".mp4":
            return [self.path / column / f"ep_{self.numbers[episode]}.mp4"]
        return self._image_files(column, episode, range(self.lengths[episode]))

    def _image_files(self, column: str, episode: int, steps: range) -> list[Path]:
        folder = self.path / column
        suffix = self._frame_suffixes[column]
        return [folder / f"ep_{self.numbers[episode]}_step_{step}{suffix}" for step in steps]

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        if column not in self._frame_suffixes:
            array = self._arrays[column]
            return array.values[self._rows_of(episode, start, stop, array.shape[0])].copy()
        if self._frame_suffixes[column] == ".mp4":
            (video,) = self.files(column, episode)
            return self._read_video(video, episode, start, stop)
        files = self._image_files(column, episode, range(start, stop))
        return self._read_images(column, episode, start, map(_under_either_suffix, files))


def _read_index(file: Path) -> NDArray:
    with opening(file):
        array = NpzArray(file)
        if array.dtype.kind not in "iu":
            raise RecordingError(f"holds {array.dtype}, expected integers")
        check_dataset_size(array.shape[0], steps=0, source=file)
        return array.values


def _frame_suffix(folder: Path) -> str | None:
    """Tell how a camera's files end, without listing the millions of them. None if the folder is no camera's."""
    with os.scandir(folder) as entries:
        return next((Path(entry.name).suffix for entry in entries if _FRAME_FILE.fullmatch(entry.name)), None)


def _under_either_suffix(file: Path) -> Path:
    other = file.with_suffix(".jpg" if file.suffix == ".jpeg" else ".jpeg")
    return other if not file.exists() and other.exists() else file
