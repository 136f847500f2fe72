"""Opening HDF5 files, and telling their layouts apart."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import h5py

from pfp.core.errors import PfpError
from pfp.data.episodes import opening
from pfp.data.formats.libraries import load_library


def open_hdf5(file: Path) -> h5py.File:
    """Open an HDF5 file for reading, whatever its compression."""
    with opening(file):
        # Importing it registers Blosc, Zstandard and other filters. That is quicker than looking for them in the file.
        if find_spec("hdf5plugin") or _has_unknown_filter(file):
            load_library("hdf5plugin", f"The compression of {file}")
        return _open(file)


def _open(file: Path) -> h5py.File:
    try:
        # All who open a file in one process must lock it alike, so h5py's default comes first.
        return h5py.File(file, "r")
    except OSError:
        return h5py.File(file, "r", locking=False)  # Read-only and network file systems often refuse locks.


def _has_unknown_filter(file: Path) -> bool:
    def check(name: str, item: h5py.Dataset | h5py.Group) -> bool | None:
        if not isinstance(item, h5py.Dataset):
            return None
        properties = item.id.get_create_plist()
        filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
        return None if all(map(h5py.h5z.filter_avail, filters)) else True  # Anything but None ends the visit.

    with _open(file) as hdf5:
        return bool(hdf5.visititems(check))


def layout_of(files: Sequence[Path]) -> Literal["stable-worldmodel", "ALOHA", "robomimic"]:
    """Name the layout of the first of these files that opens. A damaged one may be an episode that is left out."""
    errors = []
    for file in files:
        try:
            with open_hdf5(file) as hdf5:
                if "ep_len" in hdf5:
                    return "stable-worldmodel"
                is_aloha = isinstance(hdf5.get("observations"), h5py.Group) and "data" not in hdf5
                # D4RL has these names too, for many episodes that only its flags tell apart.
                return "ALOHA" if is_aloha and "terminals" not in hdf5 else "robomimic"
        except PfpError as error:
            errors.append(error)
    raise errors[0]
