"""The numbers by which a dataset knows its episodes, and choosing episodes by them.

Inside pfp an episode is a position, from 0. Whatever a user types or reads is the dataset's number, which differs
from the position if episodes were deleted or left out.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pfp.core import limits
from pfp.core.errors import PfpError, require_count

Span = tuple[int, int]  # The first and the last of a range of numbers.

_MAX_SHOWN_RANGES = 8
_MAX_DIGITS = 18  # More would not fit an int64.
_NUMBER = f"([0-9]{{1,{_MAX_DIGITS}}})"
_RANGE = re.compile(f"{_NUMBER}(?: *(?:-|\u2013|to) *{_NUMBER})?")
_WANTED = "dataset.episodes"
_EXCLUDED = "dataset.exclude_episodes"


@dataclass(frozen=True)
class EpisodeChoice:
    """What `dataset.episodes` and `dataset.exclude_episodes` say of one dataset.

    Attributes:
        wanted: None wants all episodes.
        narrowed_to: The numbers that pfp has kept of those, such as the successes. They replace the two keys.
        is_settable: False for a dataset that the keys do not reach, such as a `valid/` folder.
        mix: The choices of all datasets, of which this one is at `position`. Advice must repeat the others'.
    """

    wanted: tuple[Span, ...] | None = None
    excluded: tuple[Span, ...] = ()
    narrowed_to: frozenset[int] | None = None
    is_settable: bool = True
    mix: tuple["EpisodeChoice", ...] = field(default=(), repr=False)
    position: int = 0

    @classmethod
    def parse(cls, episodes: Any, exclude_episodes: Any) -> "EpisodeChoice":
        """Check what a user gave for the two keys: lists of numbers and of ranges such as "0-9", in any order."""
        return cls.for_each(1, episodes, exclude_episodes)[0]

    @classmethod
    def for_each(cls, n_datasets: int, episodes: Any, exclude_episodes: Any) -> list["EpisodeChoice"]:
        """Parse the two keys for a mix, in which each holds a list or None for each dataset."""
        all_wanted = _spans_by_dataset(_WANTED, episodes, n_datasets)
        if () in all_wanted:
            raise PfpError(f"{_WANTED} is empty. List some numbers, or write null for all episodes.")
        all_excluded = _spans_by_dataset(_EXCLUDED, exclude_episodes, n_datasets)
        mix = tuple(cls(wanted, excluded or ()) for wanted, excluded in zip(all_wanted, all_excluded, strict=True))
        if n_datasets == 1:
            return list(mix)
        return [replace(choice, mix=mix, position=position) for position, choice in enumerate(mix)]

    @property
    def takes_all(self) -> bool:
        """Whether neither key is set."""
        return self.wanted is None and not self.excluded

    def narrowed(self, numbers: Iterable[int]) -> "EpisodeChoice":
        """Choose only these of the chosen episodes."""
        return replace(self, narrowed_to=frozenset(numbers))

    def includes(self, number: int) -> bool:
        """Tell whether the episode with this number is chosen, if it exists."""
        if self.narrowed_to is not None:
            return number in self.narrowed_to
        return (self.wanted is None or _holds(self.wanted, number)) and not _holds(self.excluded, number)

    def positions_in(self, numbers: Sequence[int], source: object) -> list[int]:
        """Find the chosen episodes among all the `numbers` of the dataset `source`, and refuse unknown numbers."""
        if self.narrowed_to is None:
            _require_known(_WANTED, self.wanted or (), numbers, source)
            _require_known(_EXCLUDED, self.excluded, numbers, source)
        positions = [position for position, number in enumerate(numbers) if self.includes(number)]
        if numbers and not positions:
            raise PfpError(f"{_EXCLUDED} leaves no episode of {source}.")
        return positions

    def word_to_exclude(self, numbers: Iterable[int]) -> str:
        """Write the `key=value` that leaves out these episodes too, beside all that are left out already."""
        spans = _merged([*self.excluded, *_spans_of(numbers)])
        return self._word(_EXCLUDED, spans, [choice.excluded for choice in self.mix])

    def word_to_choose(self, numbers: Iterable[int]) -> str:
        """Write the `key=value` that takes only these episodes of this dataset."""
        return self._word(_WANTED, _spans_of(numbers), [choice.wanted for choice in self.mix])

    def _word(self, key: str, spans: Sequence[Span], of_mix: Sequence[Sequence[Span] | None]) -> str:
        if not self.mix:
            return f"{key}={_as_typed(spans)}"
        lists = [*of_mix[: self.position], spans, *of_mix[self.position + 1 :]]
        return f"{key}=[{','.join(map(_as_typed, lists))}]"


def _is_list(given: Any) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str | bytes | dict | range)


def _spans_by_dataset(key: str, given: Any, n_datasets: int) -> list[tuple[Span, ...] | None]:
    if given is None:
        return [None] * n_datasets
    entries = list(given) if _is_list(given) else given
    if not (_is_list(entries) and any(entry is None or _is_list(entry) for entry in entries)):
        spans = _parse_spans(key, entries)
        if n_datasets > 1 and spans:
            raise PfpError(
                f"There are {n_datasets} datasets, and {key} does not say whose numbers it lists. Give a list or null "
                f"for each, in the order of data_path. For the first: {key}=[{_as_typed(spans)}"
                f"{',null' * (n_datasets - 1)}]."
            )
        return [spans] * n_datasets
    if len(entries) != n_datasets:
        raise PfpError(
            f"{key} has {len(entries)} entries, but takes a list or null for each dataset, of which there are "
            f"{n_datasets}."
        )
    return [None if entry is None else _parse_spans(key, entry) for entry in entries]


def _parse_spans(key: str, given: Any) -> tuple[Span, ...]:
    if isinstance(given, str | range):
        given = [given]
    if not _is_list(given):
        raise PfpError(f"{key} must be a list of episode numbers and ranges, such as [0-9,12], but is {given!r}.")
    spans: list[Span] = []
    for entry in given:
        if isinstance(entry, str):
            spans += [_parse_range(key, text) for text in entry.split(",")]
        elif isinstance(entry, range):
            spans += _spans_of_range(key, entry)
        else:
            number = entry.item() if isinstance(entry, np.generic) else entry
            require_count(f"Each of {key}", number, minimum=0)
            spans.append((number, number))
    return _without_overlaps(spans)


def _parse_range(key: str, text: str) -> Span:
    match = _RANGE.fullmatch(text.strip())
    if match is None:
        raise PfpError(f"{key} holds {text!r:.50}, which is no number and no range. Write 0-9 for 0 to 9, with both.")
    first = int(match[1])
    last = int(match[2] or match[1])
    if last < first:
        raise PfpError(f"{key} holds the range {text}, which runs backwards. Write {last}-{first}.")
    return first, last


def _spans_of_range(key: str, numbers: range) -> list[Span]:
    rising = numbers if numbers.step > 0 else numbers[::-1]
    if not rising:
        return []
    require_count(f"Each of {key}", rising[0], minimum=0)
    if rising.step == 1:
        return [(rising[0], rising[-1])]
    if rising[limits.EPISODES :]:
        raise PfpError(f"{key} holds {numbers}, past pfp's limit of {limits.EPISODES:,} episodes.")
    return [(number, number) for number in rising]


def _without_overlaps(spans: Iterable[Span], gap: int = 0) -> tuple[Span, ...]:
    """Sort spans, and join those that overlap or lie within `gap` of each other."""
    joined: list[Span] = []
    for first, last in sorted(spans):
        if joined and first <= joined[-1][1] + gap:
            joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
        else:
            joined.append((first, last))
    return tuple(joined)


def _merged(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Join neighbours too. Typed numbers are not joined so, since a range may hold numbers that no episode has."""
    return _without_overlaps(spans, gap=1)


