"""Opening HDF5 files, and telling their layouts apart."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import h5py

from pfp.core.errors import PfpError
from pfp.data.episodes import opening


def open_hdf5(file: Path) -> h5py.File:
    """Open an HDF5 file for reading, whatever its compression."""
    import hdf5plugin  # noqa: F401  # Registers Blosc, Zstandard and other filters.

    with opening(file):
        try:
            # All who open a file in one process must lock it alike, so h5py's default comes first.
            return h5py.File(file, "r")
        except OSError:
            return h5py.File(file, "r", locking=False)  # Read-only and network file systems often refuse locks.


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
