"""Columns that are computed once, then memory-mapped by every worker, rank and later run."""

import hashlib
import math
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pfp.core.errors import PfpError
from pfp.core.storage import building, cache_root, read_json, write_json
from pfp.data.cache_entries import COLUMN_FILES, DIGEST_LINE

FORMAT_VERSION = 1
Blocks = Callable[[int], Iterable[NDArray]]


def digest_of(blocks: Iterable[NDArray], sink: Callable[[Any], object] = lambda _: None) -> str:
    """Identifies the values in `blocks`, however they are cut. Their bytes also go to `sink`."""
    digest = hashlib.sha256()
    for block in blocks:
        content = np.ascontiguousarray(block).data
        digest.update(content)
        sink(content)
    return digest.hexdigest()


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


def cached_column(compute: Blocks, fingerprint: str, lengths: Sequence[int], label: str) -> CachedColumn:
    """The rows that `compute(episode)` yields in blocks. It is called only for what no entry with this `fingerprint`
    holds yet: a build that was cut short carries on from its last whole episode."""
    folder = cache_root() / "columns" / hashlib.sha256(f"{FORMAT_VERSION} {fingerprint}".encode()).hexdigest()[:24]
    if column := _finished(folder, lengths):
        return column
    with building(folder):
        if column := _finished(folder, lengths):
            return column
        _build(folder, compute, lengths, label)
    column = _finished(folder, lengths)
    assert column is not None
    return column


def _progress(folder: Path, lengths: Sequence[int]) -> tuple[CachedColumn | None, int]:
    """The entry with the digests of its whole episodes, and the bytes that those take."""
    try:
        entry = read_json(folder / "entry.json")
        lines, size = (folder / "digests.txt").read_text(), (folder / "rows.bin").stat().st_size
    except (PfpError, OSError):
        return None, 0
    ends = np.cumsum([0, *lengths]) * math.prod(entry["shape"][1:]) * np.dtype(entry["dtype"]).itemsize
    done = min(len(lines) // DIGEST_LINE, int(np.searchsorted(ends[1:], size, side="right")))
    return CachedColumn(folder / "rows.bin", tuple(entry["shape"]), entry["dtype"], lines.split()[:done]), int(
        ends[done]
    )


def _finished(folder: Path, lengths: Sequence[int]) -> CachedColumn | None:
    column = _progress(folder, lengths)[0]
    return column if column and len(column.digests) == len(lengths) else None


def _build(folder: Path, compute: Blocks, lengths: Sequence[int], label: str) -> None:
    column, written = _progress(folder, lengths)
    if column is None:
        first = next(iter(compute(0)))
        column = CachedColumn(folder / "rows.bin", (int(sum(lengths)), *first.shape[1:]), first.dtype.name, [])
    needed = math.prod(column.shape) * np.dtype(column.dtype).itemsize - written
    if needed > (free := shutil.disk_usage(folder.parent).free):
        raise PfpError(
            f"Caching {label} needs {needed / 1e9:.2f} GB, but {folder.parent} has {free / 1e9:.2f} GB free. Set "
            "PFP_CACHE to a larger disk, run `pfp cache clear`, or read without the cache: dataset.cache=false."
        )
    if not column.digests:
        for name in COLUMN_FILES:
            (folder / name).unlink(missing_ok=True)
        entry = {"label": label, "shape": list(column.shape), "dtype": column.dtype, "episodes": len(lengths)}
        write_json(folder / "entry.json", {"format_version": FORMAT_VERSION, **entry})
    done = len(column.digests)
    with column.file.open("ab") as rows, (folder / "digests.txt").open("a") as digests:
        rows.truncate(written)
        digests.truncate(done * DIGEST_LINE)
        bar = tqdm(range(done, len(lengths)), f"Caching {label}", len(lengths), initial=done, unit="episode", delay=1)
        for episode in bar:
            digest = digest_of(compute(episode), rows.write)
            rows.flush()
            if episode == len(lengths) - 1:
                os.fsync(rows.fileno())
            print(digest, file=digests, flush=True)
