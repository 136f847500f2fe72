"""Samples: for each step of each episode, the frames before it and the actions after it."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.randomness import uniform
from pfp.core.spec import Goal, Observation, Spec
from pfp.core.vocabulary import INSTRUCTION
from pfp.data.kinds import kind_of
from pfp.data.sampling.mirror import is_mirrored
from pfp.data.table import Rows, Table

Batch = dict[str, NDArray]  # Flat, with prefixed names, because Composer splits only flat batches into microbatches.
Augmentation = Callable[[Batch], Batch]
_Array = TypeVar("_Array")

OBS_PREFIX = "obs/"
GOAL_PREFIX = "goal/"
FUTURE_PREFIX = "future/"
PIXELS_PREFIX = "pixels/"
ENCODED_PREFIX = "encoded/"  # Of a sensor whose frames a backbone has encoded already.
COLUMNS_PREFIX = "columns/"  # Of a column that only training reads.
PLACES_PREFIX = "places/"  # Before the name of frames that a batch holds only as their places in `frame_rows`.
MIRRORED = "mirrored"  # Beside those: whether each sample is one that is read from `mirrored_columns`.

CLOUDS_FOR_STATISTICS = 512

_SENSOR_ROWS_PER_BLOCK = 64
_VECTOR_ROWS_PER_BLOCK = 2**16


def frames_of(batch: Mapping[str, _Array], prefix: str = OBS_PREFIX) -> dict[str, _Array]:
    """Pick a batch's observations, or its entries with another prefix, and key them by column name."""
    return {name.removeprefix(prefix): frames for name, frames in batch.items() if name.startswith(prefix)}


def sampled(xp: ModuleType, observation: Observation, frames: Any, rng_keys: Any, name: str) -> Any:
    """Turn cached (b, t, ...) frames into the batch's entry `name`, given (b,) keys. `xp` is NumPy or torch."""
    return kind_of(observation).sample(xp, observation, frames, rng_keys, name.removeprefix(OBS_PREFIX))


