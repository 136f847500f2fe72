"""Second names for a dataset's cameras and vectors, and actions in another unit."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from numpy.typing import NDArray

from pfp.data.episodes import Episodes
from pfp.data.views import EpisodesView


@dataclass(frozen=True)
class Alias:
    """A stored `column`. Of one that stacks cameras, `view` takes one. Its values are divided by any `unit`."""

    column: str
    view: int | None = None
    unit: float | None = None


class AliasedEpisodes(EpisodesView):
    """A view of `source` that has a column for each of `aliases` too. Unlike a renaming, it hides no other name."""

    def __init__(self, source: Episodes, aliases: Mapping[str, Alias]) -> None:
        super().__init__(source)
        self._aliases = dict(aliases)
        for name, alias in aliases.items():
            if alias.column in source.declared_cameras:
                self.declared_cameras.add(name)
            if alias.column in source.unreadable:
                self.unreadable[name] = source.unreadable[alias.column]
                continue
            stored = source.require(alias.column)
            self.columns[name] = stored if alias.view is None else replace(stored, shape=stored.shape[1:])

    def __reduce__(self) -> tuple:
        return type(self), (self._source, self._aliases)

    def _alias(self, column: str) -> Alias:
        return self._aliases.get(column, Alias(column))

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        alias = self._alias(column)
        rows = self._source.read(alias.column, episode, start, stop)
        if alias.view is not None:
            rows = rows[:, alias.view]
        return rows if alias.unit is None else rows / alias.unit

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return self._source.files(self._alias(column).column, episode)

    def episode_stamps(self, column: str) -> list[str]:
        if column not in self._aliases:
            return super().episode_stamps(column)
        return self._derived_stamps(self._aliases[column], self._aliases[column].column)
