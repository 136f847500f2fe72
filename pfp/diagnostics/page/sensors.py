"""Cameras, depth images and clouds on the page. Each writes what static/cameras.js or static/clouds.js plays."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from einops import rearrange
from matplotlib import colormaps
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.spec import Observation, Spec
from pfp.data.columns import kind_name, observable_columns
from pfp.data.formats.libraries import load_library
from pfp.data.kinds import KINDS
from pfp.data.kinds.base import Reader
from pfp.data.kinds.cloud import points_of
from pfp.data.kinds.depth import as_pictures, is_valid
from pfp.data.kinds.image import image_reader
from pfp.data.settings import DatasetSettings
from pfp.diagnostics.page.listing import ListedDataset
from pfp.diagnostics.page.scripts import packed
from pfp.diagnostics.page.stored_videos import StoredVideo, StoredVideos
from pfp.evaluation.spacing import evenly_spaced
from pfp.evaluation.video import VideoWriter
from pfp.geometry.clouds import clean_clouds, resize_evenly

_LONGEST_SIDE = 480  # Of a copy of one camera.
_COPY_FPS = 25  # The page plays a copy at the dataset's rate, whatever that is.
_SRGB = (
    "colormatrix=smpte170m:colorprim=bt709:transfer=iec61966-2-1"  # Or a browser would guess, and shift the colours.
)
_ENCODER = {"preset": "superfast", "crf": "21", "g": "20", "bf": "0", "x264-params": _SRGB}  # Quick to seek in.
_PROBED_EPISODES = 8
_MAX_POINTS = 2048  # Of one step,
_MAX_EPISODE_POINTS = 2**22  # and of one episode, which the browser holds whole.
_MIN_POINTS = 64
_LEVELS = 2**16 - 1


class Sensor(ABC):
    """One column of one dataset."""

    def __init__(self, dataset: ListedDataset, key: str) -> None:
        self._dataset = dataset
        self._episodes = dataset.episodes
        self.key = key

    def stored_video(self, episode: int) -> StoredVideo | None:
        """Return the dataset's own video of an episode, if a browser can play that."""
        return None

    @abstractmethod
    def copy(self, episode: int, video: Path) -> dict[str, Any]:
        """Read an episode, and describe it to the page. Pictures go to the file `video`, beside the scripts."""


class _Pictures(Sensor):
    caption = ""

    @abstractmethod
    def _frames(self, episode: int, start: int, stop: int) -> NDArray[np.uint8]:
        """Read (step, ..., h, w, 3) RGB pictures."""

    def copy(self, episode: int, video: Path) -> dict[str, Any]:
        load_library("av", "Putting cameras on the page")
        writer = None
        try:
            for start, stop in self._episodes.blocks(self.key, episode):
                frames = self._frames(episode, start, stop)
                scale = min(1, _LONGEST_SIDE / max(frames.shape[-3:-1]))
                writer = writer or VideoWriter(video, _COPY_FPS, _ENCODER, scale)
                for frame in rearrange(frames, "step ... h w c -> step h (... w) c"):
                    writer.add(frame)
        except BaseException:
            if writer:
                writer.discard()
            raise
        assert writer is not None
        writer.finish()
        times = np.arange(self._episodes.lengths[episode] + 1) / _COPY_FPS
        return {"video": video.name, "times": packed(times), "caption": self.caption}


class _Camera(_Pictures):
    @cached_property
    def _read(self) -> Reader:
        return image_reader(self._episodes, self.key)

    @cached_property
    def _videos(self) -> StoredVideos:
        return StoredVideos(self._episodes, self.key)

    def stored_video(self, episode: int) -> StoredVideo | None:
        was_read = self._dataset.cached(self.key, episode, 0, 1) is not None
        return self._videos.find(episode, was_read)

    def _frames(self, episode: int, start: int, stop: int) -> NDArray[np.uint8]:
        cached = self._dataset.cached(self.key, episode, start, stop)
        return self._read(episode, start, stop) if cached is None else cached


