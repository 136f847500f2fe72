"""Writing episodes as a zarr replay buffer. It is zarr v2, which older training code reads too."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from numpy.typing import NDArray
from zarr.storage import LocalStore

from pfp.core.errors import PfpError
from pfp.core.storage import new_dated_folder, remove
from pfp.data.episodes import opening
from pfp.data.formats.zarr_buffer import EPISODE_ATTRIBUTES, EPISODE_ENDS, FORMAT_VERSION, finished_ends
from pfp.data.formats.zarr_store import chunk_names

log = logging.getLogger(__name__)

UNFINISHED = "unfinished"  # The store's folder for rows that belong to no whole episode.

_CHUNK_BYTES = 2**20
_MAX_ROWS_PER_CHUNK = 1024
_ENDS_PER_CHUNK = 4096
# Without this, zarr drops chunks that hold only zeros, and a lost chunk could not be told from those.
_STORE_EVERY_CHUNK: Any = {"write_empty_chunks": True}


def write_zarr(path: Path, episodes: Iterable[Mapping[str, NDArray]], metadata: Mapping[str, Any]) -> None:
    """Write `episodes`, each a (step, ...) array for every column, to a new replay buffer at `path`."""
    writer = ZarrWriter.create(path, metadata)
    for episode in episodes:
        writer.add_episode(episode)


class ZarrWriter:
    """A writer that appends episodes to a store which `create` made.

    An episode's rows are written first and its end last, so it counts only once it is whole. A store that lacks a
    file is refused before anything in it is changed.

    Attributes:
        episode_count: The number of finished episodes.
        arrays: Each column's array.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.arrays: dict[str, zarr.Array] = {}
        with opening(path):
            self._root = zarr.open_group(LocalStore(path), mode="r+", zarr_format=2)
            self._ends = self._open_complete_array(EPISODE_ENDS)
            ends = finished_ends(np.asarray(self._ends[:]), path)
            self.episode_count = len(ends)
            self._finished_rows = int(ends[-1]) if len(ends) else 0

            names = [folder.name for folder in sorted((path / "data").glob("*/"))]
            if self.episode_count > 0:
                if not names:
                    raise self._incomplete("data/ has no columns")
                for name in names:
                    self.arrays[name] = self._open_complete_array(f"data/{name}", self._finished_rows)
        self._set_unfinished_rows_aside(names)
        self.drop_open_episode()

    @classmethod
    def create(cls, path: Path, metadata: Mapping[str, Any]) -> "ZarrWriter":
        """Create an empty store at `path`, with `metadata` as its attributes, and return its writer."""
        root = zarr.open_group(LocalStore(path), mode="w-", zarr_format=2)
        root.attrs.update({**metadata, "pfp_format_version": FORMAT_VERSION})
        root.create_group("data")
        root.create_array(EPISODE_ENDS, shape=(0,), dtype=np.int64, chunks=(_ENDS_PER_CHUNK,), fill_value=0)
        return cls(path)

    def add_episode(self, episode: Mapping[str, NDArray]) -> None:
        """Write a whole episode, given as a (step, ...) array for each column."""
        for name, rows in episode.items():
            self.append(name, rows)
        self.end_episode(steps=len(rows))

    def append(self, name: str, rows: NDArray) -> None:
        """Add (step, ...) `rows` of the open episode to the column `name`. A column's first rows fix its type."""
        if name not in self.arrays:
            self.arrays[name] = self._create_column(name, rows)
        self.arrays[name].append(rows)

    def end_episode(self, steps: int) -> None:
        """Finish the open episode, for which every column has been given `steps` rows."""
        self._ends.append(np.array([self._finished_rows + steps]))
        self._finished_rows += steps
        self.episode_count += 1

    def drop_open_episode(self) -> None:
        """Take back the rows that were appended since the last `end_episode`."""
        if self._ends.shape[0] != self.episode_count:
            self._ends.resize((self.episode_count,))
        for name, array in list(self.arrays.items()):
            if self.episode_count == 0:  # The next episode may have other columns.
                remove(self._path / "data" / name)
                del self.arrays[name]
            elif array.shape[0] != self._finished_rows:
                array.resize((self._finished_rows, *array.shape[1:]))

    def describe_episodes(self, attributes: Sequence[Mapping[str, Any]]) -> None:
        """Store the attributes of each episode, such as its instruction."""
        self._root.require_group("meta").attrs[EPISODE_ATTRIBUTES] = [dict(entry) for entry in attributes]

    def describe_open_episode(self, attributes: Mapping[str, Any]) -> None:
        """Store the attributes of the episode that ends next, over any that an unfinished one left."""
        stored: Any = self._root.require_group("meta").attrs.get(EPISODE_ATTRIBUTES, [])
        if stored or attributes:
            finished: list[Any] = [*stored, *[{}] * self.episode_count][: self.episode_count]
            self.describe_episodes([*finished, attributes])

    def _create_column(self, name: str, first_rows: NDArray) -> zarr.Array:
        row_shape = first_rows.shape[1:]
        row_bytes = max(1, first_rows[:1].nbytes)
        rows_per_chunk = int(np.clip(_CHUNK_BYTES // row_bytes, 1, _MAX_ROWS_PER_CHUNK))
        is_text = first_rows.dtype.kind in "OT"
        return self._root.create_array(
            f"data/{name}",
            shape=(0, *row_shape),
            dtype=str if is_text else first_rows.dtype,
            chunks=(rows_per_chunk, *row_shape),
            compressors=Blosc(cname="zstd", clevel=3),
            config=_STORE_EVERY_CHUNK,
        )

    def _open_complete_array(self, key: str, rows: int | None = None) -> zarr.Array:
        """Open an array after checking that its first `rows`, or all, are there. Zarr reads a lost chunk as zeros."""
        if not (self._path / key / ".zarray").is_file():
            raise self._incomplete(f"{key}/.zarray is missing")
        array = zarr.open_array(self._root.store, path=key, mode="r+", zarr_format=2)
        if rows is None:
            rows = array.shape[0]
        if array.shape[0] < rows:
            raise self._incomplete(f"{key} has {array.shape[0]} rows, and meta/episode_ends counts {rows}")
        for chunk in chunk_names(array, first_row=0, end_row=rows):
            if not (self._path / key / chunk).is_file():
                raise self._incomplete(f"the chunk {key}/{chunk} is missing")
        return array.with_config(_STORE_EVERY_CHUNK)

    def _incomplete(self, problem: str) -> PfpError:
        return PfpError(
            f"{self._path} is incomplete: {problem}. Nothing was changed. Copy it again with all its files, hidden "
            "ones too, or record to a new path."
        )

    def _set_unfinished_rows_aside(self, names: list[str]) -> None:
        """Save the rows past the last episode's end, of the columns `names`, in the folder `UNFINISHED`.

        They come from a process that died, or from a copy whose ends are stale. Either way the user may want them.
        """
        unfinished = [name for name in names if self._has_unfinished_rows(name)]
        if not unfinished:
            return
        folder = new_dated_folder(self._path / UNFINISHED)
        log.warning("%s has rows past its last whole episode. They are moved to %s.", self._path, folder)
        for name in unfinished:
            if name in self.arrays:
                _copy_rows(self.arrays[name], first_row=self._finished_rows, destination=folder / name)
            else:
                (self._path / "data" / name).rename(folder / name)

    def _has_unfinished_rows(self, name: str) -> bool:
        # A column is not open only if the store has no finished episode.
        return name not in self.arrays or self.arrays[name].shape[0] > self._finished_rows


def _copy_rows(array: zarr.Array, first_row: int, destination: Path) -> None:
    """Copy the rows from `first_row` on into a new array, a chunk's worth at a time."""
    copy = zarr.create_array(
        LocalStore(destination), shape=(0, *array.shape[1:]), chunks=array.chunks, dtype=array.dtype, zarr_format=2
    )
    rows_per_chunk = array.chunks[0]
    for start in range(first_row, array.shape[0], rows_per_chunk):
        copy.append(array[start : start + rows_per_chunk])
