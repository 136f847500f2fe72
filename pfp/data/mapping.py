"""Giving a dataset's columns other names, or joining several into one."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.errors import PfpError, suggest
from pfp.data.column_names import entry_names
from pfp.data.episodes import NEXT_PREFIX, Column, Episodes
from pfp.data.views import EpisodesView

log = logging.getLogger(__name__)

_SLICED_NAME = re.compile(r"(.+)\[(\d*):(\d*)\]")


@dataclass(frozen=True)
class _Piece:
    """The entries `span` of the stored column `name`, once each of its steps is flattened."""

    name: str
    span: slice


def needed_mapping(episodes: Episodes, mapping: Mapping[str, str | Sequence[str]]) -> dict[str, str | Sequence[str]]:
    """Leave out of `mapping` the renamings of a column that this dataset already has under its new name only."""
    renamings = renamings_in(mapping)
    done = [new for new, old in renamings.items() if episodes.has(new) and not episodes.has(old)]
    return {new: made_of for new, made_of in mapping.items() if new not in done}


def require_renamings_used(datasets: Sequence[Episodes], mapping: Mapping[str, str | Sequence[str]]) -> None:
    """Refuse a renaming that `needed_mapping` left out for each of these datasets, since it must be mistyped."""
    for new, old in renamings_in(mapping).items():
        if not any(old in episodes.metadata.get("joined", ()) for episodes in datasets):
            advice = suggest(old, datasets[0].columns)
            raise PfpError(f"dataset.columns.{new}={old}, but the data has no column {old!r}. {advice}")


def sliced_by_name(
    episodes: Episodes, mapping: Mapping[str, str | Sequence[str]], wanted: Mapping[str, Sequence[str]]
) -> dict[str, str | Sequence[str]]:
    """Rewrite the slices in `mapping` that would take other entries than `wanted` names, where this dataset has those.

    A slice counts in the order of the data that it was typed for, and this dataset may store its joints in another.
    """
    rewritten = dict(mapping)
    for new in mapping.keys() & wanted.keys():
        pieces = _pieces_of(mapping[new], episodes)
        places: dict[str, set[str]] = defaultdict(set)
        taken = []
        for piece in pieces:
            names = _stored_names(episodes, piece.name) or []
            taken += names[piece.span]
            for index, name in enumerate(names):
                places[name].add(f"{piece.name}[{index}:{index + 1}]")
        is_sliced = any(piece.span != slice(None) for piece in pieces)
        if is_sliced and sorted(taken) != sorted(wanted[new]) and all(len(places[name]) == 1 for name in wanted[new]):
            log.info("%s: the entries of %r are taken by name: %s.", episodes.path, new, ", ".join(wanted[new]))
            rewritten[new] = [min(places[name]) for name in wanted[new]]
    return rewritten


def mapped_names(episodes: Episodes, mapping: Iterable[str]) -> dict[str, Sequence[str]]:
    """Return the names of the entries of each column that `mapping` has made, where they have names."""
    return {new: names for new in mapping if (names := entry_names(episodes, new))}


def _stored_names(episodes: Episodes, column: str) -> list[str] | None:
    """Name a stored column's entries. One of a single entry stands for that by its own name."""
    is_single = column in episodes.columns and math.prod(episodes.columns[column].shape) == 1
    return entry_names(episodes, column) or ([column] if is_single else None)


def stored_columns_of(made_of: str | Sequence[str], source: Episodes) -> list[str]:
    """Name the stored columns that one value of a mapping reads."""
    return [piece.name for piece in _pieces_of(made_of, source)]


def _pieces_of(made_of: str | Sequence[str], source: Episodes) -> list[_Piece]:
    words = made_of if isinstance(made_of, Sequence) and not isinstance(made_of, str) else [made_of]
    return [_parse_piece(str(word), source) for word in words]


def _parse_piece(word: str, source: Episodes) -> _Piece:
    match = _SLICED_NAME.fullmatch(word)
    if match is None or source.has(word):  # A stored name may itself end in brackets.
        return _Piece(word, slice(None))
    name, start, stop = match.groups()
    return _Piece(name, slice(int(start) if start else None, int(stop) if stop else None))


def renamings_in(mapping: Mapping[str, str | Sequence[str]]) -> dict[str, str]:
    """Leave out of `mapping` its joins and slices."""
    return {new: old for new, old in mapping.items() if isinstance(old, str) and not _SLICED_NAME.fullmatch(old)}


