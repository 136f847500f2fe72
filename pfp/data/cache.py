"""Columns that are computed once, then memory-mapped by every worker, rank and later run."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pfp.storage import build_once, cache_root, read_json, write_json

FORMAT_VERSION = 1


def digest_of(values: NDArray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()


@dataclass
class CachedColumn:
    """All episodes' rows end to end. `digests` identify each episode's values."""

    file: Path
    shape: tuple[int, ...]
    dtype: str
    digests: list[str]

    @cached_property
    def _rows(self) -> NDArray:
        return np.asarray(np.memmap(self.file, dtype=self.dtype, mode="r", shape=self.shape))

    def __getitem__(self, rows: NDArray) -> NDArray:
        return self._rows[rows]

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker maps the file again, and is not sent a copy.
        return {name: value for name, value in vars(self).items() if name != "_rows"}


def cached_column(
    compute: Callable[[int], NDArray], fingerprint: str, lengths: Sequence[int], label: str
) -> CachedColumn:
    """The rows that `compute(episode)` gives. It is called only if no entry has this `fingerprint`."""

    def build(folder: Path) -> None:
        folder.mkdir()
        digests = []
        with (folder / "rows.bin").open("wb") as file:
            for episode in tqdm(range(len(lengths)), desc=f"Caching {label}", unit="episode", delay=1):
                values = np.ascontiguousarray(compute(episode))
                file.write(values.data)
                digests.append(digest_of(values))
        entry = {"shape": [int(sum(lengths)), *values.shape[1:]], "dtype": values.dtype.name, "digests": digests}
        write_json(folder / "entry.json", {"format_version": FORMAT_VERSION, "label": label, **entry})

    name = hashlib.sha256(f"{FORMAT_VERSION} {fingerprint}".encode()).hexdigest()[:24]
    folder = build_once(cache_root() / "columns" / name, build)
    entry = read_json(folder / "entry.json")
    return CachedColumn(folder / "rows.bin", tuple(entry["shape"]), entry["dtype"], entry["digests"])
