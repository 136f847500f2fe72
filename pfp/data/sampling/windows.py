"""Samples: for each step of each episode, the frames before it and the actions after it."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pfp.core.randomness import random_bits, uniform
from pfp.core.spec import Goal, Observation, Spec
from pfp.data.table import Table
from pfp.geometry.clouds import sample_points

Batch = dict[str, NDArray]
Augmentation = Callable[[Batch], Batch]
_Array = TypeVar("_Array")

OBS_PREFIX, GOAL_PREFIX, FUTURE_PREFIX, PIXELS_PREFIX = "obs/", "goal/", "future/", "pixels/"


ENCODED_PREFIX = "encoded/"  # Of a sensor whose frames a backbone has encoded already.
CLOUDS_FOR_STATISTICS = 512


def frames_of(batch: Mapping[str, _Array], prefix: str = OBS_PREFIX) -> dict[str, _Array]:
    """A batch's observations or goals, by column name. Batches are flat, because Composer splits only those."""
    return {name.removeprefix(prefix): value for name, value in batch.items() if name.startswith(prefix)}


class Windows:
    """One window for every step of the chosen episodes. Offsets past an episode's edge repeat its first or last row.

    A world model would learn false dynamics from those, so it has windows only where no step is missing or NaN.
    """

    def __init__(
        self, table: Table, episodes: Sequence[int], spec: Spec, augmentations: Sequence[Augmentation] = ()
    ) -> None:
        self.table, self.episodes, self.spec, self._augmentations = table, list(episodes), spec, augmentations
        self._lengths = table.lengths[self.episodes]
        self._first_rows = table.first_rows[self.episodes]
        self._first_step, after = (-spec.obs_offsets[0], spec.future_offsets[-1]) if spec.action_group else (0, 0)
        self._counts = np.maximum(self._lengths - self._first_step - after, 0)
        self._first_windows = np.cumsum(self._counts) - self._counts
        self._kept = self._unpadded() if spec.action_group else None

    def _unpadded(self) -> NDArray | None:
        """The windows in which no action or vector is NaN; None if that is all of them."""
        spec, keep = self.spec, []
        read = {item.key: (*spec.obs_offsets, *spec.future_offsets) for item in spec.of_kind("vector")}
        for episode, count in zip(self.episodes, self._counts, strict=True):
            steps, is_whole = self._first_step + np.arange(count), np.ones(count, dtype=bool)
            for key, offsets in {**read, spec.action_key: spec.action_offsets}.items():
                values = self.table.episode(key, episode)
                is_padding = np.isnan(values).reshape(len(values), -1).any(axis=1)
                is_whole &= ~is_padding.take(steps[:, None] + offsets, mode="clip").any(axis=1)
            keep.append(is_whole)
        return None if np.concatenate(keep).all() else np.flatnonzero(np.concatenate(keep))

    def __len__(self) -> int:
        return int(self._counts.sum()) if self._kept is None else len(self._kept)

    def locate(self, indices: NDArray) -> tuple[NDArray, NDArray]:
        """For (B,) windows: their episodes' places in `episodes`, and their steps."""
        indices = indices if self._kept is None else self._kept[indices]
        episodes = np.searchsorted(self._first_windows, indices, side="right") - 1
        return episodes, indices - self._first_windows[episodes] + self._first_step

    def is_recorded(self, episodes: NDArray, steps: NDArray, offsets: Sequence[int]) -> NDArray[np.bool_]:
        """(B, offsets), for what `locate` gave: false past an episode's end."""
        return np.array(offsets) < (self._lengths[episodes] - steps)[:, None]

    def gather(self, indices: NDArray, keys: NDArray[np.int64], only: Collection[str] | None = None) -> Batch:
        """The windows at (B,) `indices`, with every random choice drawn from their (B,) `keys`.

        Returns `obs/<column>` (B, T, ...) for the observed columns, or `only` those; `goal/<column>` likewise;
        `action` (B, H, A); `recorded` (B, H), which is false for the padding past an episode's end; `key` (B,).
        Where the spec has future frames: `future/<column>` (B, F, ...), `future_recorded` (B, F), `labelled` (B,),
        and the table's `pixels/<column>` (B, T + F, ...).
        """
        episodes, steps = self.locate(indices)

        def rows_at(offsets: Sequence[int]) -> NDArray:
            inside = np.clip(steps[:, None] + np.array(offsets), 0, self._lengths[episodes, None] - 1)
            return self._first_rows[episodes, None] + inside

        actions = self.table.columns[self.spec.action_key][rows_at(self.spec.action_offsets)]
        batch = {"key": keys, "action": actions.reshape(len(indices), -1, self.spec.action_size)}
        batch["recorded"] = self.is_recorded(episodes, steps, self.spec.action_offsets)
        wanted = [item for item in self.spec.observations if only is None or item.key in only]
        rows = rows_at(self.spec.obs_offsets)
        batch.update({OBS_PREFIX + item.key: self._frames(item, rows, keys, item.key) for item in wanted})
        if self.spec.future_offsets:
            batch["labelled"], future = np.full(len(indices), self.table.labelled), rows_at(self.spec.future_offsets)
            batch["future_recorded"] = self.is_recorded(episodes, steps, self.spec.future_offsets)
            for item in wanted:
                batch[FUTURE_PREFIX + item.key] = self._frames(item, future, keys, FUTURE_PREFIX + item.key)
                if item.key in self.table.pixels:
                    pixels = self.table.pixels[item.key][np.hstack([rows, future]).ravel()]
                    batch[PIXELS_PREFIX + item.key] = pixels.reshape(len(indices), -1, *pixels.shape[1:])
        if wanted and (goal := self.spec.goal):
            rows = self._goal_rows(goal, episodes, steps, keys)
            for item in (item for item in wanted if item.key in goal.keys):
                batch[GOAL_PREFIX + item.key] = self._frames(item, rows, keys, GOAL_PREFIX + item.key)
        for augment in self._augmentations:
            batch = augment(batch)
        return batch

    def _frames(self, observation: Observation, rows: NDArray, keys: NDArray[np.int64], purpose: str) -> NDArray:
        values = self.table.columns[observation.key][rows.ravel()]
        if observation.kind == "cloud":
            frame_keys = random_bits(keys, purpose, np.arange(rows.shape[1])).ravel()
            values = sample_points(values, observation.shape[0], frame_keys)
        return values.reshape(*rows.shape, *values.shape[1:])

    def _goal_rows(self, goal: Goal, episodes: NDArray, steps: NDArray, keys: NDArray[np.int64]) -> NDArray:
        """(B, frames). A future goal starts anywhere that leaves room for it, or else is the episode's end."""
        if goal.source == "task":
            assert self.table.goal_rows is not None
            return self.table.goal_rows[np.array(self.episodes)[episodes], None]
        span = np.arange(goal.frames) * self.spec.stride
        latest = self._lengths[episodes] - 1 - span[-1]
        earliest = np.minimum(steps + goal.min_gap, latest)
        starts = earliest + (uniform(keys, "goal", 1)[:, 0] * (latest - earliest + 1)).astype(np.int64)
        return self._first_rows[episodes, None] + np.maximum(starts[:, None] + span, 0)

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

    def labelled(self) -> "Mixture":
        """Its datasets with actions, which may be none."""
        return Mixture([part for part in self.parts if part.table.labelled])

    def evenly_spaced(self, most: int | None) -> NDArray[np.int64]:
        """The indices of all windows, or of up to `most`."""
        count = min(len(self), most or len(self))
        return np.arange(count) * len(self) // max(count, 1)

    def with_spec(self, spec: Spec) -> "Mixture":
        """Other windows on the same episodes, without augmentation."""
        return Mixture([Windows(part.table, part.episodes, spec) for part in self.parts])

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
