"""The columns that a model uses, checked and ready to be gathered by row."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pfp.core.columns import entry_labels
from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.spec import Observation, Spec
from pfp.core.vocabulary import INSTRUCTION
from pfp.data.cache import cached_column, digest_of
from pfp.data.column_names import entry_names
from pfp.data.corrections import Segments
from pfp.data.decoding import decode_episodes
from pfp.data.episode_cache import cached_episodes, dataset_entry
from pfp.data.episodes import Episodes
from pfp.data.frame_cache import CameraEntry, announce_and_require_space
from pfp.data.frame_storage import as_stored
from pfp.data.instructions import load_instructions
from pfp.data.kinds import kind_of, require_observable
from pfp.data.kinds.base import Reader
from pfp.geometry.rotations import why_no_rotation

SHORT_DIGEST_LENGTH = 12  # The characters of an episode's digest that a bundle keeps.
REPLAYED_EPISODES = "replayed_episodes"  # In the metadata of noisy replays: the short digests of their originals.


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
        recorded: The images that `columns` holds shrunk or compressed, as they were recorded. They are slow to read.
        copies: The shrunk or compressed copies of the `exact` cameras, whose `columns` are the recorded images.
        numbers: The dataset's own number for each episode. None counts them from 0.
        replayed: The short digests of the episodes of which these are noisy replays. Those count as trained on.
        instructions: Each row's instruction as a vector, for a model that takes them.
        skipped_steps: (episodes,) the first steps of each, in which no window starts. None skips none.
        window_stride: Windows start only at multiples of this step, so only those steps' frames need features.
        position_in_mix: Which of the datasets in `data_path` it is of.
        extras: The further columns that a model declares, which only training reads.
        sample_weights: (rows,) the weight of the window at each row, if `dataset.sample_weight` is set.
        segments: Who acted in each row, if a policy learns from corrections here.
        names: By column, what the dataset calls each entry of a vector, where it does.
    """

    columns: Mapping[str, Rows]
    lengths: NDArray[np.int64]
    digests: Mapping[str, list[str]]
    goal_rows: NDArray[np.int64] | None = None
    labelled: bool = True
    pixels: Mapping[str, Rows] = field(default_factory=dict)
    recorded: Mapping[str, Rows] = field(default_factory=dict)
    copies: Mapping[str, Rows] = field(default_factory=dict)
    numbers: Sequence[int] | None = None
    replayed: Sequence[str] = ()
    instructions: Rows | None = None
    skipped_steps: NDArray[np.int64] | None = None
    window_stride: int = 1
    position_in_mix: int = 0
    extras: Mapping[str, NDArray] = field(default_factory=dict)
    sample_weights: NDArray[np.float32] | None = None
    segments: Segments | None = None
    names: Mapping[str, list[str]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        # A worker reads only the cache, and so need not open the dataset.
        return {**vars(self), "recorded": {}}

    def read_as_recorded(self, cameras: Sequence[Observation]) -> None:
        """Let the columns of the `exact` ones among `cameras` read the dataset, and move their copies to `copies`."""
        keys = [camera.key for camera in cameras if camera.exact and camera.key not in self.copies]
        self.copies = {**self.copies, **{key: self.columns[key] for key in keys}}
        self.columns = {**self.columns, **{key: self.recorded[key] for key in keys}}

    def quickest(self, key: str) -> Rows:
        """Return a column in the form that is quickest to read, for a use that can bear JPEG."""
        return self.copies.get(key, self.columns[key])

    @cached_property
    def first_rows(self) -> NDArray[np.int64]:
        """(episodes,) the row at which each episode starts."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def episode_numbers(self) -> NDArray[np.int64]:
        """(episodes,) the number by which a user knows each."""
        return np.array(range(len(self.lengths)) if self.numbers is None else self.numbers, np.int64)

    def episode(self, key: str, episode: int) -> NDArray:
        """Return one column of one episode, as (steps, ...)."""
        return self.columns[key][self.first_rows[episode] + np.arange(self.lengths[episode])]

    def number_of(self, episode: int) -> int:
        """Return the number by which a user knows the episode at this position."""
        return int(episode if self.numbers is None else self.numbers[episode])

    def short_digest(self, key: str, episode: int) -> str:
        """Identify an episode by its values in one column. A copy in any dataset has the same digest."""
        return self.digests[key][episode][:SHORT_DIGEST_LENGTH]

    def digest(self, episode: int) -> str:
        """Identify an episode by its values in all columns."""
        column_digests = [digests[episode] for digests in self.digests.values()]
        return hashlib.sha256("".join(column_digests).encode()).hexdigest()


class _UncachedColumn:
    """A column that reads and decodes its rows from the dataset when they are asked for."""

    def __init__(self, episodes: Episodes, observation: Observation) -> None:
        self._episodes = episodes
        self._observation = observation
        self._end_rows = np.cumsum(episodes.lengths)
        self._first_rows = self._end_rows - episodes.lengths

    @cached_property
    def _read(self) -> Reader:
        return kind_of(self._observation).reader(self._episodes, self._observation)

    def __getitem__(self, rows: NDArray) -> NDArray:
        episodes = np.searchsorted(self._end_rows, rows, side="right")
        steps = rows - self._first_rows[episodes]
        # Rows that follow each other are read together, which saves a video's decoder from seeking.
        starts_a_run = np.append(True, (np.diff(rows) != 1) | (np.diff(episodes) != 0))
        run_starts = np.flatnonzero(starts_a_run)
        blocks = []
        for start, length in zip(run_starts, np.diff(run_starts, append=len(rows)), strict=True):
            block = self._read(episodes[start], steps[start], steps[start] + length)
            blocks.append(as_stored(block, self._observation) if kind_of(self._observation).is_video else block)
        return np.concatenate(blocks)


def load_table(episodes: Episodes, spec: Spec, use_cache: bool = True) -> Table:
    """Read and check, once, every value that a model with this spec uses.

    Without the cache, vectors are held in memory, and images and clouds are decoded again for each batch.
    """
    _require_columns(episodes, spec)
    targets = Observation(spec.action_key, "vector", episodes.columns[spec.action_key].shape)
    if np.prod(targets.shape) != spec.action_size:
        raise PfpError(f"{episodes.path}: {targets.key!r} has shape {targets.shape}, expected ({spec.action_size},).")

    is_world_model = bool(spec.action_group)
    # The targets may be an observed column, which is then loaded once.
    used = {observation.key: observation for observation in (targets, *spec.observations)}
    cameras = [observation for observation in used.values() if kind_of(observation).is_video]
    columns: dict[str, Rows] = {}
    digests: dict[str, list[str]] = {key: [] for key in used}  # `Table.digest` depends on this order.
    for key, observation in used.items():
        if observation not in cameras:
            padded = is_world_model and not kind_of(observation).is_sensor
            columns[key], digests[key] = _load_column(episodes, observation, use_cache, padded)
    table = Table(columns, episodes.lengths, digests, labelled=not episodes.metadata.get("unlabelled"))
    table.names = {key: names for key in used if (names := entry_names(episodes, key))}
    if spec.language:
        table.instructions, digests[INSTRUCTION] = load_instructions(episodes, spec.language)
    if table.labelled and not is_world_model:
        _require_rotations(episodes, table, spec.action_key, spec.action_layout)
        _require_rotations(episodes, table, str(spec.state_key), spec.state_layout)

    # The cameras come last, so that a fault in another column is found before minutes of decoding.
    copied = [replace(camera, exact=False) for camera in cameras]
    for camera, (rows, camera_digests) in zip(cameras, _load_cameras(episodes, copied, use_cache), strict=True):
        columns[camera.key] = rows
        digests[camera.key] = camera_digests
    table.recorded = {
        camera.key: _UncachedColumn(episodes, camera.as_recorded) for camera in cameras if camera != camera.as_recorded
    }
    table.read_as_recorded(cameras)
    return table


def _require_columns(episodes: Episodes, spec: Spec) -> None:
    for key in (spec.action_key, *spec.raw_keys):
        episodes.require(key)
    require_observable(spec, episodes.columns, str(episodes.path))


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
                names = table.names.get(key)
                place = entry_labels(names, part.columns) if names else f"columns {part.start} to {part.columns[-1]}"
                raise episodes.fault(key, episode, f"does not hold the declared {part.name} in {place}: {problem}")


def _load_cameras(
    episodes: Episodes, cameras: Sequence[Observation], use_cache: bool
) -> Iterator[tuple[Rows, list[str]]]:
    """Yield each camera's rows, and the digest of each episode's recorded frames."""
    if not use_cache:
        everything = range(len(episodes))
        for camera in cameras:
            yield _UncachedColumn(episodes, camera), list(decode_episodes(episodes, camera, everything, "Checking"))
        return
    entries = [CameraEntry(episodes, camera) for camera in cameras]
    announce_and_require_space(entries, episodes.path)
    for entry in entries:
        column = entry.open()
        yield column, column.digests


def _load_column(episodes: Episodes, observation: Observation, use_cache: bool, padded: bool) -> tuple[Rows, list[str]]:
    """Return a column's rows, and each episode's digest. If `padded`, rows of NaN are let through."""

    @cache
    def reader() -> Reader:
        # Made on first use, because making it reads a few frames, which a cache hit must not.
        return kind_of(observation).reader(episodes, observation, padded)

    def read_episode(episode: int) -> Iterator[NDArray]:
        for start, stop in episodes.blocks(observation.key, episode):
            yield reader()(episode, start, stop)

    label = f"{observation.key} of {episodes.path.absolute()}"
    if use_cache and kind_of(observation).is_sensor:
        identity = kind_of(observation).cache_identity(observation)
        chosen = cached_episodes(read_episode, dataset_entry(episodes, observation.raw_keys, identity), label)
        return chosen, chosen.digests
    if use_cache:
        fingerprint = _cache_fingerprint(episodes, observation, padded)
        cached = cached_column(read_episode, fingerprint, episodes.lengths.tolist(), label)
        return cached, cached.digests
    if not kind_of(observation).is_sensor:
        episode_rows = [np.concatenate(list(read_episode(episode))) for episode in range(len(episodes))]
        return np.concatenate(episode_rows), [digest_of([rows]) for rows in episode_rows]
    uncached = _UncachedColumn(episodes, observation)
    return uncached, [digest_of(read_episode(episode)) for episode in range(len(episodes))]


def _cache_fingerprint(episodes: Episodes, observation: Observation, padded: bool) -> str:
    """Describe everything on which a column's cached rows depend."""
    identity = kind_of(observation).cache_identity(observation)
    stamps = [episodes.stamp(key) for key in observation.raw_keys]
    return repr((identity, stamps, "padded") if padded else (identity, stamps))
