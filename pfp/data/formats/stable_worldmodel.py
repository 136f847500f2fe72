"""stable-worldmodel's HDF5: each column is one array at the root, cut into episodes by `ep_offset` and `ep_len`."""

from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.limits import check_dataset_size
from pfp.data.episodes import Column, ReadOptions, opening
from pfp.data.formats import hdf5_files
from pfp.data.formats.hdf5 import open_hdf5
from pfp.data.formats.worldmodel_rows import INDEX_ARRAYS, RowEpisodes


class StableWorldModelEpisodes(RowEpisodes):
    """The episodes of one stable-worldmodel file."""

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
            declared_episodes = max(self._hdf5[name].size for name in INDEX_ARRAYS)
            check_dataset_size(declared_episodes, steps=0, source=self._file)
            lengths, first_rows = (self._hdf5[name][:].astype(np.int64) for name in INDEX_ARRAYS)
            for name, node in self._hdf5.items():
                if isinstance(node, h5py.Dataset) and node.ndim > 0 and name not in INDEX_ARRAYS:
                    self.columns[name] = Column(node.shape[1:], node.dtype)
        self._cut_into_episodes(lengths, first_rows)

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [self._file]

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        array = self._hdf5[column]
        return array[self._rows_of(episode, start, stop, len(array))]
