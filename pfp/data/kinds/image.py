"""Colour images, of one camera or of several that share a column. A model gets uint8, with the channels last."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.spec import Observation
from pfp.data.column_names import suggests_camera, suggests_geometry, suggests_touch
from pfp.data.episodes import Column, Episodes
from pfp.data.kinds.base import CAMERA_SIDE, MIN_SIDE, Kind, Reader
from pfp.data.kinds.colors import StoredColors
from pfp.data.settings import DatasetSettings

_PIXEL_SIZES = (3, 4)  # RGB or RGBA.
_COLOR_TOLERANCE = 0.01  # Resizing can leave colours just outside their range.
_MAX_UNIT_COLOR = 1.001  # A robot's floats up to this run from 0 to 1, and not from 0 to 255.
_BRIGHT = 127  # A scene on the scale up to 255 has something brighter.
_CONTRAST_GRID = 32  # Contrast is measured on about this many pixels a side.


class Image(Kind):
    name = "image"
    noun = "a colour image"
    shapes = f"(..., h, w, 3 or 4) or (..., 3, h, w), with sides of at least {MIN_SIDE}"
    dtype = np.dtype(np.uint8)
    is_video = True

    def fits(self, column: Column) -> bool:
        return _has_channels(column.shape) and min(image_shape(column)[-3:-1]) >= MIN_SIDE

    def is_candidate(self, name: str, column: Column) -> bool:
        # Three depth maps, or a grid of points, have an image's shape too.
        return self.fits(column) and (column.dtype == np.uint8 or not suggests_geometry(name))

    def is_named(self, name: str, column: Column) -> bool:
        return suggests_camera(name) and not suggests_touch(name)

    def is_evident(self, name: str, column: Column, read_frame: Callable[[], NDArray]) -> bool:
        """Bytes are pixels. Floats are if they are bytes in disguise, or as many and as bright as a camera's."""
        if column.dtype == np.uint8:
            return True
        colors = channels_last(read_frame())
        levels = colors.astype(np.float64) * (255 if colors.max() <= _MAX_UNIT_COLOR else 1)
        if not -1 < levels.min() <= levels.max() < 256:
            return False
        are_bytes = np.abs(levels - np.rint(levels)).max() < _COLOR_TOLERANCE
        is_large = min(image_shape(column)[-3:-1]) >= CAMERA_SIDE
        is_bright = levels.max() > _BRIGHT
        return bool((are_bytes and (is_large or is_bright)) or (is_large and is_bright and not suggests_touch(name)))

    def describe(self, episodes: Episodes, key: str, settings: DatasetSettings) -> Observation:
        return Observation(key, self.name, image_shape(episodes.require(key)))

    def arranged(self, observation: Observation, steps: NDArray) -> NDArray:
        return channels_last(steps) if _has_channels(steps.shape[1:]) else steps

    def reader(self, episodes: Episodes, observation: Observation, padded: bool = False) -> Reader:
        return image_reader(episodes, observation.key)

    def cache_identity(self, observation: Observation) -> object:
        return observation

    def prepare(self, observation: Observation, arrays: Mapping[str, NDArray], rng_key: NDArray[np.int64]) -> NDArray:
        return as_uint8(observation.key, arrays[observation.key]).copy(order="K")

    def views(self, frame: NDArray) -> NDArray:
        return rearrange(frame, "... h w c -> (...) h w c")

    def contrast(self, view: NDArray) -> float:
        """Measure the standard deviation of an (h, w, 3) image's brightness."""
        stride = max(1, min(view.shape[:2]) // _CONTRAST_GRID)
        return float(view[::stride, ::stride].sum(axis=-1, dtype=np.float32).std() / 3)


def _has_channels(shape: tuple[int, ...]) -> bool:
    return len(shape) > 2 and (shape[-1] in _PIXEL_SIZES or shape[-3] == 3)


def image_shape(column: Column) -> tuple[int, ...]:
    """Return (..., h, w, 3), the shape of one step of an image column after `channels_last`."""
    if column.shape[-1] in _PIXEL_SIZES:
        *cameras, height, width, _ = column.shape
    else:
        *cameras, _, height, width = column.shape
    return (*cameras, height, width, 3)


def channels_last(images: NDArray) -> NDArray:
    """Turn (..., h, w, 3 or 4) or (..., 3, h, w) images into (..., h, w, 3), without any alpha channel."""
    if images.shape[-1] in _PIXEL_SIZES:
        return images[..., :3]
    return rearrange(images, "... c h w -> ... h w c")


def as_uint8(key: str, image: NDArray) -> NDArray[np.uint8]:
    """Convert a robot's image from any scale that a dataset may hold: from 0 to 1 or from 0 to 255."""
    if image.dtype == np.uint8:
        return image
    darkest = image.min()
    brightest = image.max()
    if not (darkest >= -_COLOR_TOLERANCE and brightest <= 255 + _COLOR_TOLERANCE):
        raise PfpError(
            f"The observation's {key!r} has colours from {darkest:.4g} to {brightest:.4g}, expected 0 to 1 or 0 to 255."
        )
    scale = 255 if image.dtype.kind == "f" and brightest <= _MAX_UNIT_COLOR else 1
    return np.rint(image * scale).clip(0, 255).astype(np.uint8)


def color_scale(episodes: Episodes, key: str) -> float:
    """Find the value of full brightness, 1 or 255, in an image column."""
    return StoredColors(episodes, key, channels_last).scale


def image_reader(episodes: Episodes, key: str) -> Reader:
    """Make a reader that gives (steps, ..., h, w, 3) uint8 images."""
    return partial(_read_images, episodes, key, StoredColors(episodes, key, channels_last))


def _read_images(
    episodes: Episodes, key: str, colors: StoredColors, episode: int, start: int, stop: int
) -> NDArray[np.uint8]:
    images = channels_last(episodes.read(key, episode, start, stop))
    if images.dtype == np.uint8:
        return images
    colors.require_in_range(episode, images)
    return np.rint(images.astype(np.float32, copy=False) * np.float32(255 / colors.scale)).astype(np.uint8)
