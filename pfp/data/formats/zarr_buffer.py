"""Zarr replay buffers: the episodes lie end to end in the arrays `data/*`, and `meta/episode_ends` cuts them apart.

A Recorder keeps its cameras beside them, as zarr_videos.py describes.
"""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_format
from pfp.core.limits import check_dataset_size
from pfp.data.episodes import Column, Episodes, ReadOptions, explain_failure, opening
from pfp.data.formats import ZARR_GROUP_FILES
from pfp.data.formats.video import read_frames_at
from pfp.data.formats.zarr_store import ZarrStore, chunk_names
from pfp.data.formats.zarr_videos import as_steps, positions_key, video_key, video_shapes

FORMAT_VERSION = 1  # Of the attributes that pfp's writers add.
VIDEO_FORMAT_VERSION = 2  # Of a store with videos. One without them stays readable by older releases.
EPISODE_ENDS = "meta/episode_ends"
RECORDED = "pfp_recorder"  # This attribute marks a Recorder's store, which may hold rows past its last episode's end.
EPISODE_ATTRIBUTES = "pfp_episodes"  # This attribute of the group `meta` lists each episode's attributes.
LEFT_OPEN = "the Recorder was closed"  # The `stopped_by` of an episode that a program left open without an error.


def require_known_version(version: object, path: Path) -> None:
    if version != FORMAT_VERSION:
        require_format(version, VIDEO_FORMAT_VERSION, path)


def finished_ends(ends: NDArray, path: Path) -> NDArray:
    """Return the ends of a recording's finished episodes.

    A process that died as it wrote an end leaves one zero, which is dropped. More zeros mean that a chunk was lost.
    """
    finished = np.trim_zeros(ends, "b")
    missing_count = len(ends) - len(finished)
    if missing_count > 1:
        raise PfpError(
            f"{path} is incomplete: meta/episode_ends lacks the ends of {missing_count} of its {len(ends)} "
            "episodes, so a chunk of it is missing. Nothing was changed. Copy it again with all its files."
        )
    return finished


