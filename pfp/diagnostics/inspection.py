"""A dataset's columns in figures and pictures."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.randomness import position_keys
from pfp.data.columns import image_reader, kind_of
from pfp.data.episodes import Episodes
from pfp.data.inference import names_of_kind
from pfp.data.sampling.windows import OBS_PREFIX, Windows
from pfp.evaluation.frame_checks import camera_faults
from pfp.evaluation.pictures import draw_clouds, draw_frames, draw_traces
from pfp.geometry.clouds import clean_clouds

SAMPLED_EPISODES = 20  # For the range of a cloud or an image, one frame of each.
_PICTURED = 4
_TRACED_STEPS, _TRACED_COLUMNS = 2000, 64


@dataclass
class Range:
    """The least and greatest finite value of each of a vector's columns, a cloud's axes or an image's channels."""

    low: NDArray
    high: NDArray


def _spread(count: int, among: int) -> list[int]:
    return np.unique(np.linspace(0, among - 1, count).astype(int)).tolist()


def column_range(episodes: Episodes, name: str) -> Range | None:
    """Of all steps for a vector, and of a sample for the rest. None for what is not numbers."""
    column = episodes.require(name)
    if column.dtype.kind not in "fiub" or 0 in column.shape:
        return None
    kind, lows, highs = kind_of(column), [], []
    for episode in range(len(episodes)) if kind == "vector" else _spread(SAMPLED_EPISODES, len(episodes)):
        last = int(episodes.lengths[episode]) - 1  # The last frame, since that is what a cut-off file lacks.
        for start, stop in episodes.blocks(name, episode) if kind == "vector" else [(last, last + 1)]:
            values = episodes.read(name, episode, start, stop)
            values = values.reshape({"vector": (len(values), -1), "cloud": (-1, values.shape[-1])}.get(kind, (-1, 1)))
            lows.append(np.fmin.reduce(values).astype(np.float64))
            highs.append(np.fmax.reduce(values).astype(np.float64))
    return Range(np.fmin.reduce(lows), np.fmax.reduce(highs))


class Pictures:
    """Draws some of a dataset's training windows into `folder`. Iterating yields a line about each picture."""

    def __init__(self, episodes: Episodes, windows: Windows, folder: Path, prefix: str = "") -> None:
        self._episodes, self._windows, self._folder, self._prefix = episodes, windows, folder, prefix
        indices = np.array(_spread(_PICTURED + 2, len(windows)))
        indices = indices[1:-1] if len(indices) > 2 else indices
        self._places = [(windows.episodes[number], step) for number, step in zip(*windows.locate(indices), strict=True)]
        self._labels = [f"episode {episode}, step {step}" for episode, step in self._places]
        self._batch = windows.gather(indices, position_keys(0, indices))
        self.warnings: list[str] = []

    def _path(self, kind: str, key: str) -> Path:
        stem = f"{self._prefix}{kind}-{re.sub(r'[^A-Za-z0-9_.-]', '_', key)}"
        return self._folder / f"{stem}{'_' * len(list(self._folder.glob(f'{stem}*.png')))}.png"

    def __iter__(self) -> Iterator[str]:
        yield self._actions()
        yield from (self._cloud(item.key, item.shape[0]) for item in self._windows.spec.of_kind("cloud"))
        yield from self._images()

    def _actions(self) -> str:
        windows, traces = self._windows, {}
        for number in _spread(_PICTURED, len(windows.episodes)):
            one = Windows(windows.table, [windows.episodes[number]], windows.spec)
            steps = np.arange(0, len(one), math.ceil(len(one) / _TRACED_STEPS))
            targets = one.gather(steps, position_keys(0, steps), only=())["action"][:, 0, :_TRACED_COLUMNS]
            traces[one.episodes[0]] = steps, targets
        path = self._path("targets", windows.spec.action_key)
        draw_traces(traces, f"The first target of each window, from {windows.spec.action_key}", path)
        return str(path)

    def _cloud(self, key: str, count: int) -> str:
        table, stored, kept = self._windows.table, [], []
        for episode, step in self._places:
            stored.append(clean_clouds(self._episodes.read(key, episode, step, step + 1))[0])
            kept.append(table.columns[key][np.array([table.first_rows[episode] + step])][0])
        real, inside = (np.mean([np.isfinite(cloud[:, 0]).sum() for cloud in clouds]) for clouds in (stored, kept))
        title = f"{key}: the crop keeps {inside / real:.0%} of {real:.0f} points, and {count} are drawn"
        path = self._path("cloud", key)
        draw_clouds(stored, list(self._batch[OBS_PREFIX + key][:, -1]), self._labels, title, path)
        return f"{path} ({title})"

    def _images(self) -> Iterator[str]:
        cameras = {}
        for key in names_of_kind(self._episodes, "image"):
            try:
                read = image_reader(self._episodes, key)
                cameras[key] = [read(episode, step, step + 1)[0] for episode, step in self._places]
            except PfpError as error:
                self.warnings.append(str(error))
                continue
            path, is_observed = self._path("frames", key), key in self._windows.spec.keys
            draw_frames(cameras[key], self._labels, key + ("" if is_observed else " (not observed)"), path)
            yield str(path)
        for index, (episode, _) in enumerate(self._places):
            self.warnings += camera_faults(
                {key: frames[index] for key, frames in cameras.items()}, episode, "the dataset"
            )
