"""The base of datasets that show another dataset's episodes with some columns changed."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pfp.data.episodes import Column, Episodes


class EpisodesView(Episodes):
    """The episodes of `source`, with their numbers and attributes. A subclass overrides what it changes."""

    def __init__(self, source: Episodes) -> None:
        super().__init__(source.path, source.options)
        self._source = source
        self.format_name = source.format_name
        self.lengths = source.lengths
        self.numbers = source.numbers
        self.stored_count = source.stored_count
        self.columns = dict(source.columns)
        self.unreadable = dict(source.unreadable)
        self.without_values = set(source.without_values)
        self.declared_cameras = set(source.declared_cameras)
        self.metadata = dict(source.metadata)

    def __reduce__(self) -> tuple:
        return type(self), (self._source,)

    def require(self, column: str) -> Column:
        if super().require(column).is_provisional:
            self.columns[column] = self._source.require(column)
        return self.columns[column]

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        return self._source.episode_metadata(episode)

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return self._source.files(column, episode)

    def episode_stamps(self, column: str) -> list[str]:
        return self._source.episode_stamps(column)

    def _derived_stamps(self, recipe: object, *source_columns: str) -> list[str]:
        """Stamp a column that is made from these of the source's, in the way that `recipe` describes."""
        stamps = [self._source.episode_stamps(column) for column in source_columns]
        return [repr((recipe, *of_episode)) for of_episode in zip(self.lengths.tolist(), *stamps, strict=True)]

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        return self._source.read(column, episode, start, stop)

    def _known_as(self, episode: int) -> str:
        return self._source._known_as(episode)
