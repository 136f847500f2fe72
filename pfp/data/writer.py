"""Writing episodes as a zarr replay buffer."""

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


def write_zarr(path: Path, episodes: Iterable[Mapping[str, NDArray]], metadata: Mapping[str, Any]) -> None:
    """Write each episode's (steps, ...) columns to a new store, in zarr v2, which older training code reads too."""
    root = zarr.open_group(zarr.storage.LocalStore(path), mode="w-", zarr_format=2)
    root.attrs.update({**metadata, "pfp_format_version": FORMAT_VERSION})
    data = root.create_group("data")
    arrays: dict[str, zarr.Array] = {}
    lengths = []
    for episode in episodes:
        for name, values in episode.items():
            if name not in arrays:
                arrays[name] = data.create_array(
                    name,
                    shape=(0, *values.shape[1:]),
                    dtype=values.dtype,
                    chunks=(int(np.clip(_CHUNK_BYTES // max(1, values[:1].nbytes), 1, 1024)), *values.shape[1:]),
                    compressors=Blosc("zstd", 3),
                    config=_STORE_EVERY_CHUNK,
                )
            arrays[name].append(values)
        lengths.append(len(next(iter(episode.values()))))
    root.create_group("meta").create_array("episode_ends", data=np.cumsum(lengths), config=_STORE_EVERY_CHUNK)