class ZarrEpisodes(Episodes):
    """The episodes of a replay buffer, in zarr v2 or v3, as a folder or a zip. `data/KEY` is the column `KEY`."""

    format_name = "zarr"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        group_files = [path / name for name in ZARR_GROUP_FILES if (path / name).exists()]
        with opening(path, *group_files):
            self._store = ZarrStore(path)
            if not self._store.exists(self._store.description_key(EPISODE_ENDS)):
                raise PfpError(f"{path} is not a replay buffer: it needs data/* and meta/episode_ends.")
            attributes = self._store.root_attributes()

        require_known_version(attributes.get("pfp_format_version", FORMAT_VERSION), path)
        if "pfp_format_version" in attributes:
            self.metadata = attributes
        else:
            self.metadata = {"attributes": attributes}  # Another writer's attributes may mean anything.

        ends = self._read_ends()
        lengths = np.diff(ends, prepend=0)
        chosen = self._choose(range(len(ends)))
        problem = f"{path}: meta/episode_ends must rise, but does not at episode"
        if (lengths < 0).any():  # An empty episode can be left out, but ends that fall spoil all.
            raise PfpError(f"{problem} {(lengths < 0).argmax()}.")
        if empty := [number for number in chosen if lengths[number] == 0]:
            raise PfpError(f"{problem} {empty[0]}. {self.advice_to_exclude(empty)}.")
        self._total_rows = int(lengths.sum())
        self._ends = ends[chosen]
        self.lengths = lengths[chosen]
        if "masks" in self.metadata:
            position_of = {number: position for position, number in enumerate(self.numbers)}
            for filter_key, members in self.metadata["masks"].items():
                self.metadata["masks"][filter_key] = [
                    position_of[member] for member in members if member in position_of
                ]

        self._video_shapes = video_shapes(self.metadata)
        self._keys = {key.removeprefix("data/"): key for key in self._store.array_keys("data")}
        self._keys |= {name: positions_key(name) for name in self._video_shapes}
        self._arrays: dict[str, zarr.Array] = {}
        self._open_columns()

    def _index_files(self) -> Iterable[Path]:
        return [self.path] if self._store.is_zip else sorted((self.path / EPISODE_ENDS).iterdir())

    def _read_ends(self) -> NDArray[np.int64]:
        with opening(*self._index_files()):
            array = self._store.open_array(EPISODE_ENDS)
            if array.ndim != 1:
                raise PfpError(f"{self.path}: meta/episode_ends must be a list, but has shape {array.shape}.")
            check_dataset_size(array.shape[0], steps=0, source=self.path)
            ends = np.asarray(array[:], dtype=np.int64)
        return finished_ends(ends, self.path) if self.metadata.get(RECORDED) else ends

    def _open_columns(self) -> None:
        # In the order of their names, however each is stored, since a model observes its cameras in that order.
        for name, key in sorted(self._keys.items()) if self._video_shapes else self._keys.items():
            if not self.options.lists(name):
                continue
            try:
                array = self._store.open_array(key)
                self._arrays[name] = array
                self.columns[name] = Column(array.shape[1:], array.dtype)
                if name in self._video_shapes:
                    self.columns[name] = Column(self._video_shapes[name], np.dtype(np.uint8))
            except PfpError as error:
                self.unreadable[name] = str(error)
            except Exception as error:  # Each codec has its own errors for a damaged file.
                self.unreadable[name] = explain_failure(error, [self._description_file(name)])

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        """Return the attributes that pfp's writer stored for an episode, if any."""
        number = self.numbers[episode]
        return self._episode_attributes[number] if number < len(self._episode_attributes) else {}

    @cached_property
    def _episode_attributes(self) -> list[dict[str, Any]]:
        with opening(self.path):
            if "pfp_format_version" not in self.metadata or not self._store.exists("meta/.zattrs"):
                return []
            meta_attributes = json.loads(self._store.read_bytes("meta/.zattrs"))
            return meta_attributes.get(EPISODE_ATTRIBUTES, [])

    def files(self, column: str, episode: int) -> Iterable[Path]:
        if self._store.is_zip:
            return [self.path]
        if column in self._video_shapes:
            return [self.path / video_key(column, self.numbers[episode]), self._description_file(column)]
        keys = self._chunk_keys(column, self._first_row(episode), int(self._ends[episode]))
        chunks = [self.path / key for key in keys if self._store.exists(key)]
        return [*chunks, self._description_file(column)]

    def _description_file(self, column: str) -> Path:
        if self._store.is_zip:
            return self.path
        return self.path / self._store.description_key(self._keys[column])

    def _first_row(self, episode: int) -> int:
        return int(self._ends[episode] - self.lengths[episode])

    def _chunk_keys(self, column: str, first_row: int, end_row: int) -> list[str]:
        return [f"{self._keys[column]}/{name}" for name in chunk_names(self._arrays[column], first_row, end_row)]

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        self._check_row_count(column)
        first_row = self._first_row(episode) + start
        end_row = self._first_row(episode) + stop
        if not self.options.allow_missing_chunks:
            self._require_chunks(column, episode, first_row, end_row)
        rows = np.asarray(self._arrays[column][first_row:end_row])
        if column not in self._video_shapes:
            return rows
        video = self._store.file(video_key(column, self.numbers[episode]))
        return as_steps(read_frames_at(video, rows.tolist()), self._video_shapes[column])

    def _check_row_count(self, column: str) -> None:
        rows = self._arrays[column].shape[0]
        expected = self._total_rows
        may_have_unfinished_episode = self.metadata.get(RECORDED)
        if rows < expected or (rows > expected and not may_have_unfinished_episode):
            raise PfpError(f"{self.path}: column {column!r} has {rows} rows, but the episodes have {expected}.")

    def _require_chunks(self, column: str, episode: int, first_row: int, end_row: int) -> None:
        """Refuse rows whose chunk is missing, which zarr would silently read as the fill value."""
        for key in self._chunk_keys(column, first_row, end_row):
            if not self._store.exists(key):
                fill_value = self._arrays[column].fill_value
                raise self.fault(
                    column,
                    episode,
                    f"lacks the chunk {key}. A copy may be unfinished, or zarr left it out for holding only "
                    f"{fill_value}; if you know that it did, set dataset.allow_missing_chunks=true",
                )
