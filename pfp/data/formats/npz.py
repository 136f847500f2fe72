"""The one array in an `.npz` file. Its shape is known without reading it, and a large one is memory-mapped."""

import zipfile
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from pfp.data.episodes import RecordingError
from pfp.data.formats.safe_pickle import content_offset

_MAX_LOADED_BYTES = 2**26  # Up to this, an array is read whole, which also tests its checksum.


class NpzArray:
    """What `np.savez(file, array)` or `np.savez_compressed` wrote. It has `shape` and `dtype`."""

    def __init__(self, file: Path) -> None:
        self._file = file
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            if len(entries) != 1:
                raise RecordingError(f"holds {len(entries)} arrays, expected one")
            self._entry = entries[0]
            with archive.open(self._entry) as stream:
                is_version_1 = npy.read_magic(stream) == (1, 0)
                read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
                self.shape, self._is_fortran, self.dtype = read_header(stream)
                self._header_bytes = stream.tell()
        if self.dtype.hasobject:
            raise RecordingError("holds pickled objects, which pfp never loads")
        if not self.shape:
            raise RecordingError("holds a single value, expected a row for each step")

    @cached_property
    def values(self) -> NDArray:
        entry = self._entry
        if entry.compress_type == zipfile.ZIP_STORED and entry.file_size > _MAX_LOADED_BYTES:
            offset = content_offset(self._file, entry) + self._header_bytes
            order: Literal["C", "F"] = "F" if self._is_fortran else "C"
            return np.asarray(np.memmap(self._file, self.dtype, "r", offset, self.shape, order))
        with zipfile.ZipFile(self._file) as archive, archive.open(entry) as stream:
            return npy.read_array(stream, allow_pickle=False)
