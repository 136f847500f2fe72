"""Letting `dataset.columns.success` name an attribute of the episodes."""

from collections.abc import Mapping
from typing import Any

from pfp.data.episodes import Episodes
from pfp.data.views import EpisodesView

SUCCESS = "success"


def with_mark_in(episodes: Episodes, name: str) -> Episodes | None:
    """Show the attribute `name` as each episode's mark. Return None if no episode has that attribute."""
    is_attribute = any(name in episodes.episode_metadata(episode) for episode in range(len(episodes)))
    return _MarkedBy(episodes, name) if is_attribute else None


class _MarkedBy(EpisodesView):
    def __init__(self, source: Episodes, name: str) -> None:
        super().__init__(source)
        self._name = name

    def __reduce__(self) -> tuple:
        return type(self), (self._source, self._name)

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        attributes = super().episode_metadata(episode)
        return {**attributes, SUCCESS: attributes[self._name]} if self._name in attributes else attributes
