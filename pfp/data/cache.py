"""Columns that are computed once, then memory-mapped by every worker, rank and later run.

A column's folder holds three files:

    entry.json    its label, shape, dtype and number of episodes
    rows.bin      the raw bytes of all episodes' rows, end to end
    digests.txt   one line for each episode whose rows have been written

episode_cache.py and frame_cache.py build the sensors' columns on these.
"""

import errno
import hashlib
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pfp.core.errors import PfpError
from pfp.core.storage import building, cache_root, read_json, write_json
from pfp.data.cache_entries import (
    COLUMN_FILES,
    COLUMN_NAME_LENGTH,
    DIGEST_LINE_BYTES,
    DIGESTS_FILE,
    ENTRY_FILE,
    ROWS_FILE,
)

FORMAT_VERSION = 1

ComputeEpisode = Callable[[int], Iterable[NDArray]]  # From an episode's number to its rows, in (steps, ...) blocks.


@dataclass
class CachedColumn:
    """The rows of all episodes, end to end in one memory-mapped file.

    Attributes:
        shape: (rows, ...) of the finished column.
        digests: The SHA-256 of each episode that has been written.
    """

    file: Path
    shape: tuple[int, ...]
    dtype: str
    digests: list[str]

    @cached_property
    def _rows(self) -> NDArray:
        return np.asarray(np.memmap(self.file, dtype=self.dtype, mode="r", shape=self.shape))

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize

    def __getitem__(self, rows: NDArray) -> NDArray:
        return self._rows[rows]

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker maps the file again, and is not sent a copy.
        return {name: value for name, value in vars(self).items() if name != "_rows"}


def digest_of(blocks: Iterable[NDArray], sink: Callable[[Any], object] | None = None) -> str:
    """Hash the values in `blocks`, however they are cut. Their bytes also go to `sink`, if there is one."""
    digest = hashlib.sha256()
    for block in blocks:
        content = np.ascontiguousarray(block).data
        digest.update(content)
        if sink is not None:
            sink(content)
    return digest.hexdigest()


def cached_column(compute: ComputeEpisode, fingerprint: str, lengths: Sequence[int], label: str) -> CachedColumn:
    """Open a column of the cache, after computing the episodes that it lacks.

    A build that was cut short carries on from its last whole episode.

    Args:
        compute: Yields the rows of one episode.
        fingerprint: Names the column. It must change whenever the rows may have.
        lengths: The number of steps in each episode.
        label: Describes the column in progress bars and in `pfp cache list`.
    """
    folder = column_folder(fingerprint)
    column = _open_finished(folder, lengths)
    if column is None:
        with building(folder):
            # Another process may have built it while this one waited for the lock.
            column = _open_finished(folder, lengths) or _build(folder, compute, lengths, label)
    return column


def column_folder(fingerprint: str) -> Path:
    """Return where the column with this fingerprint belongs."""
    name = hashlib.sha256(f"{FORMAT_VERSION} {fingerprint}".encode()).hexdigest()[:COLUMN_NAME_LENGTH]
    return cache_root() / "columns" / name


