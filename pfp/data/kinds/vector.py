"""Vectors, and arrays such as taxels and histories. Each number keeps its value and its place."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
from einops import rearrange
from numpy.typing import ArrayLike, NDArray

from pfp.core.errors import PfpError
from pfp.core.spec import Observation
from pfp.data.column_names import suggests_ordered_numbers
from pfp.data.episodes import Column, Episodes
from pfp.data.kinds.base import CAMERA_SIDE, Kind, Reader
from pfp.data.settings import DatasetSettings

_LARGEST = 1e12  # Past it a network's squares overflow, in every prediction that has the frame in its history.
_MOST_TAXELS = 2**14  # A tactile sensor with more numbers is a camera behind a gel.


class Vector(Kind):
    name = "vector"
    noun = "an array whose numbers keep their order"
    shapes = "any shape"
    is_sensor = False

    def fits(self, column: Column) -> bool:
        return True

    def is_named(self, name: str, column: Column) -> bool:
        has_pixels = column.dtype == np.uint8 and len(column.shape) > 2 and sorted(column.shape)[-2] >= CAMERA_SIDE
        return suggests_ordered_numbers(name) and math.prod(column.shape) <= _MOST_TAXELS and not has_pixels

    def describe(self, episodes: Episodes, key: str, settings: DatasetSettings) -> Observation:
        return Observation(key, self.name, episodes.require(key).shape)

    def reader(self, episodes: Episodes, observation: Observation, padded: bool = False) -> Reader:
        return partial(read_vectors, episodes, observation.key, padded=padded)

    def range_rows(self, steps: NDArray) -> NDArray:
        return rearrange(steps, "step ... -> step (...)")

    def prepare(self, observation: Observation, arrays: Mapping[str, NDArray], rng_key: NDArray[np.int64]) -> NDArray:
        return finite_vector(observation.key, arrays[observation.key])


def read_vectors(
    episodes: Episodes, key: str, episode: int, start: int = 0, stop: int | None = None, padded: bool = False
) -> NDArray:
    """Read (steps, ...) vectors as float32, and refuse NaN and infinite values.

    If the data may be `padded`, a step that is all NaN is let through.
    """
    vectors = episodes.read(key, episode, start, stop).astype(np.float32)

    last_step = int(episodes.lengths[episode]) - 1
    may_end_blank = key == "action" and episodes.metadata.get("last_action_is_padding") and last_step > 0
    reaches_last_step = start + len(vectors) > last_step
    if may_end_blank and reaches_last_step and np.isnan(vectors[-1]).all():
        # Repeat the action before it, as a window does past an episode's end.
        vectors[-1] = episodes.read(key, episode, last_step - 1, last_step)[0]

    flat = rearrange(vectors, "step ... -> step (...)")
    is_usable = np.isfinite(flat).all(axis=1)
    if padded:
        is_usable |= np.isnan(flat).all(axis=1)
    if not is_usable.all():
        raise episodes.fault(key, episode, f"has NaN or infinite values, first at step {start + np.argmin(is_usable)}")
    return vectors


def finite_vector(key: str, values: ArrayLike) -> NDArray:
    """Return a float32 copy of the observation's vector `key`, or refuse one that a network cannot compute with."""
    vector = as_numbers(key, values).astype(np.float32)
    if not np.abs(vector).max(initial=0) < _LARGEST:
        raise PfpError(
            f"The observation's {key!r} has NaN, infinite or absurdly large values, out of any range: {vector}."
        )
    return vector


def as_numbers(key: str, value: ArrayLike) -> NDArray:
    """Return one of a robot's readings as an array, or refuse it."""
    try:
        array = np.asarray(value)
    except ValueError:  # Its pieces differ in length.
        array = None
    if array is None or array.dtype.kind not in "fiub":
        raise PfpError(f"The observation's {key!r} must be one array of numbers. Join its pieces with np.concatenate.")
    return array
