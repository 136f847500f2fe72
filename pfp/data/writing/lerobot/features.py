"""One column of a LeRobot dataset, which LeRobot calls a feature, and how its values are read from the source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.column_names import entry_names, suggests_geometry, suggests_labels
from pfp.data.corrections import INTERVENTION
from pfp.data.episodes import Episodes
from pfp.data.kinds.base import Reader
from pfp.data.kinds.image import color_scale, image_reader, image_shape
from pfp.data.mapping import MappedEpisodes
from pfp.data.writing.convert import decode_text, read_without_blank_end, require_lossless

VIDEO = "video"
PNG = "image"
TEXT = "string"

_MAX_AXES = 5  # Of LeRobot's arrays.
_WITHOUT_IT = "Name the other columns with keep=[...], or write a .zarr, which keeps all"


@dataclass(frozen=True)
class Feature:
    """A column as it is written.

    Attributes:
        dtype: `VIDEO`, `PNG`, `TEXT`, or the name of a NumPy type.
        shape: Of one step that `read` gives. A camera's is (h, w, 3).
        names: Of a vector's entries.
        sources: The dataset's columns that it is made from.
    """

    dtype: str
    shape: tuple[int, ...]
    read: Reader = field(repr=False)
    names: Sequence[str] | None = None
    sources: tuple[str, ...] = ()

    @property
    def is_camera(self) -> bool:
        return self.dtype in (VIDEO, PNG)


def camera_features(episodes: Episodes, column: str, video: bool) -> list[Feature]:
    """Make a feature of (h, w, 3) uint8 images for each camera that shares `column`."""
    stored = episodes.require(column)
    *cameras, height, width, channels = image_shape(stored)
    read_images = image_reader(episodes, column)
    opaque = color_scale(episodes, column) if stored.shape[-1] == 4 else None

    def reader_of(camera: int) -> Reader:
        def read(episode: int, start: int, stop: int) -> NDArray:
            if opaque and (episodes.read(column, episode, start, stop)[..., 3] != opaque).any():
                advice = f"To keep its numbers in the table, set dataset.kinds.{column}=vector"
                raise episodes.fault(column, episode, f"has a fourth channel, which LeRobot's RGB would lose. {advice}")
            return read_images(episode, start, stop).reshape(stop - start, -1, height, width, channels)[:, camera]

        return read

    # Depths and labels may be packed into the shape of an image too, and must stay exact.
    dtype = VIDEO if video and not suggests_geometry(column) and not suggests_labels(column) else PNG
    return [
        Feature(dtype, (height, width, channels), reader_of(camera), sources=(column,))
        for camera in range(math.prod(cameras))
    ]


def table_feature(episodes: Episodes, column: str, as_floats: bool = False) -> Feature:
    """Make a feature with the column's own values. LeRobot can normalise only what is written `as_floats`."""
    stored = episodes.require(column)
    _require_storable(episodes, column)
    if not stored.is_numeric:
        return Feature(TEXT, stored.shape, lambda *steps: decode_text(episodes.read(column, *steps)), None, (column,))
    if column == INTERVENTION and math.prod(stored.shape) == 1:
        return Feature("bool", (1,), lambda *steps: _read_flags(episodes, *steps), None, (column,))

    dtype = np.dtype(stored.dtype.name)  # In this machine's byte order.
    if as_floats or dtype.kind == "f":
        dtype = np.promote_types(dtype, np.float32)
    may_end_blank = column == "action" and episodes.metadata.get("last_action_is_padding")

    def read(episode: int, start: int, stop: int) -> NDArray:
        if may_end_blank:
            return read_without_blank_end(episodes, episode, start, stop).astype(dtype)
        block = episodes.read(column, episode, start, stop)
        require_lossless(episodes, column, episode, block, dtype)
        return block.astype(dtype)

    return Feature(dtype.name, stored.shape, read, entry_names(episodes, column), (column,))


def joined_feature(episodes: Episodes, columns: Sequence[str]) -> Feature:
    """Join vectors into one of floats. An entry without a name is called `COLUMN.0` and so on, as `pfp run` does."""
    joined = table_feature(MappedEpisodes(episodes, {"joined": list(columns)}), "joined", as_floats=True)
    names = []
    for column in columns:
        size = math.prod(episodes.columns[column].shape)
        names += entry_names(episodes, column) or [f"{column}.{index}" for index in range(size)]
    return Feature(joined.dtype, joined.shape, joined.read, names, tuple(columns))


def success_feature(episodes: Episodes, outcomes: Sequence[bool | None]) -> Feature:
    """Make LeRobot's `next.success`, which is true at the last step of each episode that succeeded."""

    def read(episode: int, start: int, stop: int) -> NDArray:
        return (np.arange(start, stop) == episodes.lengths[episode] - 1) & bool(outcomes[episode])

    return Feature("bool", (), read)


def _require_storable(episodes: Episodes, column: str) -> None:
    stored = episodes.columns[column]
    if column in episodes.metadata.get("coded_depths", ()):
        problem = "is a depth video whose codes mean nothing without it, and pfp writes depths only as distances"
    elif len(stored.shape) > _MAX_AXES:
        problem = f"has the shape {stored.shape}, and LeRobot's arrays have at most {_MAX_AXES} axes"
    elif not stored.is_numeric and stored.shape not in ((), (1,)):
        problem = f"has texts of the shape {stored.shape} at each step, and LeRobot takes one"
    else:
        return
    raise PfpError(f"{episodes.path}: column {column!r} {problem}. {_WITHOUT_IT}.")


def _read_flags(episodes: Episodes, episode: int, start: int, stop: int) -> NDArray:
    flags = episodes.read(INTERVENTION, episode, start, stop).reshape(-1, 1)
    if not np.isin(flags, (0, 1)).all():
        advice = f"If it does not say who acted, rename it, as in dataset.columns.other={INTERVENTION}"
        raise episodes.fault(INTERVENTION, episode, f"must be true or false at each step. {advice}")
    return flags.astype(bool)