class Windows:
    """One window for every step of the chosen episodes of a table, or for every `window_stride` steps.

    A policy's window may reach past its episode's edge, where it repeats the first or last row. A world model would
    learn false dynamics from that, so it has windows only where no step is missing or NaN. In data with corrections,
    a handover ends the targets as an episode's edge does.

    Args:
        episodes: The numbers of the chosen episodes in the table. An episode's place in this list is its slot.
        augmentations: Applied in turn to each gathered batch.

    Attributes:
        mirrored_columns: For a column of cached features, those of the mirrored frames. An augmentation cannot make
            them, so the samples that it mirrors are read from here.
    """

    def __init__(
        self, table: Table, episodes: Sequence[int], spec: Spec, augmentations: Sequence[Augmentation] = ()
    ) -> None:
        self.table = table
        self.episodes = list(episodes)
        self.spec = spec
        self.augmentations = augmentations
        self.mirrored_columns: Mapping[str, Rows] = {}
        self._episode_of_slot = np.array(self.episodes, np.int64)
        self._lengths = table.lengths[self.episodes]
        self._first_rows = table.first_rows[self.episodes]

        is_world_model = bool(spec.action_group)
        self._first_steps: NDArray = np.full(len(self.episodes), -spec.obs_offsets[0] if is_world_model else 0)
        if table.skipped_steps is not None and not is_world_model:
            self._first_steps = table.skipped_steps[self.episodes]
        steps_after = spec.future_offsets[-1] if is_world_model else 0
        if is_world_model and not spec.pads_actions:  # Actions that were stored late may lie past the last frame.
            steps_after = max(steps_after, spec.action_offsets[-1])
        possible_steps = np.maximum(self._lengths - self._first_steps - steps_after, 0)
        self._window_counts = np.ceil(possible_steps / table.window_stride).astype(np.int64)
        self._first_windows = np.cumsum(self._window_counts) - self._window_counts
        self._kept_windows = self._windows_without_nan() if is_world_model else None
        if table.segments is not None:
            self._kept_windows = np.flatnonzero(table.segments.is_imitated[self._acting_rows_of_all()])

    def _acting_rows(self, slots: NDArray, steps: NDArray) -> NDArray:
        """Return the (b,) rows of the windows' first actions."""
        return self._first_rows[slots] + np.minimum(steps + self.spec.action_offsets[0], self._lengths[slots] - 1)

    def _acting_rows_of_all(self) -> NDArray:
        return self._acting_rows(*self.locate(np.arange(len(self))))

    def corrections(self) -> NDArray[np.intp]:
        """Return the indices of the windows in which an operator corrects a policy."""
        segments = self.table.segments
        return np.flatnonzero([] if segments is None else segments.is_correction[self._acting_rows_of_all()])

    def repeat_corrections(self, times: float) -> None:
        """Hold each of those windows so many times, on average. Weights on the loss would make for noisier batches."""
        corrections = self.corrections()
        if n_added := round((times - 1) * len(corrections)):
            assert self._kept_windows is not None
            added = corrections[np.arange(n_added) * len(corrections) // n_added]
            self._kept_windows = np.sort(np.concatenate([self._kept_windows, self._kept_windows[added]]))

    def _windows_without_nan(self) -> NDArray | None:
        """List the windows in which no action or vector is NaN. Return None if that is all of them."""
        frame_offsets = (*self.spec.obs_offsets, *self.spec.future_offsets)
        offsets_by_key = {vector.key: frame_offsets for vector in self.spec.vectors}
        offsets_by_key[self.spec.action_key] = self.spec.action_offsets

        flags_by_episode = []
        for episode, first_step, n_windows in zip(self.episodes, self._first_steps, self._window_counts, strict=True):
            steps = first_step + np.arange(n_windows) * self.table.window_stride
            has_nan = np.zeros(n_windows, dtype=bool)
            for key, offsets in offsets_by_key.items():
                vectors = rearrange(self.table.episode(key, episode), "step ... -> step (...)")
                is_padding = np.isnan(vectors).any(axis=1)
                has_nan |= is_padding.take(steps[:, None] + offsets, mode="clip").any(axis=1)
            flags_by_episode.append(has_nan)
        is_dropped = np.concatenate(flags_by_episode)
        return np.flatnonzero(~is_dropped) if is_dropped.any() else None

    def __len__(self) -> int:
        return int(self._window_counts.sum()) if self._kept_windows is None else len(self._kept_windows)

    def locate(self, indices: NDArray) -> tuple[NDArray, NDArray]:
        """Return the (b,) slots of the windows' episodes in `episodes`, and the windows' (b,) present steps."""
        if self._kept_windows is not None:
            indices = self._kept_windows[indices]
        slots = np.searchsorted(self._first_windows, indices, side="right") - 1
        return slots, self._first_steps[slots] + (indices - self._first_windows[slots]) * self.table.window_stride

    @cached_property
    def frame_rows(self) -> NDArray[np.int64]:
        """The table's rows whose frames a window may hold, in order. A task's goal may lie in another episode."""
        spans = zip(self._first_rows, self._lengths, strict=True)
        rows: list[NDArray] = [np.arange(first, first + length, self.table.window_stride) for first, length in spans]
        if self.table.goal_rows is not None:
            rows.append(self.table.goal_rows[self.episodes])
        return np.unique(np.concatenate([np.empty(0, np.int64), *rows]))

    def gather(
        self,
        indices: NDArray,
        rng_keys: NDArray[np.int64],
        only: Collection[str] | None = None,
        resident: Collection[str] = (),
    ) -> Batch:
        """Read a batch of windows.

        Args:
            indices: (b,) which windows.
            rng_keys: (b,) the seed of each sample, from which all its random choices are drawn.
            only: The observed columns to read. By default, all.
            resident: The observed columns that the caller holds itself. It gets their frames' (b, t) places.

        Returns:
            key                (b,) the `rng_keys`
            action             (b, horizon, action)
            recorded           (b, horizon), false for the padding past an episode's end or a handover
            dataset            (b,) the position of the dataset in `data_path`
            episode, step      (b,) the dataset's own number of the episode, and the newest frame's step in it
            obs/<column>       (b, t, ...)
            columns/<column>   (b, horizon, ...) of each of the table's `extras`, from the rows of the actions
            weight             (b,), if the table has sample weights
            goal/<column>      (b, goal frames, ...), if the spec has a goal
            obs/instruction    (b, 1, d), if the spec has a language

            And if the spec has earlier actions:

            earlier_action     (b, t - 1, action), the first of the chunk of each frame before the newest
            earlier_recorded   (b, t - 1), false where that frame is padding

            And if the spec has future frames:

            labelled           (b,), false for a video, whose actions are not real
            future_recorded    (b, future), as `recorded`
            future/<column>    (b, future, ...)
            pixels/<column>    (b, t + future, ...), the images beside a column of cached features
        """
        spec = self.spec
        slots, steps = self.locate(indices)
        observations = [observation for observation in spec.observations if only is None or observation.key in only]

        earlier_frames = spec.obs_offsets[:-1] if spec.earlier_actions else ()
        action_offsets = [*(frame + spec.action_offsets[0] for frame in earlier_frames), *spec.action_offsets]
        actions = self.table.columns[spec.action_key][self._rows_at(slots, steps, action_offsets)]
        batch = {
            "key": rng_keys,
            # A column of scalars has no action axis yet.
            "action": rearrange(actions, "b horizon ... -> b horizon (...)"),
            "recorded": self._is_recorded(slots, steps, spec.action_offsets),
        }
        rows_by_prefix = {OBS_PREFIX: self._rows_at(slots, steps, spec.obs_offsets)}
        if spec.future_offsets:
            rows_by_prefix[FUTURE_PREFIX] = self._rows_at(slots, steps, spec.future_offsets)
            batch["labelled"] = np.full(len(slots), self.table.labelled)
            batch["future_recorded"] = self._is_recorded(slots, steps, spec.future_offsets)
            for key in (observation.key for observation in observations if observation.key in self.table.pixels):
                window_rows = np.hstack(list(rows_by_prefix.values()))
                batch[PIXELS_PREFIX + key] = _read_rows(self.table.pixels[key], window_rows)
        if spec.goal and observations:
            rows_by_prefix[GOAL_PREFIX] = self._goal_rows(spec.goal, slots, steps, rng_keys)

        places = {MIRRORED: is_mirrored(rng_keys)} if any(key in resident for key in self.mirrored_columns) else {}
        for (prefix, rows), observation in product(rows_by_prefix.items(), observations):
            name = prefix + observation.key
            if prefix == GOAL_PREFIX and spec.goal and observation.key not in spec.goal.keys:
                continue
            if observation.key in resident:
                places[PLACES_PREFIX + name] = np.searchsorted(self.frame_rows, rows)
            else:
                batch[name] = self._frames(observation, rows, rng_keys, name)

        for augment in self.augmentations:
            batch = augment(batch)
        batch.update(places, **self._about_the_samples(slots, steps))
        if self.table.instructions is not None and observations:
            batch[OBS_PREFIX + INSTRUCTION] = _read_rows(self.table.instructions, rows_by_prefix[OBS_PREFIX][:, -1:])
        if spec.earlier_actions:  # They are split off only now, so that every augmentation has moved them.
            batch["earlier_action"], batch["action"] = np.split(batch["action"], [len(earlier_frames)], axis=1)
            has_frame = steps[:, None] + np.array(earlier_frames) >= 0
            has_action = self._is_recorded(slots, steps, action_offsets[: len(earlier_frames)])
            if self.table.segments is not None:
                first_steps = self.table.segments.first_steps[self._acting_rows(slots, steps), None]
                has_action &= steps[:, None] + np.array(action_offsets[: len(earlier_frames)]) >= first_steps
            batch["earlier_recorded"] = has_frame & has_action
        return batch

    def _about_the_samples(self, slots: NDArray, steps: NDArray) -> Batch:
        """Gather what no augmentation changes."""
        batch = {"episode": self.table.episode_numbers[self._episode_of_slot[slots]], "step": steps.astype(np.int64)}
        batch["dataset"] = np.full(len(slots), self.table.position_in_mix)
        for name, values in self.table.extras.items():
            batch[COLUMNS_PREFIX + name] = values[self._rows_at(slots, steps, self.spec.action_offsets)]
        if self.table.sample_weights is not None:
            batch["weight"] = self.table.sample_weights[self._first_rows[slots] + steps]
        return batch

    def sample_weights(self) -> NDArray[np.float32]:
        """Return each window's weight, for a table that has them."""
        assert self.table.sample_weights is not None
        slots, steps = self.locate(np.arange(len(self)))
        return self.table.sample_weights[self._first_rows[slots] + steps]

    def _goal_rows(self, goal: Goal, slots: NDArray, steps: NDArray, rng_keys: NDArray) -> NDArray:
        if goal.source != "task":
            return self._draw_future_goal_rows(goal, slots, steps, rng_keys)
        assert self.table.goal_rows is not None
        return self.table.goal_rows[self._episode_of_slot[slots], None]

    def _draw_future_goal_rows(self, goal: Goal, slots: NDArray, steps: NDArray, rng_keys: NDArray) -> NDArray:
        """Draw (b, goal frames) rows that start at least `min_gap` steps ahead, or else are the episode's end."""
        frame_offsets = np.arange(goal.frames) * self.spec.stride
        latest_starts = self._lengths[slots] - 1 - frame_offsets[-1]
        earliest_starts = np.minimum(steps + goal.min_gap, latest_starts)
        n_choices = latest_starts - earliest_starts + 1
        starts = earliest_starts + (uniform(rng_keys, "goal", 1)[:, 0] * n_choices).astype(np.int64)
        goal_steps = np.maximum(starts[:, None] + frame_offsets, 0)  # An episode may be shorter than the goal.
        return self._first_rows[slots, None] + goal_steps

    def _last_steps(self, slots: NDArray, steps: NDArray) -> NDArray:
        """Return the (b, 1) last steps that the windows may read."""
        if self.table.segments is None:
            return self._lengths[slots, None] - 1
        return self.table.segments.last_steps[self._acting_rows(slots, steps), None]

    def _rows_at(self, slots: NDArray, steps: NDArray, offsets: Sequence[int]) -> NDArray:
        """Return the table's (b, offsets) rows at these offsets from the steps, clamped to what they may read."""
        wanted_steps = steps[:, None] + np.array(offsets)
        return self._first_rows[slots, None] + np.clip(wanted_steps, 0, self._last_steps(slots, steps))

    def _is_recorded(self, slots: NDArray, steps: NDArray, offsets: Sequence[int]) -> NDArray[np.bool_]:
        """Return (b, offsets) flags, which are false past an episode's end or a handover."""
        return steps[:, None] + np.array(offsets) <= self._last_steps(slots, steps)

    def _frames(self, observation: Observation, rows: NDArray, rng_keys: NDArray, name: str) -> NDArray:
        """Read the (b, t, ...) frames in (b, t) rows. Each cloud's points are drawn anew, for the entry `name`."""
        column = self.table.columns[observation.key]
        if observation.key in self.mirrored_columns:
            return _read_either(column, self.mirrored_columns[observation.key], is_mirrored(rng_keys), rows)
        return sampled(np, observation, _read_rows(column, rows), rng_keys, name)

    def iter_rows(self, key: str, limit: int | None = None) -> Iterator[NDArray]:
        """Yield a column's (n, ...) rows in blocks, neither sampled nor augmented.

        There is one row for each window or, with a `limit`, for up to that many evenly spaced windows.
        """
        stride = math.ceil(len(self) / (limit or len(self)))
        slots, steps = self.locate(np.arange(0, len(self), stride))
        rows = self._first_rows[slots] + steps
        block_size = _SENSOR_ROWS_PER_BLOCK if limit else _VECTOR_ROWS_PER_BLOCK  # Only sensors need a limit.
        for start in range(0, len(rows), block_size):
            yield self.table.columns[key][rows[start : start + block_size]]


def _read_rows(column: Rows, rows: NDArray) -> NDArray:
    """Read (b, t) rows of a column as (b, t, ...)."""
    return rearrange(column[rows.ravel()], "(b t) ... -> b t ...", t=rows.shape[1])


def _read_either(plain: Rows, mirrored: Rows, are_mirrored: NDArray[np.bool_], rows: NDArray) -> NDArray:
    """Read each sample's (t,) rows from one of two columns."""
    pieces = [(chosen, column) for chosen, column in ((~are_mirrored, plain), (are_mirrored, mirrored)) if chosen.any()]
    frames = np.concatenate([_read_rows(column, rows[chosen]) for chosen, column in pieces])
    sample_of_each_frame = np.concatenate([np.flatnonzero(chosen) for chosen, _ in pieces])
    return frames[np.argsort(sample_of_each_frame)]


class Mixture:
    """The windows of one or more datasets, numbered end to end.

    Attributes:
        parts: Each dataset's windows.
        weights: Each dataset's share of the samples. None leaves that to its size.
        sizes: Each dataset's number of windows.
    """

    def __init__(self, parts: Sequence[Windows], weights: Sequence[float] | None = None) -> None:
        self.parts = list(parts)
        self.weights = weights
        self.sizes = [len(part) for part in parts]

    def __len__(self) -> int:
        return sum(self.sizes)

    @property
    def n_episodes(self) -> int:
        return sum(len(part.episodes) for part in self.parts)

    def labelled(self) -> "Mixture":
        """Keep the datasets that have actions, which may be none."""
        return Mixture([part for part in self.parts if part.table.labelled])

    def evenly_spaced(self, most: int | None) -> NDArray[np.int64]:
        """Return the indices of all windows, or of up to `most` evenly spaced ones."""
        count = min(len(self), most or len(self))
        return np.arange(count) * len(self) // max(count, 1)

    def with_spec(self, spec: Spec) -> "Mixture":
        """Cut other windows from the same episodes, without augmentation."""
        return Mixture([Windows(part.table, part.episodes, spec) for part in self.parts])

    def iter_rows(self, key: str, limit: int | None = None) -> Iterator[NDArray]:
        """Yield a column's rows as `Windows.iter_rows` does. The `limit` applies to each dataset."""
        for part in self.parts:
            yield from part.iter_rows(key, limit)

    def gather(
        self,
        indices: NDArray,
        rng_keys: NDArray[np.int64],
        only: Collection[str] | None = None,
        resident: Collection[str] = (),
    ) -> Batch:
        """Read a batch as `Windows.gather` does, each sample from its dataset. Places count through all datasets."""
        if len(self.parts) == 1:
            return self.parts[0].gather(indices, rng_keys, only, resident)
        batch: Batch = {}
        first_windows = np.cumsum(self.sizes) - self.sizes
        for number, (part, first_window) in enumerate(zip(self.parts, first_windows, strict=True)):
            is_in_part = (indices >= first_window) & (indices < first_window + self.sizes[number])
            if not is_in_part.any():
                continue
            part_batch = part.gather(indices[is_in_part] - first_window, rng_keys[is_in_part], only, resident)
            for name, samples in part_batch.items():
                if name.startswith(PLACES_PREFIX):
                    samples = samples + sum(len(earlier.frame_rows) for earlier in self.parts[:number])
                if name not in batch:
                    batch[name] = np.empty((len(indices), *samples.shape[1:]), samples.dtype)
                batch[name][is_in_part] = samples
        return batch
