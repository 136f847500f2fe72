"""Samples: for each step of each episode, the frames before it and the actions after it."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pfp.data.table import Table
from pfp.geometry.clouds import sample_points
from pfp.randomness import random_bits
from pfp.spec import Spec

Batch = dict[str, NDArray]
Augmentation = Callable[[Batch], Batch]
_Array = TypeVar("_Array")

OBS_PREFIX = "obs/"


def frames_of(batch: Mapping[str, _Array]) -> dict[str, _Array]:
    """A batch's observations, by column name. Batches are flat, because Composer splits only those."""
    return {name.removeprefix(OBS_PREFIX): value for name, value in batch.items() if name.startswith(OBS_PREFIX)}


class Windows:
    """One window for every step of the chosen episodes. Offsets past an episode's edge repeat its first or last row."""

    def __init__(
        self, table: Table, episodes: Sequence[int], spec: Spec, augmentations: Sequence[Augmentation] = ()
    ) -> None:
        self.table, self.episodes, self.spec, self._augmentations = table, list(episodes), spec, augmentations
        self._lengths = table.lengths[self.episodes]
        self._first_rows = (np.cumsum(table.lengths) - table.lengths)[self.episodes]
        self._first_windows = np.cumsum(self._lengths) - self._lengths

    def __len__(self) -> int:
        return int(self._lengths.sum())

    def locate(self, indices: NDArray) -> tuple[NDArray, NDArray]:
        """For (B,) windows: their episodes' places in `episodes`, and their steps."""
        episodes = np.searchsorted(self._first_windows, indices, side="right") - 1
        return episodes, indices - self._first_windows[episodes]

    def gather(self, indices: NDArray, keys: NDArray[np.int64], only: Collection[str] | None = None) -> Batch:
        """The windows at (B,) `indices`, with every random choice drawn from their (B,) `keys`.

        Returns `obs/<column>` (B, T, ...) for the observed columns, or `only` those; `action` (B, H, A); `key` (B,).
        """
        episodes, steps = self.locate(indices)

        def rows_at(offsets: Sequence[int]) -> NDArray:
            inside = np.clip(steps[:, None] + np.array(offsets), 0, self._lengths[episodes, None] - 1)
            return self._first_rows[episodes, None] + inside

        actions = self.table.columns[self.spec.action_key][rows_at(self.spec.action_offsets)]
        batch = {"key": keys, "action": actions.reshape(len(indices), -1, self.spec.action_size)}
        rows = rows_at(self.spec.obs_offsets)
        for observation in self.spec.observations:
            if only is not None and observation.key not in only:
                continue
            values = self.table.columns[observation.key][rows.ravel()]
            if observation.kind == "cloud":
                frame_keys = random_bits(keys, observation.key, np.arange(rows.shape[1])).ravel()
                values = sample_points(values, observation.shape[0], frame_keys)
            batch[OBS_PREFIX + observation.key] = values.reshape(*rows.shape, *observation.shape)
        for augment in self._augmentations:
            batch = augment(batch)
        return batch

    def recorded(self, key: str, limit: int | None = None) -> Iterator[NDArray]:
        """A column's rows in blocks, neither sampled nor augmented: all, or up to `limit` evenly spaced ones."""
        episodes, steps = self.locate(np.arange(0, len(self), math.ceil(len(self) / (limit or len(self)))))
        rows, size = self._first_rows[episodes] + steps, 64 if limit else 2**16
        return (self.table.columns[key][rows[start : start + size]] for start in range(0, len(rows), size))


class Mixture:
    """The windows of one or more datasets, numbered end to end. `weights` are their shares of the samples."""

    def __init__(self, parts: Sequence[Windows], weights: Sequence[float] | None = None) -> None:
        self.parts, self.weights, self.sizes = list(parts), weights, [len(part) for part in parts]

    def __len__(self) -> int:
        return sum(self.sizes)

    @property
    def n_episodes(self) -> int:
        return sum(len(part.episodes) for part in self.parts)

    def recorded(self, key: str, limit: int | None = None) -> Iterator[NDArray]:
        """As `Windows.recorded`, with a `limit` for each dataset."""
        return (block for part in self.parts for block in part.recorded(key, limit))

    def gather(self, indices: NDArray, keys: NDArray[np.int64], only: Collection[str] | None = None) -> Batch:
        """As `Windows.gather`."""
        if len(self.parts) == 1:
            return self.parts[0].gather(indices, keys, only)
        batch: Batch = {}
        for part, end in zip(self.parts, np.cumsum(self.sizes), strict=True):
            if (own := (indices >= end - len(part)) & (indices < end)).any():
                for name, values in part.gather(indices[own] - (end - len(part)), keys[own], only).items():
                    batch.setdefault(name, np.empty((len(indices), *values.shape[1:]), values.dtype))[own] = values
        return batch
