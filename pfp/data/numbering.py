"""The numbers by which a dataset knows its episodes, and choosing episodes by them.

Inside pfp an episode is a position, from 0. Whatever a user types or reads is the dataset's number, which differs
from the position if episodes were deleted or left out.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pfp.core.errors import PfpError, require_count

_MAX_SHOWN_RANGES = 8
_MAX_DIGITS = 18  # More would not fit an int64.


@dataclass(frozen=True)
class EpisodeChoice:
    """`dataset.episodes` and `dataset.exclude_episodes`. Without `wanted` numbers, all episodes are wanted."""

    wanted: tuple[int, ...] | None = None
    excluded: tuple[int, ...] = ()

    @classmethod
    def parse(cls, episodes: Iterable[int] | None, exclude_episodes: Iterable[int] | None) -> "EpisodeChoice":
        """Check what a user gave for the two keys. The order of the numbers does not matter."""
        wanted = None if episodes is None else _whole_numbers("dataset.episodes", episodes)
        if wanted == ():
            raise PfpError("dataset.episodes is empty. List some numbers, or set it to null for all episodes.")
        excluded = () if exclude_episodes is None else _whole_numbers("dataset.exclude_episodes", exclude_episodes)
        return cls(wanted, excluded)

    @property
    def takes_all(self) -> bool:
        """Whether neither key is set."""
        return self.wanted is None and not self.excluded

    def positions_in(self, numbers: Sequence[int], source: object) -> list[int]:
        """Find the chosen episodes among all the `numbers` of the dataset `source`, and refuse an unknown number."""
        for key, given in (("dataset.episodes", self.wanted or ()), ("dataset.exclude_episodes", self.excluded)):
            unknown = set(given).difference(numbers)
            if unknown:
                raise PfpError(
                    f"{key} names {as_ranges(unknown)}, but the episodes of {source} are numbered {as_ranges(numbers)}."
                )
        kept = set(numbers if self.wanted is None else self.wanted).difference(self.excluded)
        if numbers and not kept:
            raise PfpError(f"dataset.exclude_episodes leaves no episode of {source}.")
        return [position for position, number in enumerate(numbers) if number in kept]


def _whole_numbers(key: str, given: Iterable[int]) -> tuple[int, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise PfpError(f"{key} must be a list of episode numbers, such as [0,2,5], but is {given!r}.")
    numbers = [number.item() if isinstance(number, np.generic) else number for number in given]
    for number in numbers:
        require_count(f"Each of {key}", number, minimum=0)
    return tuple(sorted(set(numbers)))


def as_ranges(numbers: Collection[int]) -> str:
    """Write numbers briefly, as in "0 to 4, 7, 9"."""
    if not numbers:
        return "(none)"
    ordered = np.unique(list(numbers))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    ranges = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(ranges) > _MAX_SHOWN_RANGES:
        ranges[_MAX_SHOWN_RANGES - 1 : -1] = ["..."]
    return ", ".join(ranges)


def last_number_in(name: str) -> int:
    """Return the last number in a name such as `demo_12`, or -1 if there is none."""
    numbers = re.findall(r"\d+", name)
    return int(numbers[-1]) if numbers and len(numbers[-1]) <= _MAX_DIGITS else -1


def numbers_from_names(names: Sequence[str]) -> list[int]:
    """Number episodes by their names if each ends in a number that no other has, and otherwise in order from 0."""
    numbers = [last_number_in(name) for name in names]
    are_distinct = -1 not in numbers and len(set(numbers)) == len(numbers)
    return numbers if are_distinct else list(range(len(names)))
