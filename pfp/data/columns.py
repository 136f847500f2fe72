"""What kind of thing a column holds, and reading it in one form however it was stored."""

from collections.abc import Callable
from functools import partial

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.spec import Observation
from pfp.data.episodes import Column, Episodes
from pfp.geometry.clouds import clean_clouds, farthest_point_sample, thin_by_voxels

Reader = Callable[[int, int, int], NDArray]  # From (episode, start, stop) to those steps, as (steps, ...).

_MIN_CLOUD_POINTS = 16  # Fewer are keypoints, whose order means something.
_MIN_IMAGE_SIDE = 8  # Smaller stacks are matrices, such as poses.
_PIXEL_SIZES = (3, 4)  # RGB or RGBA.
_POINT_SIZES = (3, 4, 6)  # xyz, alone or followed by one more value or by a colour.
_COLOR_OVERSHOOT = 1.001  # Rounding may take a colour past its scale by this factor.
_MAX_UNIT_COLOR = 2.0  # Colours that stay below it were meant to run from 0 to 1, though a filter may overshoot.
_PROBED_EPISODES = 8  # The scale of a column's colours is judged from this many episodes,
_PROBED_FRAMES = 8  # and this many frames of each.


def kind_of(column: Column) -> str:
    """Classify a column by shape and dtype: `vector`, `cloud`, `image`, or `other`, such as text or a depth map."""
    shape = column.shape
    if not column.is_numeric:
        return "other"
    if len(shape) > 2:
        is_channels_last = shape[-1] in _PIXEL_SIZES and min(shape[-3:-1]) >= _MIN_IMAGE_SIDE
        is_channels_first = shape[-3] == 3 and min(shape[-2:]) >= _MIN_IMAGE_SIDE
        if is_channels_last or is_channels_first:
            return "image"
        return "vector" if max(shape) < _MIN_IMAGE_SIDE else "other"
    if len(shape) == 2 and shape[0] >= _MIN_CLOUD_POINTS:
        return "cloud" if shape[1] in _POINT_SIZES and column.dtype.kind == "f" else "other"
    return "vector"


def image_shape(column: Column) -> tuple[int, ...]:
    """Return (..., h, w, 3), the shape of one step of an image column after `channels_last`."""
    if column.shape[-1] in _PIXEL_SIZES:
        *cameras, height, width, _ = column.shape
    else:
        *cameras, _, height, width = column.shape
    return (*cameras, height, width, 3)


def model_shape(column: Column) -> tuple[int, ...]:
    """Return the shape in which a model is given one step of the column."""
    return image_shape(column) if kind_of(column) == "image" else column.shape


def channels_last(images: NDArray) -> NDArray:
    """Turn (..., h, w, 3 or 4) or (..., 3, h, w) images into (..., h, w, 3), without any alpha channel."""
    if images.shape[-1] in _PIXEL_SIZES:
        return images[..., :3]
    return rearrange(images, "... c h w -> ... h w c")


def color_scale(episodes: Episodes, key: str) -> float:
    """Find the value of full brightness, 1 or 255, in an image or in a cloud's colours."""
    if episodes.require(key).dtype.kind != "f":
        return 255.0
    probed_episodes = np.unique(np.linspace(0, len(episodes) - 1, _PROBED_EPISODES).astype(int))
    for episode in probed_episodes:
        if (_probe_colors(episodes, key, episode) > _MAX_UNIT_COLOR).any():
            return 255.0
    return 1.0


def _probe_colors(episodes: Episodes, key: str, episode: int) -> NDArray:
    """Read the colours of a few steps in an episode's middle, without the depths or positions that lie beside them."""
    middle = int(episodes.lengths[episode]) // 2
    steps = episodes.read(key, episode, middle, middle + _PROBED_FRAMES)
    return channels_last(steps) if kind_of(episodes.columns[key]) == "image" else steps[..., -3:]


def cloud_color_scale(episodes: Episodes, observation: Observation) -> float | None:
    """Find the value of full brightness in a cloud's colours. Return None if they are not observed."""
    if observation.color_key is None:
        return None
    return color_scale(episodes, observation.color_key)


