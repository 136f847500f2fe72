"""Zarr replay buffers, v2 or v3: all episodes end to end in `data/*`, cut by `meta/episode_ends`."""

from pathlib import Path

import numpy as np
import zarr
from numpy.typing import NDArray

from pfp.data.episodes import Column, Episodes, stamp_files
from pfp.errors import PfpError, require_format

FORMAT_VERSION = 1  # Of the attributes that pfp's writer adds.


def is_zarr(path: Path) -> bool:
    return (path / ".zgroup").is_file() or (path / "zarr.json").is_file()


class ZarrEpisodes(Episodes):
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            root = zarr.open_group(zarr.storage.LocalStore(path, read_only=True), mode="r")
            data, ends = root["data"], root["meta/episode_ends"]
            if not isinstance(data, zarr.Group) or not isinstance(ends, zarr.Array):
                raise KeyError("data")
            self._ends = np.asarray(ends[:], dtype=np.int64)
            self._arrays = {name: item for name, item in data.members(max_depth=None) if isinstance(item, zarr.Array)}
        except KeyError as error:
            raise PfpError(f"{path} is not a replay buffer: it needs data/* and meta/episode_ends.") from error
        except Exception as error:
            raise PfpError(f"Cannot open {path} ({type(error).__name__}: {error}).") from error
        self.metadata = root.attrs.asdict()
        require_format(self.metadata.get("pfp_format_version", FORMAT_VERSION), FORMAT_VERSION, path)
        self.columns = {name: Column(array.shape[1:], array.dtype) for name, array in sorted(self._arrays.items())}
        if self._ends.ndim != 1 or len(self._ends) == 0:
            raise PfpError(f"{path} has no episodes: meta/episode_ends has shape {self._ends.shape}.")
        self.lengths = np.diff(self._ends, prepend=0)
        if self.lengths.min() < 1:
            episode = int(np.argmax(self.lengths < 1))
            raise PfpError(
                f"{path}: meta/episode_ends must rise, but gives episode {episode} {self.lengths[episode]} steps."
            )

    def _read(self, column: str, episode: int) -> NDArray:
        array, end = self._arrays[column], int(self._ends[episode])
        if array.shape[0] != self._ends[-1]:
            raise PfpError(
                f"{self.path}: column {column!r} has {array.shape[0]} rows, but the episodes have {self._ends[-1]}."
            )
        return np.asarray(array[end - int(self.lengths[episode]) : end])

    def stamp(self, column: str) -> str:
        return stamp_files([self.path / "data" / column, self.path / "meta"])
