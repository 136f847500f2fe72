"""The interface of a kind of column: recognising it, reading it, and preparing it for a batch or from a robot."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.spec import Observation
from pfp.data.episodes import Column, Episodes
from pfp.data.settings import DatasetSettings

Reader = Callable[[int, int, int], NDArray]  # From (episode, start, stop) to those steps, as (steps, ...).

MIN_SIDE = 8  # Of a picture. Smaller stacks are matrices, such as poses.
CAMERA_SIDE = 32  # Smaller grids are taxels as often as they are pixels.
FULL_CONTRAST = 255.0
BLANK_CONTRAST = 3.0  # A view with less shows next to nothing.


class Kind(ABC):
    """All that differs between kinds of column before a model gets them.

    Attributes:
        name: As in `dataset.kinds.COLUMN=NAME`.
        noun: What a message calls such a column.
        shapes: Those that `fits` accepts, in words.
        dtype: Of its frames in a batch.
        is_sensor: Whether a backbone encodes its frames. The others' numbers go to the model one by one.
        is_video: Whether the cache keeps it with `frame_cache`, which decodes in threads and may compress.
        is_point_set: Whether a frame's rows have no order, are padded with NaN, and are drawn anew for each sample.
        measures: The names of the numbers that `measure` gives.
    """

    name: ClassVar[str]
    noun: ClassVar[str]
    shapes: ClassVar[str]
    dtype: ClassVar[np.dtype] = np.dtype(np.float32)
    is_sensor: ClassVar[bool] = True
    is_video: ClassVar[bool] = False
    is_point_set: ClassVar[bool] = False
    measures: ClassVar[tuple[str, ...]] = ()

    # Recognising it

    @abstractmethod
    def fits(self, column: Column) -> bool:
        """Tell whether a numeric column can be read as this kind, once someone says that it is one."""

    def is_candidate(self, name: str, column: Column) -> bool:
        """Tell whether this is an ordinary reading of a column about which nothing is declared."""
        return self.fits(column)

    @abstractmethod
    def is_named(self, name: str, column: Column) -> bool:
        """Tell whether a candidate's name says that it is of this kind."""

    def is_evident(self, name: str, column: Column, read_frame: Callable[[], NDArray]) -> bool:
        """Tell whether a candidate's values fit no other ordinary reading. `read_frame` reads one step of it."""
        return False

    @abstractmethod
    def describe(self, episodes: Episodes, key: str, settings: DatasetSettings) -> Observation:
        """Say how a model observes the column."""

    # Reading and checking it

    def arranged(self, observation: Observation, steps: NDArray) -> NDArray:
        """Bring raw (step, ...) values into the one order of axes that the other methods take, if they allow it."""
        return steps

    def unmet_shape(self, observation: Observation, key: str, shapes: Mapping[str, tuple[int, ...]]) -> str | None:
        """Describe the shape that the arranged column `key` must have, or return None if it has that shape."""
        return None if shapes[key] == observation.shape else str(observation.shape)

    @abstractmethod
    def reader(self, episodes: Episodes, observation: Observation, padded: bool = False) -> Reader:
        """Make a reader of checked frames, as the cache holds them. If `padded`, a vector may be all NaN."""

    def cache_identity(self, observation: Observation) -> object:
        """Return what the cached frames depend on, beside the dataset. Its `repr` names them."""
        return replace(observation, shape=())

    def range_rows(self, steps: NDArray) -> NDArray:
        """Lay stored (step, ...) values out as rows, with a column for each range that `pfp inspect` shows."""
        return rearrange(steps, "... -> (...) 1")

    # Giving it to a model

    def sample(self, xp: ModuleType, observation: Observation, frames: Any, rng_keys: Any, name: str) -> Any:
        """Turn cached (b, t, ...) frames into the batch's entry `name`. `xp` is NumPy or torch, and `rng_keys` (b,)."""
        return frames

    @abstractmethod
    def prepare(self, observation: Observation, arrays: Mapping[str, NDArray], rng_key: NDArray[np.int64]) -> NDArray:
        """Check a robot's arranged readings, and return a copy as training would have shown it. `rng_key` is (1,)."""

    # Telling whether its sensor is alive

    def views(self, frame: NDArray) -> NDArray:
        """Give a frame a first axis for the cameras that share its column."""
        return frame[None]

    def contrast(self, view: NDArray) -> float:
        """Measure how much one view shows, from 0 for a dead sensor to `FULL_CONTRAST`."""
        return FULL_CONTRAST

    def measure(self, view: NDArray) -> list[float]:
        """Return the further numbers by which the guard judges one view. NaN stands for one that it lacks."""
        return []
