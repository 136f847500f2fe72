"""Columns that are computed once, then memory-mapped by every worker, rank and later run.

A column's folder holds three files:

    entry.json    its label, shape, dtype and number of episodes, and a checksum of those
    rows.bin      the raw bytes of all episodes' rows, end to end
    digests.txt   for each episode that has been written, the SHA-256 of its values and a checksum of its bytes

episode_cache.py and frame_cache.py build the sensors' columns on these.
"""

import errno
import hashlib
import json
import logging
import math
import os
import shutil
import zlib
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
from pfp.data.cache_checks import Span, checksum, damaged_among
from pfp.data.cache_entries import (
    COLUMN_FILES,
    COLUMN_NAME_LENGTH,
    DIGESTS_FILE,
    ENTRY_FILE,
    ROWS_FILE,
)

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
_DIGEST_LENGTH = 64
DIGEST_LINE_BYTES = _DIGEST_LENGTH + 10  # A space, the checksum and a newline follow the digest.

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

    A build that was cut short carries on from its last whole episode. A damaged column is built anew.

    Args:
        compute: Yields the rows of one episode.
        fingerprint: Names the column. It must change whenever the rows may have.
        lengths: The number of steps in each episode.
        label: Describes the column in progress bars and in `pfp cache list`.
    """
    folder = column_folder(fingerprint)
    column = _open_partial(folder, lengths)
    if column is None or len(column.digests) < len(lengths):
        with building(folder):
            column = _open_partial(folder, lengths)  # Another process may have built it while this one waited.
            if column is None or len(column.digests) < len(lengths):
                column = _build(folder, column, compute, lengths, label)
    return column


def column_folder(fingerprint: str) -> Path:
    """Return where the column with this fingerprint belongs."""
    name = hashlib.sha256(f"{FORMAT_VERSION} {fingerprint}".encode()).hexdigest()[:COLUMN_NAME_LENGTH]
    return cache_root() / "columns" / name


def digest_line(folder: Path, digest: str, spans: Iterable[Span]) -> str:
    """Return an episode's line of `digests.txt`, as its `spans` of `rows.bin` are now."""
    return f"{digest} {checksum(folder / ROWS_FILE, spans, prefix=digest)}\n"


def digest_in(line: str) -> str:
    return line[:_DIGEST_LENGTH]


def read_digest_lines(folder: Path) -> list[str]:
    """Read a column's lines, without a last one that was cut off. They are cut by length, since any may be damaged."""
    text = (folder / DIGESTS_FILE).read_bytes().decode("latin-1")
    starts = range(0, len(text) - DIGEST_LINE_BYTES + 1, DIGEST_LINE_BYTES)
    return [text[start : start + DIGEST_LINE_BYTES] for start in starts]


def read_entry(folder: Path) -> dict[str, Any]:
    """Read `entry.json`, or raise a `PfpError` if it is missing or damaged."""
    entry = read_json(folder / ENTRY_FILE)
    if entry.pop("checksum", None) != _checksum_of(entry):
        raise PfpError(f"{folder / ENTRY_FILE} is damaged.")
    return entry


def _checksum_of(entry: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(entry).encode())


def _open_partial(folder: Path, lengths: Sequence[int]) -> CachedColumn | None:
    """Open the episodes of which both the rows and the digest are whole. None if there are none, or any is damaged."""
    try:
        entry = read_entry(folder)
        lines = read_digest_lines(folder)
        stored_bytes = (folder / ROWS_FILE).stat().st_size
    except (PfpError, OSError):
        return None
    column = CachedColumn(folder / ROWS_FILE, tuple(entry["shape"]), entry["dtype"], digests=[])
    bounds = (np.cumsum([0, *lengths]) * column.row_bytes).tolist()
    n_with_rows = int(np.searchsorted(bounds[1:], stored_bytes, side="right"))
    column.digests = [digest_in(line) for line in lines[:n_with_rows]]

    def is_sound(episode: int) -> bool:
        return lines[episode] == digest_line(folder, column.digests[episode], [(bounds[episode], bounds[episode + 1])])

    return None if damaged_among(range(len(column.digests)), is_sound, stored_bytes) else column


def _build(
    folder: Path, column: CachedColumn | None, compute: ComputeEpisode, lengths: Sequence[int], label: str
) -> CachedColumn:
    """Add the missing episodes to the `column` that is there, if one is."""
    if column is None:
        if (folder / DIGESTS_FILE).exists():
            log.warning("The cache of %s is damaged, and is made again.", label)
        first_block = next(iter(compute(0)))
        shape = (int(sum(lengths)), *first_block.shape[1:])
        column = CachedColumn(folder / ROWS_FILE, shape, first_block.dtype.name, digests=[])

    missing_rows = sum(lengths[len(column.digests) :])
    require_free_space(missing_rows * column.row_bytes, label, "dataset.cache")
    if not column.digests:
        empty_entry(folder)
        describe_entry(folder, label, len(lengths), shape=list(column.shape), dtype=column.dtype)
    with reporting_a_full_disk(folder):
        append_missing_episodes(folder, column, compute, lengths, label)
    column.digests = [digest_in(line) for line in read_digest_lines(folder)]
    return column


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


def empty_entry(folder: Path) -> None:
    """Delete a column's files. Truncating them would kill any job that has them mapped."""
    for name in COLUMN_FILES:
        (folder / name).unlink(missing_ok=True)


def describe_entry(folder: Path, label: str, n_episodes: int, **details: object) -> None:
    """Write `entry.json`. The column is finished once it has `n_episodes` digests."""
    entry = {
        "format_version": FORMAT_VERSION,
        "label": label,
        "episodes": n_episodes,
        **details,
    }
    write_json(folder / ENTRY_FILE, {**entry, "checksum": _checksum_of(entry)})


def append_missing_episodes(
    folder: Path, column: CachedColumn, compute: ComputeEpisode, lengths: Sequence[int], label: str
) -> None:
    """Write the episodes after those of which `column` has the digests. `lengths` lists them all."""
    n_done = len(column.digests)
    n_episodes = len(lengths)
    with column.file.open("ab") as rows_file, (folder / DIGESTS_FILE).open("a") as digests_file:
        # Drop whatever an interrupted build wrote of its last episode.
        start = rows_file.truncate(sum(lengths[:n_done]) * column.row_bytes)
        digests_file.truncate(n_done * DIGEST_LINE_BYTES)

        missing = range(n_done, n_episodes)
        for episode in tqdm(missing, f"Caching {label}", total=n_episodes, initial=n_done, unit="episode", delay=1):
            digest = digest_of(compute(episode), sink=rows_file.write)
            rows_file.flush()
            if episode == n_episodes - 1:
                os.fsync(rows_file.fileno())  # The last digest declares the column finished.
            stop = start + lengths[episode] * column.row_bytes
            print(digest_line(folder, digest, [(start, stop)]), end="", file=digests_file, flush=True)
            start = stop
