"""Entries of the cache that serve every choice of a dataset's episodes, for columns that are slow to compute.

Such an entry holds each episode that any run has chosen, in the order in which they were asked for, and `entry.json`
lists their stamps and lengths. It only grows, so a run reads its own episodes while another adds to it.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.storage import building, read_json
from pfp.data import cache
from pfp.data.cache_entries import DIGEST_LINE_BYTES, DIGESTS_FILE, ENTRY_FILE, ROWS_FILE
from pfp.data.episodes import Episodes

# Given `entry.json` and the row after each listed episode, how long `rows.bin` must be to hold each of them whole.
NeededBytes = Callable[[dict[str, Any], NDArray[np.int64]], NDArray[np.int64]]


@dataclass(frozen=True)
class ChosenRows:
    """The rows of the chosen episodes, end to end, wherever each lies among those that are `stored`.

    Attributes:
        end_rows: (episodes,) the row after each chosen episode.
        shifts: (episodes,) how many rows later each is stored.
        digests: The SHA-256 of each one's values.
    """

    stored: Any
    end_rows: NDArray[np.int64]
    shifts: NDArray[np.int64]
    digests: list[str]

    def __getitem__(self, rows: NDArray) -> NDArray:
        return self.stored[rows + self.shifts[np.searchsorted(self.end_rows, rows, side="right")]]


@dataclass(frozen=True)
class Held:
    """The whole episodes in an entry, in the stored order, and how much of `rows.bin` they need."""

    stamps: list[str]
    lengths: list[int]
    digests: list[str]
    rows_bytes: int


def raw_bytes(entry: dict[str, Any], end_rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """The `NeededBytes` of rows that all have one size."""
    return end_rows * math.prod(entry["shape"][1:]) * np.dtype(entry["dtype"]).itemsize


class EpisodeEntry:
    """A column of the cache that may lack some or all of the chosen episodes.

    Args:
        fingerprint: Names the column. It says how the rows are made.
        sources: For each chosen episode, something whose `repr` changes whenever its rows may have.
        lengths: (episodes,) the number of rows of each.
    """

    def __init__(
        self,
        fingerprint: str,
        sources: Iterable[object],
        lengths: NDArray[np.int64],
        needed_bytes: NeededBytes = raw_bytes,
    ) -> None:
        self.folder = cache.column_folder(fingerprint)
        self.lengths = lengths
        self._needed_bytes = needed_bytes
        self._stamps = [hashlib.sha256(repr(source).encode()).hexdigest() for source in sources]

    def held(self) -> Held:
        """See what has been written. An episode counts once both its rows and its digest are whole."""
        try:
            digests = cache.read_digests(self.folder)  # First: a build lists anew only the episodes without a digest.
            entry = read_json(self.folder / ENTRY_FILE)
            stored_bytes = (self.folder / ROWS_FILE).stat().st_size
            needed_bytes = self._needed_bytes(entry, np.cumsum(entry["lengths"][: len(digests)], dtype=np.int64))
        except (PfpError, OSError):
            return Held([], [], [], 0)
        n_whole = int(np.searchsorted(needed_bytes, stored_bytes, side="right"))
        rows_bytes = int(needed_bytes[n_whole - 1]) if n_whole else 0
        return Held(entry["stamps"][:n_whole], entry["lengths"][:n_whole], digests[:n_whole], rows_bytes)

    def missing(self, held: Held) -> list[int]:
        """List the positions of the chosen episodes that are not held."""
        stamps = set(held.stamps)
        return [episode for episode, stamp in enumerate(self._stamps) if stamp not in stamps]

    def complete(self, build: Callable[[Held, list[int]], None]) -> Held:
        """Have `build` add the missing episodes, if there are any. It must begin with `list_episodes`."""
        held = self.held()
        if self.missing(held):
            with building(self.folder):
                held = self.held()  # Another process may have built it while this one waited for the lock.
                if missing := self.missing(held):
                    with cache.reporting_a_full_disk(self.folder):
                        build(held, missing)
                    held = self.held()
        return held

    def list_episodes(self, held: Held, missing: list[int], label: str, row_shape: Sequence[int], dtype: str) -> None:
        """Forget what is not whole, and say that the `missing` episodes come next."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / DIGESTS_FILE).open("a") as digests_file:
            digests_file.truncate(len(held.digests) * DIGEST_LINE_BYTES)
        stamps = [*held.stamps, *(self._stamps[episode] for episode in missing)]
        lengths = [*held.lengths, *self.lengths[missing].tolist()]
        shape = [sum(lengths), *row_shape]
        cache.describe_entry(self.folder, label, len(stamps), shape=shape, dtype=dtype, stamps=stamps, lengths=lengths)

    def raw_column(self, held: Held) -> cache.CachedColumn:
        """Open the held rows, if they are stored as they are."""
        entry = read_json(self.folder / ENTRY_FILE)
        shape = (sum(held.lengths), *entry["shape"][1:])
        return cache.CachedColumn(self.file, shape, entry["dtype"], held.digests)

    @property
    def file(self) -> Path:
        return self.folder / ROWS_FILE

    def chosen_rows(self, held: Held, stored: Any) -> ChosenRows:
        """Pick the chosen episodes from the `stored` rows of all that are held."""
        place_of = {stamp: place for place, stamp in enumerate(held.stamps)}
        places = [place_of[stamp] for stamp in self._stamps]
        end_rows = np.cumsum(self.lengths)
        shifts = np.cumsum(held.lengths)[places] - end_rows
        return ChosenRows(stored, end_rows, shifts, [held.digests[place] for place in places])


def dataset_entry(
    episodes: Episodes, keys: Sequence[str], recipe: object, needed_bytes: NeededBytes = raw_bytes
) -> EpisodeEntry:
    """Return the entry that is made from the columns `keys` of a dataset. The `repr` of `recipe` says how."""
    columns = [episodes.require(key) for key in keys]
    fingerprint = repr(("episodes", recipe, columns, str(episodes.path.absolute())))
    stamps = zip(*(episodes.episode_stamps(key) for key in keys), strict=True)
    return EpisodeEntry(fingerprint, stamps, episodes.lengths, needed_bytes)


def cached_episodes(
    compute: cache.ComputeEpisode, entry: EpisodeEntry, label: str, switch: str = "dataset.cache"
) -> ChosenRows:
    """Open a column as `cached_column` does, but compute only the episodes that no earlier choice included."""

    def build(held: Held, missing: list[int]) -> None:
        first_block = next(iter(compute(missing[0])))
        new_lengths = entry.lengths[missing].tolist()
        cache.require_free_space(sum(new_lengths) * first_block[0].nbytes, label, switch)
        entry.list_episodes(held, missing, label, first_block.shape[1:], first_block.dtype.name)
        cache.append_missing_episodes(
            entry.folder,
            entry.raw_column(held),
            lambda place: compute(missing[place - len(held.stamps)]),
            [*held.lengths, *new_lengths],
            label,
        )

    held = entry.complete(build)
    return entry.chosen_rows(held, entry.raw_column(held))
