"""A zarr v2 array that grows a row at a time, and is whole on the disk at every moment.

It writes the chunks itself, with zarr's codec. The zarr library works through a thread pool, which Python shuts down
before the exit handlers run that save an open episode.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import Blosc
from numpy.typing import ArrayLike, NDArray

from pfp.core.errors import PfpError
from pfp.core.storage import partial_path, read_json
from pfp.data.episodes import Column
from pfp.data.writing.writer import rows_per_chunk

# It takes a tenth of zstd's time, and shrinks a sensor's noisy values as much. A Blosc chunk names its own settings,
# so this may also write to an array that was begun with others.
_CODEC = Blosc(cname="lz4", clevel=5, shuffle=Blosc.BITSHUFFLE)


def replace_file(file: Path, content: bytes) -> None:
    """Replace `file` in one step. Unlike `storage.staged`, it does not wait for the disk, which may take seconds."""
    partial = partial_path(file)
    try:
        partial.write_bytes(content)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def replace_json(file: Path, content: dict[str, Any]) -> None:
    replace_file(file, json.dumps(content, indent=2).encode())


class GrowingArray:
    """An array in `folder`. Rows wait in memory until a method writes them, and each such method may be tried again.

    Attributes:
        column: The shape and dtype of a row.
    """

    def __init__(self, folder: Path, description: dict[str, Any]) -> None:
        self._folder = folder
        self._description = description
        self._chunk_rows = description["chunks"][0]
        self._chunks: dict[int, NDArray] = {}  # Those that may differ from their files, by index.
        self.column = Column(tuple(description["shape"][1:]), np.dtype(description["dtype"]))

    @classmethod
    def new(cls, folder: Path, column: Column) -> "GrowingArray":
        """Describe an empty array. Its folder is made when something is written."""
        description = {
            "shape": [0, *column.shape],
            "chunks": [rows_per_chunk(column), *(max(1, side) for side in column.shape)],
            "dtype": column.dtype.str,
            "fill_value": column.dtype.type(0).item(),
            "order": "C",
            "filters": None,
            "dimension_separator": ".",
            "compressor": _CODEC.get_config(),
            "zarr_format": 2,
        }
        return cls(folder, description)

    @classmethod
    def open(cls, folder: Path) -> "GrowingArray":
        """Open an array that pfp wrote, and refuse one that another program has stored anew in its own way."""
        description = read_json(folder / ".zarray")
        sides = zip(description["chunks"][1:], description["shape"][1:], strict=True)
        if not (
            all(chunk_side == side or side == 0 for chunk_side, side in sides)
            and (description["compressor"] or {}).get("id") == _CODEC.codec_id
            and not description["filters"]
            and description["order"] == "C"
            and description.get("dimension_separator", ".") == "."
        ):
            raise PfpError(
                f"{folder} has other chunks or codecs than a Recorder gave it, so nothing is added. Record to a new "
                "path, and train on both with data_path=[OLD,NEW]."
            )
        return cls(folder, description)

    def __setitem__(self, row: int, values: ArrayLike) -> None:
        """Set the last row, or the one after it."""
        index, offset = divmod(row, self._chunk_rows)
        if index not in self._chunks:
            chunk = np.zeros((self._chunk_rows, *self.column.shape), self.column.dtype)
            if offset and chunk.size:
                _CODEC.decode(self._chunk_file(index).read_bytes(), out=chunk)
            self._chunks[index] = chunk
        self._chunks[index][offset] = values

    def write_full_chunks(self) -> None:
        """Write all chunks but the last, and free their memory."""
        for index in sorted(self._chunks)[:-1]:
            self._write_chunk(index)
            del self._chunks[index]

    def publish(self, rows: int) -> None:
        """Write what waits, and then let readers see the first `rows`."""
        self.write_full_chunks()
        for index in self._chunks:
            self._write_chunk(index)
        self._write_description(rows)

    def cut(self, rows: int) -> None:
        """Forget what waits, and delete all but the first `rows`, which must have been published."""
        self._chunks.clear()
        self._write_description(rows)
        index = math.ceil(rows / self._chunk_rows)
        while self._chunk_file(index).exists():
            self._chunk_file(index).unlink()
            index += 1

    def _chunk_file(self, index: int) -> Path:
        return self._folder / ".".join([str(index), *"0" * len(self.column.shape)])

    def _write_chunk(self, index: int) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if self._chunks[index].size:
            replace_file(self._chunk_file(index), _CODEC.encode(self._chunks[index]))

    def _write_description(self, rows: int) -> None:
        description = {**self._description, "shape": [rows, *self.column.shape]}
        if description != self._description:
            replace_json(self._folder / ".zarray", description)
            self._description = description