def reader_for(episodes: Episodes, observation: Observation, padded: bool = False) -> Reader:
    """Make a reader that gives vectors as float32, images as uint8 with channels last, or cleaned, thinned clouds."""
    if observation.kind == "image":
        return image_reader(episodes, observation.key)
    if observation.kind == "cloud":
        return partial(_read_clouds, episodes, observation, cloud_color_scale(episodes, observation))
    return partial(read_vectors, episodes, observation.key, padded=padded)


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


def image_reader(episodes: Episodes, key: str) -> Reader:
    """Make a reader that gives (steps, ..., h, w, 3) uint8 images."""
    return partial(_read_images, episodes, key, color_scale(episodes, key))


def _read_images(episodes: Episodes, key: str, scale: float, episode: int, start: int, stop: int) -> NDArray[np.uint8]:
    images = channels_last(episodes.read(key, episode, start, stop))
    if images.dtype == np.uint8:
        return images
    _require_colors_in_range(episodes, key, episode, images, scale)
    return np.rint(images.astype(np.float32, copy=False) * np.float32(255 / scale)).astype(np.uint8)


def _require_colors_in_range(episodes: Episodes, key: str, episode: int, colors: NDArray, scale: float) -> None:
    low = colors.min()
    high = colors.max()
    if not (1 - _COLOR_OVERSHOOT) * scale <= low <= high <= scale * _COLOR_OVERSHOOT:
        raise episodes.fault(key, episode, f"has colours from {low:.4g} to {high:.4g}, expected 0 to {scale:.0f}")
    if scale > 1 and 0 < high <= _MAX_UNIT_COLOR:
        # These steps may only be dark. If the episode's middle is as dark, with fractions, its scale is another.
        probed = _probe_colors(episodes, key, episode)
        if not (probed > _MAX_UNIT_COLOR).any() and (probed % 1 > 0).any():
            raise episodes.fault(key, episode, "has colours from 0 to 1, and other episodes from 0 to 255")


def _read_clouds(
    episodes: Episodes, observation: Observation, scale: float | None, episode: int, start: int, stop: int
) -> NDArray[np.float32]:
    """Read (steps, point, 3 or 6) clouds, padded with NaN. Their colours, if any, are from 0 to 1."""
    key = observation.key
    color_key = observation.color_key
    points = episodes.read(key, episode, start, stop)
    colors = None
    if color_key is not None and scale is not None:
        color_column = points if color_key == key else episodes.read(color_key, episode, start, stop)
        colors = color_column[..., -3:] / scale

    clouds = clean_clouds(points, colors, observation.crop_box)
    is_empty = np.isnan(clouds[:, 0, 0])
    if is_empty.any():
        step = int(np.argmax(is_empty))
        raise episodes.fault(key, episode, f"has, at step {start + step}, {why_empty(points[step], observation)}")
    if color_key is not None and scale is not None:
        real_points = clouds[~np.isnan(clouds[..., 0])]
        _require_colors_in_range(episodes, color_key, episode, real_points[:, 3:] * scale, scale)
    return thin_clouds(clouds, observation)


def thin_clouds(clouds: NDArray, observation: Observation) -> NDArray:
    """Apply the observation's sampler to (b, point, c) clouds from `clean_clouds`, and pad the result with NaN too."""
    if observation.sampler == "random":
        return clouds
    n_clouds, n_points, n_channels = clouds.shape
    if observation.sampler == "farthest":
        n_points = observation.shape[0]

    thinned = np.full((n_clouds, n_points, n_channels), np.nan, np.float32)
    for index, cloud in enumerate(clouds):
        real_points = cloud[~np.isnan(cloud[:, 0])]
        if observation.voxel_size:
            kept = thin_by_voxels(real_points, observation.voxel_size)
        else:
            kept = farthest_point_sample(real_points, n_points)
        thinned[index, : len(kept)] = kept
    return thinned


def why_empty(points: NDArray, observation: Observation) -> str:
    """Explain why `clean_clouds` left nothing of one raw (point, 3 or more) cloud."""
    uncropped = clean_clouds(points[None])[0]
    if np.isnan(uncropped[0, 0]):
        return "no points: all are NaN or zero"
    corners = np.concatenate([np.nanmin(uncropped, axis=0), np.nanmax(uncropped, axis=0)])
    extent = corners.astype(float).round(3).tolist()
    return f"no points inside dataset.crop_box {list(observation.crop_box or ())}; they span {extent}"
