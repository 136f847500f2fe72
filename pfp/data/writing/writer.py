"""Writing episodes as a zarr replay buffer, in zarr v2, which older training code reads too."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.storage import new_dated_folder, remove
from pfp.data.episodes import opening
from pfp.data.formats.zarr_buffer import EPISODE_ATTRIBUTES, FORMAT_VERSION, finished_ends

log = logging.getLogger(__name__)

UNFINISHED = "unfinished"  # The store's folder for rows that belong to no whole episode.

_CHUNK_BYTES = 2**20
# Without this, zarr drops chunks that hold only zeros, and a lost chunk could not be told from those.
_STORE_EVERY_CHUNK: Any = {"write_empty_chunks": True}


class ZarrWriter:
    """Appends to a store that `create` made. An episode counts once its end is written, which comes after its rows."""

    def __init__(self, path: Path) -> None:
        """It changes nothing in a store that lacks a file."""
        self._path = path
        with opening(path):
            self._root = zarr.open_group(zarr.storage.LocalStore(path), mode="r+", zarr_format=2)
            self._ends = self._open_whole("meta/episode_ends")
            ends = finished_ends(np.asarray(self._ends[:]), path)
            self.episodes = len(ends)
            self._rows = int(ends[-1]) if len(ends) else 0
            names = [folder.name for folder in sorted((path / "data").glob("*/"))]
            if self.episodes and not names:
                raise self._incomplete("data/ has no columns")
            columns = names if self.episodes else []
            self.arrays = {name: self._open_whole(f"data/{name}", self._rows) for name in columns}
        self._set_unfinished_rows_aside(names)

    def _incomplete(self, problem: str) -> PfpError:
        return PfpError(
            f"{self._path} is incomplete: {problem}. Nothing was changed. Copy it again with all its files, hidden "
            "ones too, or record to a new path."
        )

    def _open_whole(self, key: str, rows: int | None = None) -> zarr.Array:
        """An array whose first `rows`, or all, are there. Zarr would take an absent chunk for zeros."""
        if not (self._path / key / ".zarray").is_file():
            raise self._incomplete(f"{key}/.zarray is missing")
        array = zarr.open_array(self._root.store, path=key, mode="r+", zarr_format=2)
        rows = array.shape[0] if rows is None else rows
        if array.shape[0] < rows:
            raise self._incomplete(f"{key} has {array.shape[0]} rows, and meta/episode_ends counts {rows}")
        for index in range(math.ceil(rows / array.chunks[0])):
            chunk = array.metadata.encode_chunk_key((index, *[0] * (array.ndim - 1)))
            if not (self._path / key / chunk).is_file():
                raise self._incomplete(f"the chunk {key}/{chunk} is missing")
        return array.with_config(_STORE_EVERY_CHUNK)

    def _set_unfinished_rows_aside(self, names: list[str]) -> None:
        """Rows past the last end are a dead process's, or a copy's whose ends are stale. Neither are ours to delete."""
        surplus = [name for name in names if name not in self.arrays or self.arrays[name].shape[0] > self._rows]
        if surplus:
            folder = new_dated_folder(self._path / UNFINISHED)
            log.warning("%s has rows past its last whole episode. They are moved to %s.", self._path, folder)
        for name in surplus:
            if (array := self.arrays.get(name)) is None:
                (self._path / "data" / name).rename(folder / name)
                continue
            kept = zarr.create_array(
                zarr.storage.LocalStore(folder / name),
                shape=(0, *array.shape[1:]),
                chunks=array.chunks,
                dtype=array.dtype,
                zarr_format=2,
            )
            for start in range(self._rows, array.shape[0], array.chunks[0]):
                kept.append(array[start : start + array.chunks[0]])
        self.drop_open_episode()

    def drop_open_episode(self) -> None:
        """Take back the rows that were appended since the last `end_episode`."""
        if self._ends.shape[0] != self.episodes:
            self._ends.resize((self.episodes,))
        for name, array in list(self.arrays.items()):
            if self.episodes == 0:
                remove(self._path / "data" / name)
                del self.arrays[name]
            elif array.shape[0] != self._rows:
                array.resize((self._rows, *array.shape[1:]))

    @classmethod
    def create(cls, path: Path, metadata: Mapping[str, Any]) -> "ZarrWriter":
        root = zarr.open_group(zarr.storage.LocalStore(path), mode="w-", zarr_format=2)
        root.attrs.update({**metadata, "pfp_format_version": FORMAT_VERSION})
        root.create_group("data")
        root.create_array("meta/episode_ends", shape=(0,), dtype=np.int64, chunks=(4096,), fill_value=0)
        return cls(path)

    def describe_episodes(self, attributes: Sequence[Mapping[str, Any]]) -> None:
        """Store each episode's own attributes, such as its instruction."""
        self._root.require_group("meta").attrs[EPISODE_ATTRIBUTES] = [dict(item) for item in attributes]

    def append(self, name: str, values: NDArray) -> None:
        """Add (steps, ...) rows to a column."""
        if name not in self.arrays:
            self.arrays[name] = self._root.create_array(
                f"data/{name}",
                shape=(0, *values.shape[1:]),
                dtype=str if values.dtype.kind in "OT" else values.dtype,
                chunks=(int(np.clip(_CHUNK_BYTES // max(1, values[:1].nbytes), 1, 1024)), *values.shape[1:]),
                compressors=Blosc("zstd", 3),
                config=_STORE_EVERY_CHUNK,
            )
        self.arrays[name].append(values)

    def end_episode(self, steps: int) -> None:
        self._ends.append(np.array([self._rows + steps]))
        self._rows, self.episodes = self._rows + steps, self.episodes + 1

    def add_episode(self, episode: Mapping[str, NDArray]) -> None:
        for name, values in episode.items():
            self.append(name, values)
        self.end_episode(len(values))


def write_zarr(path: Path, episodes: Iterable[Mapping[str, NDArray]], metadata: Mapping[str, Any]) -> None:
    """Write each episode's (steps, ...) columns to a new store."""
    writer = ZarrWriter.create(path, metadata)
    for episode in episodes:
        writer.add_episode(episode)
