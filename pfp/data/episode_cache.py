"""Entries of the cache that serve every choice of a dataset's episodes, for columns that are slow to compute.

Such an entry holds each episode that any run has chosen, in the order in which they were asked for, and `entry.json`
lists their stamps and lengths. It only grows, so a run reads its own episodes while another adds to it.
An episode that is found damaged loses its stamp, and is added again.
"""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, counted
from pfp.core.storage import building
from pfp.data import cache
from pfp.data.cache_checks import Span, damaged_among
from pfp.data.cache_entries import DIGESTS_FILE, ROWS_FILE
from pfp.data.episodes import Episodes

log = logging.getLogger(__name__)

_NO_STAMP = ""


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
    """The whole episodes in an entry, in the stored order, and how much of `rows.bin` they need.

    `n_damaged` of the chosen ones have just been found damaged.
    """

    stamps: list[str]
    lengths: list[int]
    digests: list[str]
    rows_bytes: int
    n_damaged: int = 0


class RawStorage:
    """Where in `rows.bin` the rows of the `entry` in `folder` lie, if all have one size."""

    def __init__(self, folder: Path, entry: dict[str, Any]) -> None:
        self._row_bytes = math.prod(entry["shape"][1:]) * np.dtype(entry["dtype"]).itemsize

    def needed_bytes(self, end_rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Given the row after each episode, say how long the file must be to hold one of them, two, and so on."""
        return end_rows * self._row_bytes

    def spans(self, first_row: int, end_row: int) -> list[Span]:
        return [(first_row * self._row_bytes, end_row * self._row_bytes)]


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
        storage: type[RawStorage] = RawStorage,
    ) -> None:
        self.folder = cache.column_folder(fingerprint)
        self.lengths = lengths
        self._storage = storage
        self._checked: set[tuple[int, str]] = set()  # The places and lines of the episodes that were found sound.
        self._stamps = [hashlib.sha256(repr(source).encode()).hexdigest() for source in sources]

    def held(self) -> Held:
        """See what has been written. An episode counts once its rows and its digest are whole, and agree if chosen."""
        try:
            lines = cache.read_digest_lines(self.folder)  # First: a build lists anew only the episodes without one.
            entry = cache.read_entry(self.folder)
            stored_bytes = self.file.stat().st_size
            storage = self._storage(self.folder, entry)
            bounds = np.cumsum([0, *entry["lengths"][: len(lines)]], dtype=np.int64)
            needed_bytes = storage.needed_bytes(bounds[1:])
        except (PfpError, OSError):
            return Held([], [], [], 0)
        n_whole = int(np.searchsorted(needed_bytes, stored_bytes, side="right"))
        stamps = entry["stamps"][:n_whole]
        digests = [cache.digest_in(line) for line in lines[:n_whole]]

        def is_sound(place: int) -> bool:
            spans = storage.spans(*bounds[place : place + 2].tolist())
            if lines[place] == cache.digest_line(self.folder, digests[place], spans):
                self._checked.add((place, lines[place]))
            return (place, lines[place]) in self._checked

        chosen = set(self._stamps)
        places = [place for place in range(n_whole) if stamps[place] in chosen]
        damaged = damaged_among([at for at in places if (at, lines[at]) not in self._checked], is_sound, stored_bytes)
        for place in damaged:
            stamps[place] = _NO_STAMP
        if not any(stamps):
            return Held([], [], [], 0, len(damaged))
        return Held(stamps, entry["lengths"][:n_whole], digests, int(needed_bytes[n_whole - 1]), len(damaged))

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
        if self.missing(held):
            raise PfpError(f"{self.folder} does not hold what was just written to it. Set PFP_CACHE to another disk.")
        return held

    def list_episodes(self, held: Held, missing: list[int], label: str, row_shape: Sequence[int], dtype: str) -> None:
        """Forget what is not whole, and say that the `missing` episodes come next."""
        if held.n_damaged:
            log.warning("The cache of %s is damaged in %s, and is repaired.", label, counted(held.n_damaged, "episode"))
        self.folder.mkdir(parents=True, exist_ok=True)
        if not held.stamps:
            cache.empty_entry(self.folder)
        with (self.folder / DIGESTS_FILE).open("a") as digests_file:
            digests_file.truncate(len(held.digests) * cache.DIGEST_LINE_BYTES)
        stamps = [*held.stamps, *(self._stamps[episode] for episode in missing)]
        lengths = [*held.lengths, *self.lengths[missing].tolist()]
        shape = [sum(lengths), *row_shape]
        cache.describe_entry(self.folder, label, len(stamps), shape=shape, dtype=dtype, stamps=stamps, lengths=lengths)

    def storage(self) -> RawStorage:
        return self._storage(self.folder, cache.read_entry(self.folder))

    def raw_column(self, held: Held) -> cache.CachedColumn:
        """Open the held rows, if they are stored as they are."""
        entry = cache.read_entry(self.folder)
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
    episodes: Episodes, keys: Sequence[str], recipe: object, storage: type[RawStorage] = RawStorage
) -> EpisodeEntry:
    """Return the entry that is made from the columns `keys` of a dataset. The `repr` of `recipe` says how."""
    columns = [episodes.require(key) for key in keys]
    fingerprint = repr(("episodes", recipe, columns, str(episodes.path.absolute())))
    stamps = zip(*(episodes.episode_stamps(key) for key in keys), strict=True)
    return EpisodeEntry(fingerprint, stamps, episodes.lengths, storage)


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
