"""stable-worldmodel's HDF5: a dataset at the root for each column, cut by `ep_offset` and `ep_len`."""

from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.limits import check_dataset_size
from pfp.data.episodes import Column, Episodes, ReadOptions, opening
from pfp.data.formats import hdf5_files
from pfp.data.formats.robomimic import open_hdf5


def is_flat(file: Path) -> bool:
    with open_hdf5(file) as stored:
        return "ep_len" in stored


class StableWorldModelEpisodes(Episodes):
    format_name = "stable-worldmodel"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._file, *others = hdf5_files(path)
        if others:
            raise PfpError(f"{path} holds several stable-worldmodel files. Name one, or mix them with data_path=[a,b].")
        self._stored = open_hdf5(self._file)
        with opening(self._file):
            check_dataset_size(max(self._stored[name].size for name in ("ep_len", "ep_offset")), 0, self._file)
            self.lengths = self._stored["ep_len"][:].astype(np.int64)
            self._offsets = self._stored["ep_offset"][:].astype(np.int64)
            for name, item in self._stored.items():
                if isinstance(item, h5py.Dataset) and item.ndim > 0 and name not in ("ep_len", "ep_offset"):
                    self.columns[name] = Column(item.shape[1:], item.dtype)
        if self._offsets.shape != self.lengths.shape:
            raise PfpError(f"{self._file} has {len(self.lengths)} ep_len but {len(self._offsets)} ep_offset.")
        self.metadata["last_action_is_padding"] = True  # No action leaves the last frame, so it may be NaN.

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        stored, first = self._stored[column], self._offsets[episode]
        if first + self.lengths[episode] > len(stored):
            raise self.fault(
                column, episode, f"ends at row {first + self.lengths[episode]}, but has {len(stored)} rows"
            )
        return stored[first + start : first + stop]

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._file]
