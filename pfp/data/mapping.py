"""Giving a dataset's columns other names, or joining several into one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.data.episodes import Column, Episodes
from pfp.errors import PfpError


class MappedEpisodes(Episodes):
    """`mapping` gives each new name a stored column, which is renamed, or a list of vectors, which are joined."""

    def __init__(self, source: Episodes, mapping: Mapping[str, str | Sequence[str]]) -> None:
        super().__init__(source.path, source.options)
        self._source, self._mapping = source, dict(mapping)
        self.format_name, self.lengths, self.unreadable = source.format_name, source.lengths, dict(source.unreadable)
        renamed = {old: new for new, old in mapping.items() if isinstance(old, str)}
        self.metadata = dict(source.metadata)
        if "state_keys" in self.metadata:
            self.metadata["state_keys"] = [renamed.get(key, key) for key in self.metadata["state_keys"]]
        self.columns = {name: column for name, column in source.columns.items() if name not in renamed}
        for name, stored in mapping.items():
            if not stored or not isinstance(stored, Sequence):
                raise PfpError(f"dataset.columns.{name} must be a column's name or a list of names, but is {stored!r}.")
            parts = [source.require(part) for part in self._parts(name)]
            joined = Column((sum(math.prod(part.shape) for part in parts),), np.result_type(*(p.dtype for p in parts)))
            self.columns[name] = parts[0] if isinstance(stored, str) else joined
            self.unreadable.pop(name, None)

    def __reduce__(self) -> tuple:
        return type(self), (self._source, self._mapping)

    def _parts(self, column: str) -> Sequence[str]:
        stored = self._mapping.get(column, column)
        return [stored] if isinstance(stored, str) else stored

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        parts = [self._source.read(part, episode, start, stop) for part in self._parts(column)]
        if isinstance(self._mapping.get(column, column), str):
            return parts[0]
        return np.hstack([part.reshape(stop - start, -1) for part in parts])

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [file for part in self._parts(column) for file in self._source.files(part, episode)]

    def stamp(self, column: str) -> str:
        return repr((self.columns[column].shape, [self._source.stamp(part) for part in self._parts(column)]))

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        return self._source.episode_metadata(episode)

    def _known_as(self, episode: int) -> str:
        return self._source._known_as(episode)
