"""Point clouds: stored as rows or as a grid of points, or made from a depth image and its camera's intrinsics."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.randomness import random_bits
from pfp.core.spec import DepthCamera, Observation
from pfp.data.column_names import color_column_of, suggests_geometry, suggests_touch
from pfp.data.episodes import Column, Episodes
from pfp.data.kinds.base import MIN_SIDE, Kind, Reader
from pfp.data.kinds.colors import StoredColors
from pfp.data.kinds.depth import as_pictures, is_valid, picture_size, require_readings
from pfp.data.settings import DatasetSettings
from pfp.geometry.cameras import unproject
from pfp.geometry.clouds import (
    clean_clouds,
    count_distinct,
    farthest_point_sample,
    resize_evenly,
    sample_points,
    sample_points_in,
    thin_by_voxels,
)

_POINT_SIZES = (3, 4, 6)  # xyz, alone or followed by one more value or by a colour.
_MIN_POINTS = 16  # Fewer are keypoints, whose order means something.
_MORE_THAN_TAXELS = 512
_KEPT_PIXELS = 8192  # Of a depth image, after the crop. The cache would otherwise hold 12 bytes for each pixel.


class Cloud(Kind):
    name = "cloud"
    noun = "a point cloud"
    shapes = "(points, 3 or more), (h, w, 3), or a depth image's with dataset.intrinsics.COLUMN=[fx,fy,cx,cy]"
    is_point_set = True
    measures = ("points", "span", "brightness")

    def fits(self, column: Column) -> bool:
        return len(column.shape) in (2, 3) and column.shape[-1] in _POINT_SIZES

    def is_candidate(self, name: str, column: Column) -> bool:
        if not self.fits(column) or column.dtype.kind != "f":
            return False
        if len(column.shape) == 3:
            return suggests_geometry(name) and min(column.shape[:2]) >= MIN_SIDE
        return column.shape[0] >= _MIN_POINTS

    def is_named(self, name: str, column: Column) -> bool:
        return suggests_geometry(name) and len(column.shape) == 2  # A grid may be three depth maps.

    def is_evident(self, name: str, column: Column, read_frame: Callable[[], NDArray]) -> bool:
        """Only a cloud is padded with NaN, or has as many rows as a camera gives."""
        if len(column.shape) == 3:
            return False
        return (column.shape[0] >= _MORE_THAN_TAXELS and not suggests_touch(name)) or bool(np.isnan(read_frame()).any())

    def describe(self, episodes: Episodes, key: str, settings: DatasetSettings) -> Observation:
        cloud = Observation(
            key,
            self.name,
            shape=(settings.n_points, 3),
            crop_box=tuple(settings.crop_box) if settings.crop_box else None,
            sampler=settings.point_sampler,
            voxel_size=settings.voxel_size if settings.point_sampler == "voxel" else None,
            depth_camera=_depth_camera(episodes, key, settings) if key in settings.intrinsics else None,
        )
        if not settings.use_pc_color:
            return cloud
        color_key = _find_color_key(episodes, cloud)
        scale = StoredColors(episodes, color_key, _colors_of).scale
        return replace(cloud, shape=(settings.n_points, 6), color_key=color_key, color_scale=scale)

    def arranged(self, observation: Observation, steps: NDArray) -> NDArray:
        if observation.depth_camera:
            return as_pictures(steps)
        return rearrange(steps, "step h w d -> step (h w) d") if steps.ndim == 4 else steps

    def unmet_shape(self, observation: Observation, key: str, shapes: Mapping[str, tuple[int, ...]]) -> str | None:
        shape = shapes[key]
        if observation.depth_camera:
            size = observation.depth_camera.size
            return None if shape == (*size, 1) else f"a depth image of {size}, to which its intrinsics belong"
        if key != observation.key:
            color_shape = (shapes[observation.key][0], 3)
            return None if shape == color_shape else str(color_shape)
        has_points = len(shape) == 2 and shape[0] > 0
        if observation.color_key == key:
            return None if has_points and shape[1] == 6 else "(points, 6)"
        return None if has_points and shape[1] >= 3 else "(points, 3 or more)"

    def reader(self, episodes: Episodes, observation: Observation, padded: bool = False) -> Reader:
        colors = StoredColors(episodes, observation.color_key, _colors_of) if observation.color_key else None
        return partial(self._read, episodes, observation, colors)

    def _read(
        self, episodes: Episodes, cloud: Observation, stored: StoredColors | None, episode: int, start: int, stop: int
    ) -> NDArray[np.float32]:
        """Read (steps, point, 3 or 6) clouds, padded with NaN. Their colours, if any, are from 0 to 1."""
        columns = {key: self.arranged(cloud, episodes.read(key, episode, start, stop)) for key in cloud.raw_keys}
        points = points_of(cloud, columns[cloud.key])
        colors = _colors_of(columns[str(cloud.color_key)]) / stored.scale if stored else None
        clouds = clean_clouds(points, colors, cloud.crop_box)
        is_empty = np.isnan(clouds[:, 0, 0])
        if is_empty.any():
            step = int(np.argmax(is_empty))
            raise episodes.fault(cloud.key, episode, f"has, at step {start + step}, {why_empty(points[step], cloud)}")
        if stored:
            real_points = clouds[~np.isnan(clouds[..., 0])]
            stored.require_in_range(episode, real_points[:, 3:] * stored.scale)
        return thin_clouds(clouds, cloud)

    def cache_identity(self, observation: Observation) -> object:
        if observation.depth_camera:
            return observation, observation.depth_camera
        # The other samplers draw their points for each batch, so runs that differ in the number share an entry.
        return observation if observation.sampler == "farthest" else super().cache_identity(observation)

    def range_rows(self, steps: NDArray) -> NDArray:
        return rearrange(steps, "... d -> (...) d") if steps.shape[-1] in _POINT_SIZES else super().range_rows(steps)

    def sample(self, xp: ModuleType, observation: Observation, frames: Any, rng_keys: Any, name: str) -> Any:
        n_frames = frames.shape[1]
        frame_keys = random_bits(rng_keys, name, xp.arange(n_frames, device=rng_keys.device)).ravel()
        draw = sample_points if xp is np else partial(sample_points_in, xp)
        drawn = draw(rearrange(frames, "b t point c -> (b t) point c"), observation.shape[0], frame_keys)
        return rearrange(drawn, "(b t) point c -> b t point c", t=n_frames)

    def prepare(self, observation: Observation, arrays: Mapping[str, NDArray], rng_key: NDArray[np.int64]) -> NDArray:
        """Crop, thin and sample a cloud, as a batch of one through the functions that training uses."""
        points = points_of(observation, arrays[observation.key][None])
        colors = None
        if observation.color_key and observation.color_scale:
            colors = _colors_of(arrays[observation.color_key][None]) / observation.color_scale
        padded = clean_clouds(points, colors, observation.crop_box)
        num_points = np.count_nonzero(~np.isnan(padded[0, :, 0]))
        if num_points == 0:
            raise PfpError(f"The observation's {observation.key!r} has {why_empty(points[0], observation)}.")
        cropped = padded[:, :num_points]
        if not np.isfinite(cropped).all():
            raise PfpError(f"The observation's {observation.color_key!r} has NaN or infinite colours.")
        return self.sample(np, observation, thin_clouds(cropped, observation)[None], rng_key, observation.key)[0, 0]

    def measure(self, view: NDArray) -> list[float]:
        points = view[~np.isnan(view[:, 0])]
        brightness = points[:, 3:].max() if points.shape[1] > 3 else np.nan
        return [count_distinct(points), np.ptp(points[:, :3].T.copy(), axis=1).max(), brightness]


def _colors_of(points: NDArray) -> NDArray:
    return points[..., -3:]


def _depth_camera(episodes: Episodes, key: str, settings: DatasetSettings) -> DepthCamera:
    column = episodes.require(key)
    size = picture_size(column.shape)
    if size is None:
        raise PfpError(f"dataset.intrinsics.{key} is for a depth image, and {key!r} has the shape {column.shape}.")
    if key in episodes.metadata.get("coded_depths", ()):
        raise PfpError(
            f"{key!r} of {episodes.path} holds a video's codes, which are not proportional to distances, so its cloud "
            f"would be bent. Leave dataset.intrinsics.{key} out, and observe it as a depth image."
        )
    fx, fy, cx, cy = map(float, settings.intrinsics[key])
    if not (0 < cx < size[1] and 0 < cy < size[0]):
        raise PfpError(
            f"dataset.intrinsics.{key} puts the optical centre at x={cx:g}, y={cy:g}, outside the image of {size[1]} "
            f"by {size[0]} pixels. Give [fx,fy,cx,cy] in the pixels of the stored images."
        )
    if key not in settings.depth_scale and column.dtype.kind != "f":
        raise PfpError(
            f"{key!r} holds whole numbers, so its cloud needs their unit in metres. For millimetres, set "
            f"dataset.depth_scale.{key}=0.001."
        )
    require_readings(episodes, key)
    pose = tuple(np.ravel(settings.extrinsics[key])[:12].astype(float).tolist()) if key in settings.extrinsics else None
    return DepthCamera(size, (fx, fy, cx, cy), float(settings.depth_scale.get(key, 1)), pose)


def _find_color_key(episodes: Episodes, cloud: Observation) -> str:
    """Name the column that holds a cloud's colours, which may be the cloud's."""
    key = cloud.key
    if cloud.depth_camera:
        raise PfpError(
            f"A cloud that is made from the depth image {key!r} has no colours. Set dataset.use_pc_color=false."
        )
    *points, n_channels = episodes.require(key).shape
    if n_channels == 6:
        return key
    color_key = color_column_of(key)
    if not episodes.has(color_key) or episodes.require(color_key).shape != (*points, 3):
        raise PfpError(
            f"{episodes.path}: colours need 6 values a point in {key!r}, or the column {color_key!r}. To do without "
            "them, set dataset.use_pc_color=false."
        )
    return color_key


def points_of(cloud: Observation, steps: NDArray) -> NDArray:
    """Return the (step, point, 3 or more) points of an arranged column. A pixel without a reading gives NaN."""
    camera = cloud.depth_camera
    if camera is None:
        return steps
    depths = steps[..., 0].astype(np.float32)
    return unproject(np.where(is_valid(depths), depths * camera.scale, np.nan), camera.intrinsics, camera.pose)


def thin_clouds(clouds: NDArray, observation: Observation) -> NDArray:
    """Apply the observation's sampler to (b, point, c) clouds from `clean_clouds`, and pad the result with NaN too."""
    if observation.sampler == "random" and not observation.depth_camera:
        return clouds
    n_clouds, n_points, n_channels = clouds.shape
    if observation.sampler == "farthest":
        n_points = observation.shape[0]
    elif observation.depth_camera:
        n_points = min(n_points, max(_KEPT_PIXELS, observation.shape[0]))

    thinned = np.full((n_clouds, n_points, n_channels), np.nan, np.float32)
    for index, cloud in enumerate(clouds):
        real_points = cloud[~np.isnan(cloud[:, 0])]
        kept = thin_by_voxels(real_points, observation.voxel_size) if observation.voxel_size else real_points
        if observation.sampler == "farthest":
            kept = farthest_point_sample(kept, n_points)
        elif len(kept) > n_points:
            kept = resize_evenly(kept, n_points)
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
