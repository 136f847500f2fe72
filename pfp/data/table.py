"""The columns that a model uses, checked and ready to be gathered by row."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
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

SHORT_DIGEST_LENGTH = 12  # The characters of an episode's digest that a bundle keeps.


class Rows(Protocol):
    """A column of a table. Indexed with (n,) row numbers, it returns those rows as (n, ...)."""

    def __getitem__(self, rows: NDArray, /) -> NDArray: ...


@dataclass
class Table:
    """The steps of all episodes of one dataset, end to end. Each step is a row.

    Attributes:
        columns: The observed columns and the targets, by key.
        lengths: (episodes,) the number of steps in each.
        digests: For each column, the hash of its values in each episode.
        goal_rows: (episodes,) the row of each episode's goal, if goals come from tasks.
        labelled: False for videos, of which only the images are real.
        pixels: The images whose place in `columns` has been taken by cached features.
    """

    columns: Mapping[str, Rows]
    lengths: NDArray[np.int64]
    digests: Mapping[str, list[str]]
    goal_rows: NDArray[np.int64] | None = None
    labelled: bool = True
    pixels: Mapping[str, Rows] = field(default_factory=dict)

    @cached_property
    def first_rows(self) -> NDArray[np.int64]:
        """(episodes,) the row at which each episode starts."""
        return np.cumsum(self.lengths) - self.lengths

    def episode(self, key: str, episode: int) -> NDArray:
        """Return one column of one episode, as (steps, ...)."""
        return self.columns[key][self.first_rows[episode] + np.arange(self.lengths[episode])]

    def short_digest(self, key: str, episode: int) -> str:
        """Identify an episode by its values in one column. A copy in any dataset has the same digest."""
        return self.digests[key][episode][:SHORT_DIGEST_LENGTH]

    def digest(self, episode: int) -> str:
        """Identify an episode by its values in all columns."""
        column_digests = [digests[episode] for digests in self.digests.values()]
        return hashlib.sha256("".join(column_digests).encode()).hexdigest()


class _UncachedColumn:
    """A column that reads and decodes each row from the dataset when it is asked for."""

    def __init__(self, read: Reader, lengths: NDArray) -> None:
        self._read = read
        self._end_rows = np.cumsum(lengths)
        self._first_rows = self._end_rows - lengths

    def __getitem__(self, rows: NDArray) -> NDArray:
        episodes = np.searchsorted(self._end_rows, rows, side="right")
        steps = rows - self._first_rows[episodes]
        frames = [self._read(episode, step, step + 1) for episode, step in zip(episodes, steps, strict=True)]
        return np.concatenate(frames)


def load_table(episodes: Episodes, spec: Spec, use_cache: bool = True) -> Table:
    """Read and check, once, every value that a model with this spec uses.

    Without the cache, vectors are held in memory, and images and clouds are decoded again for each batch.
    """
    _require_columns(episodes, spec)
    targets = Observation(spec.action_key, "vector", model_shape(episodes.columns[spec.action_key]))
    if np.prod(targets.shape) != spec.action_size:
        raise PfpError(f"{episodes.path}: {targets.key!r} has shape {targets.shape}, expected ({spec.action_size},).")

    is_world_model = bool(spec.action_group)
    # The targets may be an observed column, which is then loaded once.
    used = {observation.key: observation for observation in (targets, *spec.observations)}
    columns = {}
    digests = {}
    for key, observation in used.items():
        padded = is_world_model and observation.kind == "vector"
        columns[key], digests[key] = _load_column(episodes, observation, use_cache, padded)
    table = Table(columns, episodes.lengths, digests, labelled=not episodes.metadata.get("unlabelled"))

    if table.labelled and not is_world_model:
        _require_rotations(episodes, table, spec.action_key, spec.action_layout)
        _require_rotations(episodes, table, str(spec.state_key), spec.state_layout)
    return table


def _require_columns(episodes: Episodes, spec: Spec) -> None:
    for key in (spec.action_key, *spec.raw_keys):
        episodes.require(key)
    shapes = {name: model_shape(column) for name, column in episodes.columns.items()}
    spec.check_observations(shapes, str(episodes.path))


def _require_rotations(episodes: Episodes, table: Table, key: str, layout: Layout | None) -> None:
    """Refuse a column that holds something else where its layout declares a rotation."""
    rotations = [part for part in layout or () if part.role == "rotation"]
    if not rotations:
        return
    for episode in range(len(episodes)):
        vectors = table.episode(key, episode)
        for part in rotations:
            problem = why_no_rotation(vectors[:, part.span], part)
            if problem:
                place = f"columns {part.start} to {part.columns[-1]}"
                raise episodes.fault(key, episode, f"does not hold the declared {part.name} in {place}: {problem}")


def _load_column(episodes: Episodes, observation: Observation, use_cache: bool, padded: bool) -> tuple[Rows, list[str]]:
    """Return a column's rows, and the digest of each episode's. If it may be `padded`, rows of NaN are let through."""

    @cache
    def reader() -> Reader:
        # Made on first use, because making it reads a few frames, which a cache hit must not.
        return reader_for(episodes, observation, padded)

    def read_episode(episode: int) -> Iterator[NDArray]:
        for start, stop in episodes.blocks(observation.key, episode):
            yield reader()(episode, start, stop)

    if use_cache:
        fingerprint = _cache_fingerprint(episodes, observation, padded)
        label = f"{observation.key} of {episodes.path.absolute()}"
        cached = cached_column(read_episode, fingerprint, episodes.lengths.tolist(), label)
        return cached, cached.digests
    if observation.kind == "vector":
        episode_rows = [np.concatenate(list(read_episode(episode))) for episode in range(len(episodes))]
        return np.concatenate(episode_rows), [digest_of([rows]) for rows in episode_rows]
    uncached = _UncachedColumn(reader(), episodes.lengths)
    return uncached, [digest_of(read_episode(episode)) for episode in range(len(episodes))]


def _cache_fingerprint(episodes: Episodes, observation: Observation, padded: bool) -> str:
    """Describe everything on which a column's cached rows depend."""
    if observation.sampler != "farthest":
        # The other samplers draw their points for each batch, so runs that differ in the number share an entry.
        observation = replace(observation, shape=())
    stamps = [episodes.stamp(key) for key in observation.raw_keys]
    return repr((observation, stamps, "padded") if padded else (observation, stamps))
