"""A dataset's vectors on the page: which entries share a panel, and each episode's values."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.columns import DataDescription, Entry
from pfp.core.errors import PfpError
from pfp.core.spec import Spec
from pfp.data.column_names import entry_names
from pfp.data.columns import kind_name
from pfp.data.vectors import VectorColumn
from pfp.diagnostics.page.listing import ListedDataset
from pfp.diagnostics.page.scripts import packed

MAX_ENTRIES = 128  # Of one column.
_COUNTERS = ("index", "episode_index", "frame_index", "task_index")  # LeRobot's.
_FLOAT32_ERROR = 1e-4  # Of an entry's range. Seconds since 1970, for one, would be rounded by more.


@dataclass(frozen=True)
class Series:
    """One entry of a vector. `column` counts in `Plots.keys`."""

    column: int
    entry: int
    label: str


@dataclass
class Panel:
    """An entry, and any that follows it. `bounds` are of all episodes, where training has read those."""

    series: list[Series]
    note: str
    bounds: list[float] | None


@dataclass
class Group:
    title: str
    is_open: bool
    panels: list[Panel] = field(default_factory=list)


class Plots:
    """The panels of one dataset. The targets come first, each with the observed entry that follows it.

    Attributes:
        keys: The plotted columns, of which the first holds the targets.
    """

    def __init__(self, dataset: ListedDataset, spec: Spec, description: DataDescription) -> None:
        self._dataset = dataset
        self._spec = spec
        self._used = list(dict.fromkeys([spec.action_key, *(vector.key for vector in spec.vectors)]))
        episodes = dataset.episodes
        others = [key for key in episodes.columns if key not in (*self._used, *_COUNTERS)]
        self.keys = self._used + [key for key in others if kind_name(episodes, key) == "vector" and self._size(key)]
        self._entries = {column.key: column.entries for column in (*description.observations, description.action)}
        self._bounds = {key: VectorColumn(dataset.table, key).bounds for key in self._used} if dataset.table else {}

    def _size(self, key: str) -> int:
        return math.prod(self._dataset.episodes.columns[key].shape)

    def groups(self) -> list[Group]:
        followers = dict(self._followers())
        groups = []
        for key in self.keys:
            size = self._size(key)
            title = key if size <= MAX_ENTRIES else f"{key}: the first {MAX_ENTRIES} of {size} entries"
            group = Group(title, is_open=key in self._used)
            for entry in range(min(size, MAX_ENTRIES)):
                if key == self._spec.action_key and entry in followers:
                    group.panels.append(self._panel((key, entry), followers[entry]))
                elif (key, entry) not in followers.values():
                    group.panels.append(self._panel((key, entry)))
            groups.append(group)
        return [group for group in groups if group.panels]

    def _followers(self) -> Iterator[tuple[int, tuple[str, int]]]:
        """Pair a target with the observed entry that follows it or, unless it is a change, has its name."""
        by_name = {}
        for key in reversed(self._used[1:]):
            by_name.update({name: (key, entry) for entry, name in enumerate(self._names(key) or ())})
        names = self._names(self._spec.action_key)
        for index, entry in enumerate(self._entries[self._spec.action_key][:MAX_ENTRIES]):
            is_rate = entry.meaning is not None and entry.meaning.value in ("change", "speed")
            namesake = by_name.get(names[index]) if names and not is_rate else None
            follower = (entry.follower.key, entry.follower.entry) if entry.follower else namesake
            if follower and follower[0] in self._used[1:] and follower[1] < MAX_ENTRIES:
                yield index, follower

    def _names(self, key: str) -> list[str] | None:
        return entry_names(self._dataset.episodes, key)

    def _panel(self, *places: tuple[str, int]) -> Panel:
        series = [Series(self.keys.index(key), entry, self._label(key, entry)) for key, entry in places]
        ends = [float(end[entry]) for key, entry in places for end in self._bounds.get(key, ())]
        return Panel(series, self._note(*places[0]), [min(ends), max(ends)] if ends else None)

    def _label(self, key: str, entry: int) -> str:
        if names := self._names(key):
            return names[entry]
        if self._size(key) == 1:
            return key
        index = np.unravel_index(entry, self._dataset.episodes.columns[key].shape)
        return f"{key}[{','.join(map(str, index))}]"

    def _note(self, key: str, index: int) -> str:
        """Say what the layout and the description know of an entry."""
        layout = {self._spec.state_key: self._spec.state_layout, self._spec.action_key: self._spec.action_layout}.get(
            key
        )
        part = layout.part_of_each_column()[index] if layout else None
        entry = self._entries[key][index] if self._entries.get(key) else Entry()
        words = [part.name if part and part.kind != "other" else None, entry.unit.value if entry.unit else None]
        return ", ".join(filter(None, words))

    def values(self, episode: int) -> list[Mapping[str, Any]]:
        """Give each column's (entry, step) values in an episode, or why they cannot be read."""
        columns = []
        for key in self.keys:
            try:
                steps = self._dataset.cached(key, episode)
                steps = self._dataset.episodes.read(key, episode) if steps is None else steps
            except PfpError as error:
                columns.append({"problem": str(error)})
                continue
            columns.append(packed(_narrowed(rearrange(steps, "step ... -> (...) step")[:MAX_ENTRIES])))
        return list(columns)


def _narrowed(values: NDArray) -> NDArray:
    """Return (entry, step) values as float32, unless the eye could tell."""
    if np.can_cast(values.dtype, np.float32):
        return values.astype(np.float32)
    wide = values.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = wide.astype(np.float32)
        ranges = np.ptp(wide, axis=1, keepdims=True)
        is_visible = (np.abs(narrow - wide) > _FLOAT32_ERROR * ranges) & (ranges > 0)
    return wide if is_visible.any() else narrow
