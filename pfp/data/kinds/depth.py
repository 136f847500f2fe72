"""Depth images: distances along the camera's axis, in the recording's own unit. A pixel without a reading is 0."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.spec import Observation
from pfp.data.column_names import suggests_depth
from pfp.data.episodes import Column, Episodes
from pfp.data.frame_storage import size_with_shorter_side
from pfp.data.kinds.base import FULL_CONTRAST, MIN_SIDE, Kind, Reader
from pfp.data.settings import DatasetSettings

_OUT_OF_RANGE = 65535  # What a 16-bit sensor reports for a pixel that is too far.
_BEYOND_ANY_SCENE = 1e9  # A kilometre in micrometres. Wider types mark a hole by their largest value.
_PROBED_EPISODES = 8


def is_valid(depths: Any) -> Any:
    """Flag the pixels of an array or a tensor that hold a reading. Sensors mark the others by 0, NaN or infinity."""
    return (depths > 0) & (depths != _OUT_OF_RANGE) & (depths < _BEYOND_ANY_SCENE)


def kept_pixels(side: int, kept: int) -> list[int]:
    """Choose `kept` of `side` rows or columns. A mean of depths would lie between two surfaces, on neither."""
    return [(2 * index + 1) * side // (2 * kept) for index in range(kept)]


def picture_size(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the height and width of an (h, w), (h, w, 1) or (1, h, w) picture, or None for any other shape."""
    sides = [side for side in shape if side != 1]
    return (sides[0], sides[1]) if len(shape) <= 3 and len(sides) == 2 and min(sides) >= MIN_SIDE else None


def as_pictures(steps: NDArray) -> NDArray:
    """Bring (step, ...) pictures of one channel to (step, h, w, 1), and leave anything else as it is."""
    size = picture_size(steps.shape[1:])
    return steps.reshape(len(steps), *size, 1) if size else steps


def require_readings(episodes: Episodes, key: str) -> None:
    """Refuse a column in which no pixel of a few frames holds a distance."""
    for episode in np.unique(np.linspace(0, len(episodes) - 1, _PROBED_EPISODES).astype(int)):
        middle = int(episodes.lengths[episode]) // 2
        if is_valid(episodes.read(key, episode, middle, middle + 1).astype(np.float32)).any():
            return
    raise PfpError(
        f"{episodes.path}: {key!r} holds no depths, which are distances above 0. Store it so, or do not observe it."
    )


class Depth(Kind):
    name = "depth"
    noun = "a depth image"
    shapes = f"(h, w), (h, w, 1) or (1, h, w), with sides of at least {MIN_SIDE}"
    measures = ("median",)

    def fits(self, column: Column) -> bool:
        return picture_size(column.shape) is not None and column.dtype.kind != "b"

    def is_named(self, name: str, column: Column) -> bool:
        return suggests_depth(name)

    def describe(self, episodes: Episodes, key: str, settings: DatasetSettings) -> Observation:
        require_readings(episodes, key)
        size = picture_size(episodes.require(key).shape)
        assert size is not None
        resized = size_with_shorter_side(*size, settings.depth_size) if settings.depth_size < min(size) else None
        return Observation(key, self.name, (*size, 1), resized=resized)

    def arranged(self, observation: Observation, steps: NDArray) -> NDArray:
        return as_pictures(steps)

    def reader(self, episodes: Episodes, observation: Observation, padded: bool = False) -> Reader:
        return partial(_read, episodes, observation)

    def prepare(self, observation: Observation, arrays: Mapping[str, NDArray], rng_key: NDArray[np.int64]) -> NDArray:
        return _as_stored(observation, arrays[observation.key][None])[0]

    def contrast(self, view: NDArray) -> float:
        return FULL_CONTRAST * float(is_valid(view).mean())

    def measure(self, view: NDArray) -> list[float]:
        readings = view[is_valid(view)]
        return [float(np.median(readings)) if readings.size else np.nan]


def _read(episodes: Episodes, observation: Observation, episode: int, start: int, stop: int) -> NDArray[np.float32]:
    return _as_stored(observation, as_pictures(episodes.read(observation.key, episode, start, stop)))


def _as_stored(observation: Observation, pictures: NDArray) -> NDArray[np.float32]:
    """Shrink (step, h, w, 1) pictures to the observation's `resized` size, and set their invalid pixels to 0."""
    for axis, kept in enumerate(observation.resized or (), start=1):
        pictures = pictures.take(kept_pixels(pictures.shape[axis], kept), axis)
    depths = pictures.astype(np.float32)
    return np.where(is_valid(depths), depths, np.float32(0))