class _Depths(_Pictures):
    """Depths in the same colours for all episodes. A pixel without a reading is black."""

    @cached_property
    def _range(self) -> tuple[float, float]:
        readings = []
        for episode in evenly_spaced(_PROBED_EPISODES, among=len(self._episodes)):
            middle = int(self._episodes.lengths[episode]) // 2
            with suppress(PfpError):  # It is reported with its own episode.
                depths = self._episodes.read(self.key, episode, middle, middle + 1).astype(np.float32)
                readings.append(depths[is_valid(depths)])
        if not sum(map(len, readings)):
            return 0, 1
        near, far = np.quantile(np.concatenate(readings), [0.01, 0.99]).tolist()
        return near, far

    @cached_property
    def _palette(self) -> NDArray[np.uint8]:
        return colormaps["viridis_r"](np.arange(256), bytes=True)[:, :3]

    def _frames(self, episode: int, start: int, stop: int) -> NDArray[np.uint8]:
        near, far = self._range
        self.caption = f"yellow {near:.4g}, purple {far:.4g}"
        depths = as_pictures(self._episodes.read(self.key, episode, start, stop))[..., 0].astype(np.float32)
        has_reading = is_valid(depths)
        shares = (np.where(has_reading, depths, near) - near) / ((far - near) or 1)
        return self._palette[(255 * shares.clip(0, 1)).astype(np.uint8)] * has_reading[..., None]


class _Cloud(Sensor):
    """The stored points, before any crop, and with their colours whether or not those are observed."""

    def __init__(self, dataset: ListedDataset, key: str, settings: DatasetSettings) -> None:
        super().__init__(dataset, key)
        self._settings = settings

    @cached_property
    def _cloud(self) -> Observation:
        with suppress(PfpError):  # It has no colours.
            return KINDS["cloud"].describe(self._episodes, self.key, replace(self._settings, use_pc_color=True))
        return KINDS["cloud"].describe(self._episodes, self.key, replace(self._settings, use_pc_color=False))

    def _steps(self, episode: int) -> Iterator[NDArray]:
        """Yield each step's (point, 3 or 6) points, without padding."""
        cloud = self._cloud
        for start, stop in self._episodes.blocks(self.key, episode):
            raw = {key: self._episodes.read(key, episode, start, stop) for key in cloud.raw_keys}
            columns = {key: KINDS["cloud"].arranged(cloud, steps) for key, steps in raw.items()}
            colors = columns[cloud.color_key][..., -3:] / cloud.color_scale if cloud.color_key else None
            for points in clean_clouds(points_of(cloud, columns[self.key]), colors):
                yield points[~np.isnan(points[:, 0])]

    def copy(self, episode: int, video: Path) -> dict[str, Any]:
        length = int(self._episodes.lengths[episode])
        most = min(_MAX_POINTS, max(_MIN_POINTS, _MAX_EPISODE_POINTS // length))
        stored_counts = []
        steps = []
        for points in self._steps(episode):
            stored_counts.append(len(points))
            steps.append(resize_evenly(points, most) if len(points) > most else points)
        points = np.concatenate(steps)
        if not len(points):
            raise self._episodes.fault(self.key, episode, "has no points: all are NaN or zero")

        positions = points[:, :3].astype(np.float64)
        low = positions.min(axis=0)
        high = positions.max(axis=0)
        levels = np.rint((positions - low) / np.where(high > low, high - low, 1) * _LEVELS).astype(np.uint16)
        colors = np.rint(255 * np.nan_to_num(points[:, 3:]).clip(0, 1)).astype(np.uint8)
        typical = math.ceil(np.median(stored_counts))
        return {
            "levels": packed(levels),
            "low": low.tolist(),
            "high": high.tolist(),
            "colors": packed(colors) if colors.size else None,
            "ends": packed(np.cumsum(list(map(len, steps))).astype(np.uint32)),
            "cropBox": self._cloud.crop_box,
            "isInCameraFrame": self._cloud.is_in_camera_frame,
            "caption": f"{most:,} of {typical:,} points" if typical > most else f"{typical:,} points",
        }


def sensors_of(dataset: ListedDataset, spec: Spec, settings: DatasetSettings) -> list[Sensor]:
    """List the cameras, depth images and clouds, with the observed ones first."""
    episodes = dataset.episodes
    kinds = {observation.key: observation.kind for observation in spec.observations if episodes.has(observation.key)}
    for key in observable_columns(episodes):
        kind = kind_name(episodes, key)
        if key not in kinds and kind in ("image", "depth", "cloud"):
            kinds[key] = kind
    sensors: list[Sensor] = []
    for key, kind in kinds.items():
        if kind == "cloud":
            sensors.append(_Cloud(dataset, key, settings))
        elif kind != "vector":
            sensors.append(_Camera(dataset, key) if kind == "image" else _Depths(dataset, key))
    return sensors