class MappedEpisodes(EpisodesView):
    """A view of `source` in which some columns are renamed or joined.

    `mapping` says what each new column is made of:

        {"action": "cmd"}                   renames `cmd`
        {"state": ["joints", "gripper"]}    joins two vectors
        {"position": "pose[0:3]"}           takes some entries of a vector
    """

    def __init__(self, source: Episodes, mapping: Mapping[str, str | Sequence[str]]) -> None:
        super().__init__(source)
        new_names = {old: new for new, old in mapping.items() if isinstance(old, str) and source.has(old)}
        self._mapping = dict(mapping)
        for old, new in new_names.items():
            if NEXT_PREFIX + old in source.columns:
                self._mapping[NEXT_PREFIX + new] = NEXT_PREFIX + old

        self.columns = {name: column for name, column in source.columns.items() if name not in new_names}
        for name in self._mapping:
            self.columns[name] = self._describe_column(name)
            self.unreadable.pop(name, None)
        self.declared_cameras = {new_names.get(name, name) for name in self.declared_cameras - set(self._mapping)}
        self.metadata = self._mapped_metadata(new_names)

    def __reduce__(self) -> tuple:
        return type(self), (self._source, self._mapping)

    def _describe_column(self, name: str) -> Column:
        """Work out a new column's shape and dtype, and refuse a mapping that the stored columns cannot supply."""
        made_of = self._mapping[name]
        if not made_of or not isinstance(made_of, Sequence):
            raise PfpError(f"dataset.columns.{name} must be a column's name or a list of names, but is {made_of!r}.")
        pieces = self._pieces(name)
        stored_columns = [self._source.require(piece.name) for piece in pieces]
        if self._is_whole_column(name):
            return stored_columns[0]

        joined_size = 0
        for piece, stored in zip(pieces, stored_columns, strict=True):
            stored_size = math.prod(stored.shape)
            piece_size = len(range(stored_size)[piece.span])
            if piece_size == 0 or (piece.span.stop or 0) > stored_size:
                shapes = [column.shape for column in stored_columns]
                raise PfpError(f"dataset.columns.{name}={made_of} reaches outside columns of the shapes {shapes}.")
            joined_size += piece_size
        return Column((joined_size,), np.result_type(*(column.dtype for column in stored_columns)))

    def _mapped_metadata(self, new_names: Mapping[str, str]) -> dict[str, Any]:
        metadata = dict(self._source.metadata)
        if "state_keys" in metadata:
            metadata["state_keys"] = [new_names.get(key, key) for key in metadata["state_keys"]]
        if isinstance(metadata.get("kinds"), Mapping):
            unchanged = {name: kind for name, kind in metadata["kinds"].items() if name not in self._mapping}
            metadata["kinds"] = {new_names.get(name, name): kind for name, kind in unchanged.items()}
        if "coded_depths" in metadata:
            metadata["coded_depths"] = [new_names.get(name, name) for name in metadata["coded_depths"]]
        # The stored columns that are in use, so that none of them is suspected of being the actions.
        joined = set(metadata.get("joined", ()))
        for name in self._mapping:
            joined.update(piece.name for piece in self._pieces(name))
        metadata["joined"] = sorted(joined)
        if "names" in metadata:
            kept = {name: names for name, names in metadata["names"].items() if name not in self._mapping}
            mapped = {name: self._entry_names(name) for name in self._mapping}
            metadata["names"] = kept | {name: names for name, names in mapped.items() if names}
        return metadata

    def _entry_names(self, column: str) -> list[str] | None:
        """Name the entries of a new column."""
        if self._is_whole_column(column):
            return entry_names(self._source, self._pieces(column)[0].name)
        names = []
        for piece in self._pieces(column):
            stored_names = _stored_names(self._source, piece.name)
            if stored_names is None:
                return None
            names += stored_names[piece.span]
        return names

    def _is_whole_column(self, column: str) -> bool:
        """Tell whether it is one stored column, under that column's name or another."""
        made_of = self._mapping.get(column, column)
        return isinstance(made_of, str) and self._source.has(made_of)

    def _pieces(self, column: str) -> list[_Piece]:
        return _pieces_of(self._mapping.get(column, column), self._source)

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        pieces = self._pieces(column)
        if self._is_whole_column(column):
            return self._source.read(pieces[0].name, episode, start, stop)
        vectors = []
        for piece in pieces:
            stored = self._source.read(piece.name, episode, start, stop)
            vectors.append(rearrange(stored, "step ... -> step (...)")[:, piece.span])
        return np.hstack(vectors)

    def files(self, column: str, episode: int) -> Iterable[Path]:
        files: list[Path] = []
        for piece in self._pieces(column):
            files += self._source.files(piece.name, episode)
        return files

    def episode_stamps(self, column: str) -> list[str]:
        pieces = self._pieces(column)
        recipe = (self.require(column).shape, [piece.span for piece in pieces])
        return self._derived_stamps(recipe, *(piece.name for piece in pieces))
