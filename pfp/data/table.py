"""The columns that a model uses, checked and ready to be gathered by row."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.spec import Observation, Spec
from pfp.data.cache import cached_column, digest_of
from pfp.data.columns import Reader, model_shape, reader_for
from pfp.data.episodes import Episodes
from pfp.geometry.rotations import why_no_rotation

SHORT_DIGEST = 12  # characters


class Rows(Protocol):
    def __getitem__(self, rows: NDArray, /) -> NDArray: ...


@dataclass
class Table:
    """All episodes' rows end to end, by column. `digests` identify, by column, each episode's values.

    `goal_rows` holds the row of each episode's goal, where its task has one. `pixels` are images whose place in
    `columns` cached features have taken. A table that is not `labelled` has only images.
    """

    columns: Mapping[str, Rows]
    lengths: NDArray[np.int64]
    digests: Mapping[str, list[str]]
    goal_rows: NDArray[np.int64] | None = None
    labelled: bool = True
    pixels: Mapping[str, Rows] = field(default_factory=dict)

    @cached_property
    def first_rows(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths) - self.lengths

    def episode(self, key: str, episode: int) -> NDArray:
        return self.columns[key][self.first_rows[episode] + np.arange(self.lengths[episode])]

    def short_digest(self, key: str, episode: int) -> str:
        """The same for every episode, of any dataset, with these values in the column."""
        return self.digests[key][episode][:SHORT_DIGEST]

    def digest(self, episode: int) -> str:
        return hashlib.sha256("".join(digests[episode] for digests in self.digests.values()).encode()).hexdigest()


class _UncachedColumn:
    """Reads and decodes each row from the dataset when it is asked for."""

    def __init__(self, read: Reader, lengths: NDArray) -> None:
        self._read, self._ends, self._lengths = read, np.cumsum(lengths), lengths

    def __getitem__(self, rows: NDArray) -> NDArray:
        episodes = np.searchsorted(self._ends, rows, side="right")
        steps = rows - (self._ends - self._lengths)[episodes]
        return np.concatenate(
            [self._read(episode, step, step + 1) for episode, step in zip(episodes, steps, strict=True)]
        )


def load_table(episodes: Episodes, spec: Spec, use_cache: bool = True) -> Table:
    """Every used value is read and checked once. Without the cache, vectors are held in memory."""
    for key in (spec.action_key, *spec.raw_keys):
        episodes.require(key)
    shapes = {name: model_shape(column) for name, column in episodes.columns.items()}
    spec.check_observations(shapes, str(episodes.path))
    action = Observation(spec.action_key, "vector", shapes[spec.action_key])
    if np.prod(action.shape) != spec.action_size:
        raise PfpError(f"{episodes.path}: {action.key!r} has shape {action.shape}, expected ({spec.action_size},).")
    used = {item.key: item for item in (action, *spec.observations)}
    loaded = {key: _load_column(episodes, item, use_cache, bool(spec.action_group)) for key, item in used.items()}
    table = Table(
        {key: rows for key, (rows, _) in loaded.items()},
        episodes.lengths,
        {key: digests for key, (_, digests) in loaded.items()},
        labelled=not episodes.metadata.get("unlabelled"),
    )
    for key, layout in ((spec.action_key, spec.action_layout), (str(spec.state_key), spec.state_layout)):
        if layout and table.labelled and not spec.action_group:
            _require_rotations(episodes, table, key, layout)
    return table


def _require_rotations(episodes: Episodes, table: Table, key: str, layout: Layout) -> None:
    parts = [part for part in layout if part.role == "rotation"]
    for episode in range(len(episodes) if parts else 0):
        values = table.episode(key, episode)
        for part in parts:
            if problem := why_no_rotation(values[:, part.span], part):
                place = f"columns {part.start} to {part.columns[-1]}"
                raise episodes.fault(key, episode, f"does not hold the declared {part.name} in {place}: {problem}")


def _load_column(episodes: Episodes, observation: Observation, use_cache: bool, padded: bool) -> tuple[Rows, list[str]]:
    padded = padded and observation.kind == "vector"
    # Making it reads a little, which a cache hit must not.
    reader = cache(partial(reader_for, episodes, observation, padded))

    def blocks(episode: int) -> Iterator[NDArray]:
        return (reader()(episode, start, stop) for start, stop in episodes.blocks(observation.key, episode))

    if use_cache:
        # Unless the sampler fixes it, the number of points is drawn later, so runs that differ in it share an entry.
        cached_form = observation if observation.sampler == "farthest" else replace(observation, shape=())
        fingerprint = repr((cached_form, [episodes.stamp(key) for key in observation.raw_keys], *["padded"] * padded))
        label = f"{observation.key} of {episodes.path.absolute()}"
        cached = cached_column(blocks, fingerprint, episodes.lengths.tolist(), label)
        return cached, cached.digests
    if observation.kind == "vector":
        values = [np.concatenate(list(blocks(episode))) for episode in range(len(episodes))]
        return np.concatenate(values), [digest_of([episode]) for episode in values]
    return _UncachedColumn(reader(), episodes.lengths), [digest_of(blocks(episode)) for episode in range(len(episodes))]
