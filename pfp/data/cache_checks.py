"""Checksums of what the cache stores. Every start reads all that it will use, so damage is never trained on.

They are CRC-32s, which guard against accidents at the speed of the disk. The SHA-256 of an episode cannot serve: it is
several times slower, and is of a camera's recorded frames, not of the stored ones.
"""

import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from pfp.core.processes import usable_cores

Span = tuple[int, int]  # Of a file: the first byte, and the one after the last.
_Part = TypeVar("_Part")

_BLOCK_BYTES = 2**20  # It stays in the processor's cache between the read and the sum.
_BYTES_A_THREAD = 2**27
_MAX_THREADS = 16


def checksum(file: Path, spans: Iterable[Span] | None = None, prefix: str = "") -> str:
    """Sum `prefix` and these spans of a file, or all of it. Return 8 hexadecimal digits, or "" if it cannot be read."""
    crc = zlib.crc32(prefix.encode())
    try:
        with file.open("rb", buffering=0) as handle:
            size = os.fstat(handle.fileno()).st_size
            for start, stop in [(0, size)] if spans is None else spans:
                if not 0 <= start <= stop <= size:
                    return ""
                for offset in range(start, stop, _BLOCK_BYTES):
                    crc = zlib.crc32(os.pread(handle.fileno(), min(_BLOCK_BYTES, stop - offset), offset), crc)
    except OSError:
        return ""
    return f"{crc:08x}"


def damaged_among(parts: Sequence[_Part], is_sound: Callable[[_Part], bool], n_bytes: int) -> list[_Part]:
    """List the parts that are not sound. If all of them are many `n_bytes`, several are read at once."""
    n_threads = min(1 + n_bytes // _BYTES_A_THREAD, usable_cores(), _MAX_THREADS)
    with ThreadPoolExecutor(n_threads) as threads:
        verdicts = threads.map(is_sound, parts) if n_threads > 1 else map(is_sound, parts)
        progress = tqdm(verdicts, "Checking the cache", total=len(parts), delay=2, mininterval=2)
        return [part for part, is_whole in zip(parts, progress, strict=True) if not is_whole]
