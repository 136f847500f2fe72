"""What kind of thing a column holds, and reading it in one form however it was stored."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pfp.core.spec import Observation
from pfp.data.episodes import Column, Episodes
from pfp.geometry.clouds import clean_clouds, thin_by_distance, thin_by_voxels

Reader = Callable[[int, int, int], NDArray]  # (episode, start, stop) to (steps, ...)

_MIN_CLOUD_POINTS = 16  # Fewer are keypoints, whose order means something.
_MIN_IMAGE_SIDE = 8  # Smaller stacks are matrices, such as poses.
_ROUNDING = 1.001  # A colour may overshoot its scale by this factor.


def kind_of(column: Column) -> str:
    """`vector`, `cloud`, `image`, or `other`, such as text or a depth map."""
    shape = column.shape
    if column.dtype.kind not in "fiub":
        return "other"
    if len(shape) > 2:
        is_last, is_first = shape[-1] in (3, 4), shape[-3] == 3
        if (is_last and min(shape[-3:-1]) >= _MIN_IMAGE_SIDE) or (is_first and min(shape[-2:]) >= _MIN_IMAGE_SIDE):
            return "image"
        return "vector" if max(shape) < _MIN_IMAGE_SIDE else "other"
    if len(shape) == 2 and shape[0] >= _MIN_CLOUD_POINTS:
        return "cloud" if shape[1] in (3, 4, 6) and column.dtype.kind == "f" else "other"
    return "vector"


def image_shape(column: Column) -> tuple[int, ...]:
    """(..., height, width, 3)."""
    *views, first, second, third = column.shape
    return (*views, first, second, 3) if third in (3, 4) else (*views, second, third, 3)


def model_shape(column: Column) -> tuple[int, ...]:
    """The shape in which a model is given one step of it."""
    return image_shape(column) if kind_of(column) == "image" else column.shape


def channels_last(images: NDArray) -> NDArray:
    """To (..., height, width, 3), without any alpha channel."""
    return images[..., :3] if images.shape[-1] in (3, 4) else np.moveaxis(images, -3, -1)


def color_scale(episodes: Episodes, key: str, channels: slice = slice(None)) -> float:
    """The value of full brightness, 1 or 255, from up to 8 frames of each of up to 8 episodes."""
    if episodes.require(key).dtype.kind != "f":
        return 255.0
    for episode in np.unique(np.linspace(0, len(episodes) - 1, 8).astype(int)):
        middle = int(episodes.lengths[episode]) // 2
        if (episodes.read(key, episode, middle, middle + 8)[..., channels] > _ROUNDING).any():
            return 255.0
    return 1.0


def reader_for(episodes: Episodes, observation: Observation, padded: bool = False) -> Reader:
    """Vectors as float32; images as uint8 with the channels last; clouds cleaned and thinned."""
    if observation.kind == "image":
        return image_reader(episodes, observation.key)
    if observation.kind == "cloud":
        return partial(_read_clouds, episodes, observation, cloud_color_scale(episodes, observation))
    return partial(read_vectors, episodes, observation.key, padded=padded)


def read_vectors(
    episodes: Episodes, key: str, episode: int, start: int = 0, stop: int | None = None, padded: bool = False
) -> NDArray:
    """If they may be `padded`, a step that is all NaN is let through."""
    values = episodes.read(key, episode, start, stop).astype(np.float32)
    last = int(episodes.lengths[episode]) - 1
    may_end_blank = key == "action" and episodes.metadata.get("last_action_is_padding") and last > 0
    if may_end_blank and start + len(values) > last and np.isnan(values[-1]).all():
        values[-1] = episodes.read(key, episode, last - 1, last)[0]  # As a window pads past an episode's end.
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    finite |= padded & np.isnan(values).reshape(len(values), -1).all(axis=1)
    if not finite.all():
        raise episodes.fault(key, episode, f"has NaN or infinite values, first at step {start + np.argmin(finite)}")
    return values


def image_reader(episodes: Episodes, key: str) -> Reader:
    return partial(_read_images, episodes, key, color_scale(episodes, key))


def _read_images(episodes: Episodes, key: str, scale: float, episode: int, start: int, stop: int) -> NDArray[np.uint8]:
    values = channels_last(episodes.read(key, episode, start, stop))
    if values.dtype == np.uint8:
        return values
    _require_colors(episodes, key, episode, values.min(), values.max(), scale)
    return np.rint(values.astype(np.float32, copy=False) * np.float32(255 / scale)).astype(np.uint8)


def _require_colors(episodes: Episodes, key: str, episode: int, low: float, high: float, scale: float) -> None:
    if not (1 - _ROUNDING) * scale <= low <= high <= scale * _ROUNDING:
        raise episodes.fault(key, episode, f"has colours from {low:.4g} to {high:.4g}, expected 0 to {scale:.0f}")


def cloud_color_scale(episodes: Episodes, observation: Observation) -> float | None:
    if observation.color_key is None:
        return None
    return color_scale(episodes, observation.color_key, slice(-3, None))


def _read_clouds(
    episodes: Episodes, observation: Observation, scale: float | None, episode: int, start: int, stop: int
) -> NDArray[np.float32]:
    key, color_key = observation.key, observation.color_key
    points = episodes.read(key, episode, start, stop)
    colors = None
    if color_key is not None and scale is not None:
        colors = (points if color_key == key else episodes.read(color_key, episode, start, stop))[..., -3:] / scale
    clouds = clean_clouds(points, colors, observation.crop_box)
    if (empty := np.isnan(clouds[:, 0, 0])).any():
        step = int(np.argmax(empty))
        raise episodes.fault(key, episode, f"has, at step {start + step}, {why_empty(points[step], observation)}")
    if color_key is not None and scale is not None:
        present = clouds[~np.isnan(clouds[..., 0])][:, 3:] * scale
        _require_colors(episodes, color_key, episode, present.min(), present.max(), scale)
    return thin_clouds(clouds, observation)


def thin_clouds(clouds: NDArray, observation: Observation) -> NDArray:
    """Apply the observation's sampler to (B, N, C) clouds from `clean_clouds`. The result is padded like them."""
    if observation.sampler == "random":
        return clouds
    count = observation.shape[0] if observation.sampler == "farthest" else clouds.shape[1]
    thinned = np.full((len(clouds), count, clouds.shape[2]), np.nan, np.float32)
    for cloud, target in zip(clouds, thinned, strict=True):
        real = cloud[~np.isnan(cloud[:, 0])]
        size = observation.voxel_size
        kept = thin_by_voxels(real, size) if size else thin_by_distance(real, count)
        target[: len(kept)] = kept
    return thinned


def why_empty(points: NDArray, observation: Observation) -> str:
    """Of one raw (N, 3 or more) cloud that `clean_clouds` left nothing of."""
    real = clean_clouds(points[None])[0]
    if np.isnan(real[0, 0]):
        return "no points: all are NaN or zero"
    extent = np.concatenate([np.nanmin(real, axis=0), np.nanmax(real, axis=0)]).astype(float).round(3).tolist()
    return f"no points inside dataset.crop_box {list(observation.crop_box or ())}; they span {extent}"