def read_digests(folder: Path) -> list[str]:
    """Read a column's digests, without a last one that was cut off."""
    lines = (folder / DIGESTS_FILE).read_text()
    return lines.split()[: len(lines) // DIGEST_LINE_BYTES]


def _open_partial(folder: Path, lengths: Sequence[int]) -> CachedColumn | None:
    """Open what has been written so far. An episode counts once both its rows and its digest are whole."""
    try:
        entry = read_json(folder / ENTRY_FILE)
        digests = read_digests(folder)
        stored_bytes = (folder / ROWS_FILE).stat().st_size
    except (PfpError, OSError):
        return None
    column = CachedColumn(folder / ROWS_FILE, tuple(entry["shape"]), entry["dtype"], digests=[])
    episode_ends = np.cumsum(lengths) * column.row_bytes
    n_with_rows = int(np.searchsorted(episode_ends, stored_bytes, side="right"))
    column.digests = digests[:n_with_rows]
    return column


def _open_finished(folder: Path, lengths: Sequence[int]) -> CachedColumn | None:
    column = _open_partial(folder, lengths)
    return column if column and len(column.digests) == len(lengths) else None


def _build(folder: Path, compute: ComputeEpisode, lengths: Sequence[int], label: str) -> CachedColumn:
    column = _open_partial(folder, lengths)
    if column is None:
        first_block = next(iter(compute(0)))
        shape = (int(sum(lengths)), *first_block.shape[1:])
        column = CachedColumn(folder / ROWS_FILE, shape, first_block.dtype.name, digests=[])

    missing_rows = sum(lengths[len(column.digests) :])
    require_free_space(missing_rows * column.row_bytes, label, "dataset.cache")
    if not column.digests:
        start_entry(folder, column.shape, column.dtype, len(lengths), label)
    with reporting_a_full_disk(folder):
        append_missing_episodes(folder, column, compute, lengths, label)

    finished = _open_finished(folder, lengths)
    assert finished is not None
    return finished


def require_free_space(needed_bytes: float, label: str, switch: str, remedies: Sequence[str] = ()) -> None:
    """Refuse to cache more than the disk has room for. `remedies` are further ways out, for the message."""
    folder = cache_root() / "columns"
    folder.mkdir(parents=True, exist_ok=True)
    free_bytes = shutil.disk_usage(folder).free
    if needed_bytes > free_bytes:
        ways_out = ", ".join(["Set PFP_CACHE to a larger disk", "run `pfp cache clear`", *remedies])
        raise PfpError(
            f"Caching {label} needs {needed_bytes / 1e9:.2f} GB, but {folder} has {free_bytes / 1e9:.2f} GB free. "
            f"{ways_out}, or read without the cache: {switch}=false."
        )


@contextmanager
def reporting_a_full_disk(folder: Path) -> Iterator[None]:
    """Explain a disk that fills while the column in `folder` is written, though it had room at the start."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise PfpError(
            f"The disk of {folder} is full. Make room and start again, and caching carries on. Or set PFP_CACHE to a "
            "larger disk."
        ) from error


def start_entry(folder: Path, shape: Sequence[int], dtype: str, n_episodes: int, label: str) -> None:
    """Empty a column's folder, and describe the column that will fill it."""
    for name in COLUMN_FILES:
        (folder / name).unlink(missing_ok=True)
    describe_entry(folder, label, n_episodes, shape=list(shape), dtype=dtype)


def describe_entry(folder: Path, label: str, n_episodes: int, **details: object) -> None:
    """Write `entry.json`. The column is finished once it has `n_episodes` digests."""
    entry = {
        "format_version": FORMAT_VERSION,
        "label": label,
        "episodes": n_episodes,
        **details,
    }
    write_json(folder / ENTRY_FILE, entry)


def append_missing_episodes(
    folder: Path, column: CachedColumn, compute: ComputeEpisode, lengths: Sequence[int], label: str
) -> None:
    """Write the episodes after those of which `column` has the digests. `lengths` lists them all."""
    n_done = len(column.digests)
    n_episodes = len(lengths)
    with column.file.open("ab") as rows_file, (folder / DIGESTS_FILE).open("a") as digests_file:
        # Drop whatever an interrupted build wrote of its last episode.
        rows_file.truncate(sum(lengths[:n_done]) * column.row_bytes)
        digests_file.truncate(n_done * DIGEST_LINE_BYTES)

        missing = range(n_done, n_episodes)
        for episode in tqdm(missing, f"Caching {label}", total=n_episodes, initial=n_done, unit="episode", delay=1):
            digest = digest_of(compute(episode), sink=rows_file.write)
            rows_file.flush()
            if episode == n_episodes - 1:
                os.fsync(rows_file.fileno())  # The last digest declares the column finished.
            print(digest, file=digests_file, flush=True)
