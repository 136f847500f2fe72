"""Giving a dataset's columns other names, or joining several into one."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.episodes import NEXT_PREFIX, Column, Episodes

_SLICE = re.compile(r"(.+)\[(\d*):(\d*)\]")


class MappedEpisodes(Episodes):
    """`mapping` gives each new name a stored column, which is renamed, or a list of vectors, which are joined.

    `NAME[start:stop]` stands for some of a vector's columns.
    """

    def __init__(self, source: Episodes, mapping: Mapping[str, str | Sequence[str]]) -> None:
        super().__init__(source.path, source.options)
        self._source, self._mapping = source, dict(mapping)
        self.format_name, self.lengths, self.unreadable = source.format_name, source.lengths, dict(source.unreadable)
        renamed = {old: new for new, old in mapping.items() if isinstance(old, str) and source.has(old)}
        self.metadata = dict(source.metadata)
        if "state_keys" in self.metadata:
            self.metadata["state_keys"] = [renamed.get(key, key) for key in self.metadata["state_keys"]]
        following = {NEXT_PREFIX + new: NEXT_PREFIX + old for old, new in renamed.items()}
        mapping = self._mapping = {**mapping, **{new: old for new, old in following.items() if old in source.columns}}
        self.columns = {name: column for name, column in source.columns.items() if name not in renamed}
        used = {part for name in mapping if isinstance(mapping[name], Sequence) for part, _ in self._parts(name)}
        self.metadata["joined"] = sorted({*self.metadata.get("joined", ()), *used})
        for name, stored in mapping.items():
            if not stored or not isinstance(stored, Sequence):
                raise PfpError(f"dataset.columns.{name} must be a column's name or a list of names, but is {stored!r}.")
            parts = [(source.require(part), columns) for part, columns in self._parts(name)]
            sizes = [len(range(math.prod(part.shape))[columns]) for part, columns in parts]
            overshoots = any((columns.stop or 0) > math.prod(part.shape) for part, columns in parts)
            if (overshoots or 0 in sizes) and not self._is_renamed(name):
                shapes = [part.shape for part, _ in parts]
                raise PfpError(f"dataset.columns.{name}={stored} reaches outside columns of the shapes {shapes}.")
            joined = Column((sum(sizes),), np.result_type(*(part.dtype for part, _ in parts)))
            self.columns[name] = parts[0][0] if self._is_renamed(name) else joined
            self.unreadable.pop(name, None)

    def __reduce__(self) -> tuple:
        return type(self), (self._source, self._mapping)

    def _is_renamed(self, column: str) -> bool:
        stored = self._mapping.get(column, column)
        return isinstance(stored, str) and self._source.has(stored)

    def _parts(self, column: str) -> list[tuple[str, slice]]:
        stored, parts = self._mapping.get(column, column), []
        for word in [stored] if isinstance(stored, str) else map(str, stored):
            match = None if self._source.has(word) else _SLICE.fullmatch(word)
            bounds = [int(bound) if bound else None for bound in (match.groups()[1:] if match else ("", ""))]
            parts.append((match[1] if match else word, slice(*bounds)))
        return parts

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        parts = [(self._source.read(part, episode, start, stop), columns) for part, columns in self._parts(column)]
        if self._is_renamed(column):
            return parts[0][0]
        return np.hstack([values.reshape(stop - start, -1)[:, columns] for values, columns in parts])

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return [file for part, _ in self._parts(column) for file in self._source.files(part, episode)]

    def stamp(self, column: str) -> str:
        return repr(
            (self.columns[column].shape, [(self._source.stamp(part), own) for part, own in self._parts(column)])
        )

    def episode_metadata(self, episode: int) -> Mapping[str, Any]:
        return self._source.episode_metadata(episode)

    def _known_as(self, episode: int) -> str:
        return self._source._known_as(episode)
