"""stable-worldmodel's HDF5: each column is one array at the root, cut into episodes by `ep_offset` and `ep_len`."""

from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.limits import check_dataset_size
from pfp.data.episodes import Column, Episodes, ReadOptions, opening
from pfp.data.formats import hdf5_files
from pfp.data.formats.hdf5 import open_hdf5

_INDEX_ARRAYS = ("ep_len", "ep_offset")


class StableWorldModelEpisodes(Episodes):
    """The episodes of one stable-worldmodel file."""

    format_name = "stable-worldmodel"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        files = hdf5_files(path)
        if len(files) > 1:
            raise PfpError(
                f"{path} holds several stable-worldmodel files. Name one, as with data_path={files[0]}, or list "
                "them there to mix them."
            )
        self._file = files[0]
        self._hdf5 = open_hdf5(self._file)

        with opening(self._file):
            declared_episodes = max(self._hdf5[name].size for name in _INDEX_ARRAYS)
            check_dataset_size(declared_episodes, steps=0, source=self._file)
            self.lengths = self._hdf5["ep_len"][:].astype(np.int64)
            self._first_rows = self._hdf5["ep_offset"][:].astype(np.int64)
            for name, node in self._hdf5.items():
                if isinstance(node, h5py.Dataset) and node.ndim > 0 and name not in _INDEX_ARRAYS:
                    self.columns[name] = Column(node.shape[1:], node.dtype)
        if self._first_rows.shape != self.lengths.shape:
            raise PfpError(f"{self._file} has {len(self.lengths)} ep_len but {len(self._first_rows)} ep_offset.")
        chosen = self._choose(range(len(self.lengths)))
        self.lengths = self.lengths[chosen]
        self._first_rows = self._first_rows[chosen]
        self.metadata["last_action_is_padding"] = True  # No action leaves the last frame, so it may be NaN.

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._file]

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        array = self._hdf5[column]
        first_row = self._first_rows[episode]
        end_row = first_row + self.lengths[episode]
        if first_row < 0:
            raise self.fault(column, episode, f"has the ep_offset {first_row}")
        if end_row > len(array):
            raise self.fault(column, episode, f"ends at row {end_row}, but has {len(array)} rows")
        return array[first_row + start : first_row + stop]
