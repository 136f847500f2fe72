"""A dataset's columns in figures and pictures."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.randomness import rng_keys_at
from pfp.core.spec import Observation
from pfp.data.columns import classify, names_of_kind
from pfp.data.episodes import Episodes
from pfp.data.kinds import KINDS, kind_of
from pfp.data.kinds.cloud import points_of
from pfp.data.kinds.image import image_reader
from pfp.data.sampling.windows import OBS_PREFIX, Windows
from pfp.evaluation.frame_checks import camera_faults
from pfp.evaluation.pictures import Trace, draw_clouds, draw_frames, draw_traces
from pfp.evaluation.spacing import evenly_spaced
from pfp.geometry.clouds import clean_clouds

SAMPLED_EPISODES = 20  # For the range of a cloud or an image, one frame of each.
_NUM_EXAMPLES = 4  # Of windows or episodes in a picture.
_MAX_TRACED_STEPS = 2000
_MAX_TRACED_COLUMNS = 64


@dataclass(frozen=True)
class ColumnRange:
    """The least and greatest value, NaN aside, of each of a vector's columns, a cloud's axes, or a whole image."""

    low: NDArray
    high: NDArray


def column_range(episodes: Episodes, name: str) -> ColumnRange | None:
    """Measure a vector's range over all steps, and another column's over a sample. None if it holds no numbers."""
    column = episodes.require(name)
    if column.dtype.kind not in "fiub" or 0 in column.shape:
        return None
    lows = []
    highs = []
    for rows in _read_as_rows(episodes, name):
        lows.append(np.fmin.reduce(rows).astype(np.float64))
        highs.append(np.fmax.reduce(rows).astype(np.float64))
    return ColumnRange(np.fmin.reduce(lows), np.fmax.reduce(highs))


def _read_as_rows(episodes: Episodes, name: str) -> Iterator[NDArray]:
    """Read a column in 2D blocks, whose second axis has an entry for each range to measure."""
    reading = classify(episodes, name)
    kind = KINDS[reading.kind.value] if reading.kind else reading.candidates[-1]
    if not kind.is_sensor:
        for episode in range(len(episodes)):
            for start, stop in episodes.blocks(name, episode):
                yield kind.range_rows(episodes.read(name, episode, start, stop))
        return
    for episode in evenly_spaced(SAMPLED_EPISODES, among=len(episodes)):
        length = int(episodes.lengths[episode])
        yield kind.range_rows(episodes.read(name, episode, length - 1, length))  # It is what a cut-off file lacks.


class DatasetPictures:
    """Pictures of some of a dataset's training windows. Iterating draws them, and yields a line about each.

    Args:
        folder: Where the pictures go, with `prefix` before their names.

    Attributes:
        warnings: What was found wrong with the cameras while drawing.
    """

    def __init__(self, episodes: Episodes, windows: Windows, folder: Path, prefix: str = "") -> None:
        self._episodes = episodes
        self._windows = windows
        self._folder = folder
        self._prefix = prefix
        self.warnings: list[str] = []

        indices = np.array(evenly_spaced(_NUM_EXAMPLES + 2, among=len(windows)))
        if len(indices) > 2:
            indices = indices[1:-1]  # The first and last windows are mostly padding.
        positions, steps = windows.locate(indices)
        self._examples = [(windows.episodes[position], step) for position, step in zip(positions, steps, strict=True)]
        self._labels = [f"episode {episodes.numbers[episode]}, step {step}" for episode, step in self._examples]
        self._batch = windows.gather(indices, rng_keys_at(0, indices))

    def __iter__(self) -> Iterator[str]:
        yield self._draw_targets()
        for cloud in self._windows.spec.of_kind("cloud"):
            yield self._draw_cloud(cloud)
        for depth in self._windows.spec.of_kind("depth"):
            yield self._draw_depths(depth.key)
        yield from self._draw_cameras()

    def _new_path(self, kind: str, key: str) -> Path:
        safe_key = re.sub(r"[^A-Za-z0-9_.-]", "_", key)
        stem = f"{self._prefix}{kind}-{safe_key}"
        namesakes = list(self._folder.glob(f"{stem}*.png"))  # Two keys can have the same safe name.
        padding = "_" * len(namesakes)
        return self._folder / f"{stem}{padding}.png"

    def _draw_targets(self) -> str:
        spec = self._windows.spec
        traces = []
        slots = np.unique(self._windows.locate(np.arange(len(self._windows)))[0])  # An episode may have no window.
        for slot in slots[evenly_spaced(_NUM_EXAMPLES, among=len(slots))]:
            episode = self._windows.episodes[slot]
            windows = Windows(self._windows.table, [episode], spec)
            indices = np.arange(0, len(windows), math.ceil(len(windows) / _MAX_TRACED_STEPS))
            batch = windows.gather(indices, rng_keys_at(0, indices), only=())
            targets = batch["action"][:, 0, :_MAX_TRACED_COLUMNS]
            traces.append(Trace(self._episodes.numbers[episode], batch["step"], targets))
        names = self._windows.table.names.get(spec.action_key)
        path = self._new_path("targets", spec.action_key)
        draw_traces(traces, f"The first target of each window, from {spec.action_key}", path, names)
        return str(path)

    def _draw_depths(self, key: str) -> str:
        depths = np.ma.masked_equal(self._batch[OBS_PREFIX + key][:, -1], 0)
        missing = 1 - depths.count() / depths.size
        title = f"{key}: from {depths.min():.4g} to {depths.max():.4g}, and {missing:.0%} without a reading"
        path = self._new_path("depths", key)
        draw_frames(list(depths), self._labels, title, path)
        return f"{path} ({title})"

    def _draw_cloud(self, cloud: Observation) -> str:
        key = cloud.key
        table = self._windows.table
        stored = []
        cropped = []
        for episode, step in self._examples:
            raw = kind_of(cloud).arranged(cloud, self._episodes.read(key, episode, step, step + 1))
            stored.append(clean_clouds(points_of(cloud, raw))[0])
            row = table.first_rows[episode] + step
            cropped.append(table.columns[key][np.array([row])][0])
        stored_size = _mean_size(stored)
        share_kept = _mean_size(cropped) / stored_size
        title = f"{key}: the crop keeps {share_kept:.0%} of {stored_size:.0f} points, and {cloud.shape[0]} are drawn"
        path = self._new_path("cloud", key)
        received = list(self._batch[OBS_PREFIX + key][:, -1])
        draw_clouds(stored, received, self._labels, title, path)
        return f"{path} ({title})"

    def _draw_cameras(self) -> Iterator[str]:
        frames_by_camera = {}
        for key in names_of_kind(self._episodes, "image"):
            try:
                read_frames = image_reader(self._episodes, key)
                frames_by_camera[key] = [read_frames(episode, step, step + 1)[0] for episode, step in self._examples]
            except PfpError as error:
                self.warnings.append(str(error))
                continue
            path = self._new_path("frames", key)
            title = key if key in self._windows.spec.keys else f"{key} (not observed)"
            draw_frames(frames_by_camera[key], self._labels, title, path)
            yield str(path)
        for index, (episode, _) in enumerate(self._examples):
            frames_of_step = {key: frames[index] for key, frames in frames_by_camera.items()}
            self.warnings += camera_faults(frames_of_step, self._episodes.numbers[episode], "the dataset")


def _mean_size(clouds: Sequence[NDArray]) -> float:
    """Count the points of (point, 3 or 6) clouds that are padded with NaN, and average the counts."""
    return np.mean([np.isfinite(cloud[:, 0]).sum() for cloud in clouds])
