"""The files of a zarr store, v2 or v3, as a folder or a zip.

pfp looks at them itself for three things that zarr does not offer: listing a group in which one array is damaged,
refusing pickled arrays before they are opened, and telling a lost chunk from a chunk of zeros.
"""

import json
import math
import zipfile
from functools import cache
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

import zarr
from zarr.storage import LocalStore, ZipStore

from pfp.core.errors import PfpError
from pfp.data.formats import ZARR_GROUP_FILES
from pfp.data.formats.libraries import load_library
from pfp.data.formats.video import VideoFile, ZippedFile

_ARRAY_FILES = (".zarray", "zarr.json")  # What describes an array, in v2 and v3.
_NOT_MEMBERS = {"", ".zattrs", *ZARR_GROUP_FILES}


class ZarrStore:
    """A zarr store that is open for reading. A `key` is a path from its root group, such as `data/action`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.is_zip = path.is_file()
        self._zip_entries: set[str] = set()
        self._prefix = ""
        self._store: ZipStore | LocalStore
        if self.is_zip:
            with zipfile.ZipFile(path) as archive:
                self._zip_entries = set(archive.namelist())
            self._prefix = _root_prefix(self._zip_entries)
            self._store = ZipStore(path, mode="r")
        else:
            self._store = LocalStore(path, read_only=True)

    def exists(self, key: str) -> bool:
        """Tell whether the store has the file `key`."""
        if self.is_zip:
            return self._prefix + key in self._zip_entries
        return (self._path / key).exists()

    def read_bytes(self, key: str) -> bytes:
        """Read the file `key`."""
        if self.is_zip:
            with zipfile.ZipFile(self._path) as archive:
                return archive.read(self._prefix + key)
        return (self._path / key).read_bytes()

    def file(self, key: str) -> VideoFile:
        """Return the file `key`, for a reader that opens it itself."""
        return ZippedFile(self._path.absolute(), self._prefix + key) if self.is_zip else self._path / key

    def root_attributes(self) -> dict[str, Any]:
        """Read the attributes of the root group."""
        return zarr.open_group(self._store, path=self._prefix, mode="r").attrs.asdict()

    def description_key(self, array_key: str) -> str:
        """Return the key of the file that describes an array. If there is none, it is the key that v2 would use."""
        candidates = [f"{array_key}/{name}" for name in _ARRAY_FILES]
        for key in candidates:
            if self.exists(key):
                return key
        return candidates[0]

    def array_keys(self, group: str) -> list[str]:
        """List the arrays in `group` and in the groups below it, whether or not they can be opened."""
        keys = []
        for name in sorted(self._names_in(group) - _NOT_MEMBERS):
            key = f"{group}/{name}"
            if self._is_group(key):
                keys += self.array_keys(key)
            else:
                keys.append(key)
        return keys

    def open_array(self, key: str) -> zarr.Array:
        """Open an array, unless decoding it would unpickle something."""
        description = json.loads(self.read_bytes(self.description_key(key)))
        codecs = json.dumps([description.get(field) for field in ("filters", "compressor", "codecs")])
        if "pickle" in codecs or "imagecodecs_numpy" in codecs:
            raise PfpError(f"{key} holds pickled objects, which pfp does not load")
        if "imagecodecs" in codecs:
            _register_image_codecs()
        return zarr.open_array(self._store, path=self._prefix + key, mode="r", zarr_format=description["zarr_format"])

    def _names_in(self, group: str) -> set[str]:
        if not self.is_zip:
            return {child.name for child in (self._path / group).glob("*") if child.is_dir()}
        folder = f"{self._prefix}{group}/"
        return {entry.removeprefix(folder).split("/")[0] for entry in self._zip_entries if entry.startswith(folder)}

    def _is_group(self, key: str) -> bool:
        if self.exists(f"{key}/.zgroup"):
            return True
        # Not parsed, so that a damaged file makes only its own array unreadable.
        return self.exists(f"{key}/zarr.json") and b'"group"' in self.read_bytes(f"{key}/zarr.json")


def chunk_names(array: zarr.Array, first_row: int, end_row: int) -> list[str]:
    """Name the files in an array's folder that hold its rows from `first_row` to before `end_row`."""
    rows_per_file, *other_sizes = array.shards or array.chunks
    indices_by_axis = [range(first_row // rows_per_file, math.ceil(end_row / rows_per_file))]
    for length, size in zip(array.shape[1:], other_sizes, strict=True):
        indices_by_axis.append(range(math.ceil(length / size)))
    return [array.metadata.encode_chunk_key(index) for index in product(*indices_by_axis)]


def _root_prefix(zip_entries: set[str]) -> str:
    """Find the root group's folder in a zip. Zipping a folder, and not its contents, puts its name before all keys."""
    group_files = [entry for entry in zip_entries if PurePosixPath(entry).name in ZARR_GROUP_FILES]
    topmost = min(group_files, key=lambda entry: entry.count("/"), default="")
    folder, slash, _ = topmost.rpartition("/")
    return folder + slash


@cache
def _register_image_codecs() -> None:
    """Let zarr decode JPEG XL (UMI), JPEG 2000 (Diffusion Policy, PointFlowMatch) and their like."""
    load_library("imagecodecs.numcodecs", "Its image codec").register_codecs(verbose=False)