def _spans_of(numbers: Iterable[int]) -> tuple[Span, ...]:
    return _merged((int(number), int(number)) for number in numbers)


def _holds(spans: Sequence[Span], number: int) -> bool:
    after = bisect_right(spans, number, key=lambda span: span[0])
    return after > 0 and number <= spans[after - 1][1]


def _require_known(key: str, spans: Sequence[Span], numbers: Sequence[int], source: object) -> None:
    """A range may pass over deleted episodes. It must hold one that exists, and end within the dataset's numbers."""
    ordered = sorted(numbers) if spans else []
    unknown = [
        (first, last)
        for first, last in spans
        if bisect_left(ordered, first) == bisect_right(ordered, last) or first < ordered[0] or last > ordered[-1]
    ]
    if unknown:
        raise PfpError(
            f"{key} names {_as_prose(_merged(unknown))}, but the episodes of {source} are numbered "
            f"{as_ranges(numbers)}."
        )


def _as_typed(spans: Sequence[Span] | None) -> str:
    if not spans:
        return "null"
    return f"[{','.join(str(first) if first == last else f'{first}-{last}' for first, last in spans)}]"


def _as_prose(spans: Sequence[Span]) -> str:
    ranges = [str(first) if first == last else f"{first} to {last}" for first, last in spans]
    if len(ranges) > _MAX_SHOWN_RANGES:
        ranges[_MAX_SHOWN_RANGES - 1 : -1] = ["..."]
    return ", ".join(ranges) or "(none)"


def as_ranges(numbers: Collection[int]) -> str:
    """Write numbers briefly, as in "0 to 4, 7, 9"."""
    return _as_prose(_spans_of(numbers))


def as_typed_ranges(numbers: Collection[int]) -> str:
    """Write all the numbers as a key takes them, as in "[0-4,7,9]"."""
    return _as_typed(_spans_of(numbers))


def last_number_in(name: str) -> int:
    """Return the last number in a name such as `demo_12`, or -1 if there is none."""
    numbers = re.findall(r"\d+", name)
    return int(numbers[-1]) if numbers and len(numbers[-1]) <= _MAX_DIGITS else -1


def numbers_from_names(names: Sequence[str]) -> list[int]:
    """Number episodes by their names if each ends in a number that no other has, and otherwise in order from 0."""
    numbers = [last_number_in(name) for name in names]
    are_distinct = -1 not in numbers and len(set(numbers)) == len(numbers)
    return numbers if are_distinct else list(range(len(names)))
