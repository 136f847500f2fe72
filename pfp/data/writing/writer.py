"""Writing episodes as a zarr replay buffer. It is zarr v2, which older training code reads too."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from numpy.typing import NDArray
from zarr.storage import LocalStore

from pfp.data.episodes import Column
from pfp.data.formats.zarr_buffer import EPISODE_ATTRIBUTES, EPISODE_ENDS, FORMAT_VERSION

_CHUNK_BYTES = 2**20
_MAX_ROWS_PER_CHUNK = 1024
_ENDS_PER_CHUNK = 4096
# Without this, zarr drops chunks that hold only zeros, and a lost chunk could not be told from those.
_STORE_EVERY_CHUNK: Any = {"write_empty_chunks": True}


def write_zarr(path: Path, episodes: Iterable[Mapping[str, NDArray]], metadata: Mapping[str, Any]) -> None:
    """Write `episodes`, each a (step, ...) array for every column, to a new replay buffer at `path`."""
    with ZarrWriter.create(path, metadata).buffering() as writer:
        for episode in episodes:
            writer.add_episode(episode)


def rows_per_chunk(column: Column) -> int:
    row_bytes = max(1, math.prod(column.shape) * column.dtype.itemsize)
    return int(np.clip(_CHUNK_BYTES // row_bytes, 1, _MAX_ROWS_PER_CHUNK))


class ZarrWriter:
    """A writer that appends whole blocks of rows to a store which `create` made. `Recording` appends single steps."""

    def __init__(self, path: Path) -> None:
        self._root = zarr.open_group(LocalStore(path), mode="r+", zarr_format=2)
        self._ends = zarr.open_array(self._root.store, path=EPISODE_ENDS, mode="r+", zarr_format=2)
        self._arrays = {
            name: array.with_config(_STORE_EVERY_CHUNK) for name, array in self._root.require_group("data").arrays()
        }
        self._finished_rows = int(np.asarray(self._ends[:]).max(initial=0))
        self._is_buffering = False
        self._waiting: dict[str, list[NDArray]] = defaultdict(list)  # By the path of their array.

    @classmethod
    def create(cls, path: Path, metadata: Mapping[str, Any]) -> "ZarrWriter":
        """Create an empty store at `path`, with `metadata` as its attributes, and return its writer."""
        root = zarr.open_group(LocalStore(path), mode="w-", zarr_format=2)
        root.attrs.update({**metadata, "pfp_format_version": FORMAT_VERSION})
        root.create_group("data")
        root.create_array(
            EPISODE_ENDS, shape=(0,), dtype=np.int64, chunks=(_ENDS_PER_CHUNK,), compressors=Blosc(), fill_value=0
        )
        return cls(path)

    @contextmanager
    def buffering(self) -> Iterator["ZarrWriter"]:
        """Keep rows until they fill a chunk or the block ends. zarr takes milliseconds to append however few."""
        self._is_buffering = True
        try:
            yield self
            for array in (*self._arrays.values(), self._ends):
                self._flush(array)
        finally:
            self._is_buffering = False

    def add_episode(self, episode: Mapping[str, NDArray]) -> None:
        """Write a whole episode, given as a (step, ...) array for each column."""
        for name, rows in episode.items():
            self.append(name, rows)
        self.end_episode(steps=len(rows))

    def append(self, name: str, rows: NDArray) -> None:
        """Add (step, ...) `rows` of the open episode to the column `name`. A column's first rows fix its type."""
        if name not in self._arrays:
            self._arrays[name] = self._create_column(name, Column(rows.shape[1:], rows.dtype))
        self._add(self._arrays[name], rows)

    def end_episode(self, steps: int) -> None:
        """Finish the open episode, for which every column has been given `steps` rows."""
        self._finished_rows += steps
        self._add(self._ends, np.array([self._finished_rows]))

    def _add(self, array: zarr.Array, rows: NDArray) -> None:
        waiting = self._waiting[array.path]
        waiting.append(np.array(rows, array.dtype))
        if not self._is_buffering or sum(map(len, waiting)) >= min(array.chunks[0], _MAX_ROWS_PER_CHUNK):
            self._flush(array)

    def _flush(self, array: zarr.Array) -> None:
        if blocks := self._waiting.pop(array.path, None):
            array.append(np.concatenate(blocks))

    def describe_episodes(self, attributes: Sequence[Mapping[str, Any]]) -> None:
        """Store the attributes of each episode, such as its instruction."""
        self._root.require_group("meta").attrs[EPISODE_ATTRIBUTES] = [dict(entry) for entry in attributes]

    def _create_column(self, name: str, column: Column) -> zarr.Array:
        return self._root.create_array(
            f"data/{name}",
            shape=(0, *column.shape),
            dtype=str if column.dtype.kind in "OT" else column.dtype,
            chunks=(rows_per_chunk(column), *column.shape),
            compressors=Blosc(cname="zstd", clevel=3),
            config=_STORE_EVERY_CHUNK,
        )
