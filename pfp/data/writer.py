"""Writing episodes as a zarr replay buffer, in zarr v2, which older training code reads too."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from numpy.typing import NDArray

from pfp.data.formats.zarr_buffer import FORMAT_VERSION

_CHUNK_BYTES = 2**20
# Without this, zarr drops chunks that hold only zeros, and a lost chunk could not be told from those.
_STORE_EVERY_CHUNK: Any = {"write_empty_chunks": True}


class ZarrWriter:
    """Appends to a store that `create` made. An episode counts once its end is written, which comes after its rows."""

    def __init__(self, path: Path) -> None:
        self._root = zarr.open_group(zarr.storage.LocalStore(path), mode="r+", zarr_format=2)
        self._ends = self._open("meta/episode_ends")
        ends = np.trim_zeros(np.asarray(self._ends[:]), "b")
        self.episodes, self._rows = len(ends), int(ends[-1]) if len(ends) else 0
        self.arrays: dict[str, zarr.Array] = {}
        # Drop what a process that died left of an unfinished episode.
        self._ends.resize((self.episodes,))
        for name in list(self._root.require_group("data").array_keys()):
            if self.episodes:
                self.arrays[name] = self._open(f"data/{name}")
                self.arrays[name].resize((self._rows, *self.arrays[name].shape[1:]))
            else:
                del self._root[f"data/{name}"]

    @classmethod
    def create(cls, path: Path, metadata: Mapping[str, Any]) -> "ZarrWriter":
        root = zarr.open_group(zarr.storage.LocalStore(path), mode="w-", zarr_format=2)
        root.attrs.update({**metadata, "pfp_format_version": FORMAT_VERSION})
        root.create_group("data")
        root.create_array("meta/episode_ends", shape=(0,), dtype=np.int64, chunks=(4096,), fill_value=0)
        return cls(path)

    def _open(self, key: str) -> zarr.Array:
        array = self._root[key]
        assert isinstance(array, zarr.Array)
        return array.with_config(_STORE_EVERY_CHUNK)

    def append(self, name: str, values: NDArray) -> None:
        """Add (steps, ...) rows to a column."""
        if name not in self.arrays:
            self.arrays[name] = self._root.create_array(
                f"data/{name}",
                shape=(0, *values.shape[1:]),
                dtype=values.dtype,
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
