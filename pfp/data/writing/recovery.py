"""Making a recording ready for more episodes: refusing one that lacks a file, and clearing what a kill left."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from pfp.core.errors import PfpError
from pfp.core.storage import new_dated_folder
from pfp.data.episodes import opening
from pfp.data.formats.zarr_buffer import EPISODE_ENDS, finished_ends
from pfp.data.formats.zarr_store import ZarrStore, chunk_names
from pfp.data.formats.zarr_videos import VIDEO_FOLDER, positions_key, video_key, video_shapes

log = logging.getLogger(__name__)

UNFINISHED = "unfinished"  # The store's folder for what belongs to no episode.


class StoredRecording:
    """What a Recorder's store holds. It is checked for missing files, and nothing in it is changed.

    Attributes:
        episode_count: The number of episodes, those that were cut short included.
        rows: The number of steps in them.
        array_keys: By column, the key of its array. For a video, that holds the frames' positions.
        video_shapes: By column, the shape of one step of a video.
    """

    def __init__(self, path: Path, attributes: Mapping[str, Any]) -> None:
        self._path = path
        self._arrays: dict[str, zarr.Array] = {}
        self.array_keys: dict[str, str] = {}
        self.video_shapes: dict[str, tuple[int, ...]] = {}
        with opening(path):
            self._store = ZarrStore(path)
            self._store.root_attributes()
            ends = finished_ends(np.asarray(self._open_complete_array(EPISODE_ENDS)[:]), path)
            self.episode_count = len(ends)
            self.rows = int(ends[-1]) if len(ends) else 0
            if self.episode_count:  # Until then, the next episode may have other columns.
                self._open_columns(attributes)

    def _open_columns(self, attributes: Mapping[str, Any]) -> None:
        self.video_shapes = video_shapes(attributes)
        self.array_keys = {folder.name: f"data/{folder.name}" for folder in sorted(self._path.glob("data/*/"))}
        self.array_keys |= {name: positions_key(name) for name in self.video_shapes}
        if not self.array_keys:
            raise self._incomplete("data/ has no columns")
        self._arrays = {key: self._open_complete_array(key, self.rows) for key in self.array_keys.values()}
        for key in self._video_keys():
            if not self._store.exists(key):
                raise self._incomplete(f"{key} is missing")

    def _video_keys(self) -> list[str]:
        return [video_key(name, episode) for name in self.video_shapes for episode in range(self.episode_count)]

    def _open_complete_array(self, key: str, rows: int | None = None) -> zarr.Array:
        """Open an array after checking that its first `rows`, or all, are there. Zarr reads a lost chunk as zeros."""
        if not self._store.exists(f"{key}/.zarray"):
            raise self._incomplete(f"{key}/.zarray is missing")
        array = self._store.open_array(key)
        if rows is None:
            rows = array.shape[0]
        if array.shape[0] < rows:
            raise self._incomplete(f"{key} has {array.shape[0]} rows, and meta/episode_ends counts {rows}")
        for chunk in chunk_names(array, first_row=0, end_row=rows) if array.size else []:
            if not self._store.exists(f"{key}/{chunk}"):
                raise self._incomplete(f"the chunk {key}/{chunk} is missing")
        return array

    def _incomplete(self, problem: str) -> PfpError:
        return PfpError(
            f"{self._path} is incomplete: {problem}. Nothing was changed. Copy it again with all its files, hidden "
            "ones too, or record to a new path."
        )

    def set_unfinished_aside(self) -> None:
        """Save the rows and the videos past the last episode's end in the folder `UNFINISHED`.

        They come from a process that died, or from a copy whose ends are stale. Either way the user may want them.
        """
        longer = {key: array for key, array in self._arrays.items() if array.shape[0] > self.rows}
        if self.episode_count:
            listed = {self._path / key for key in self._video_keys()}
            unlisted = [file for file in self._path.glob(f"{VIDEO_FOLDER}/*/episode_*.mp4") if file not in listed]
        else:
            unlisted = [*self._path.glob("data/*/"), *self._path.glob(f"{VIDEO_FOLDER}/*/")]
        if not longer and not unlisted:
            return
        folder = new_dated_folder(self._path / UNFINISHED)
        log.warning("%s has rows past its last whole episode. They are moved to %s.", self._path, folder)
        for key, array in longer.items():
            _copy_rows(array, first_row=self.rows, destination=folder / key.removeprefix("data/"))
        for entry in unlisted:
            destination = folder / entry.relative_to(self._path).as_posix().removeprefix("data/")
            destination.parent.mkdir(parents=True, exist_ok=True)
            entry.rename(destination)


def _copy_rows(array: zarr.Array, first_row: int, destination: Path) -> None:
    """Copy the rows from `first_row` on into a new array, a chunk's worth at a time."""
    copy = zarr.create_array(
        LocalStore(destination), shape=(0, *array.shape[1:]), chunks=array.chunks, dtype=array.dtype, zarr_format=2
    )
    rows_per_chunk = array.chunks[0]
    for start in range(first_row, array.shape[0], rows_per_chunk):
        copy.append(array[start : start + rows_per_chunk])
