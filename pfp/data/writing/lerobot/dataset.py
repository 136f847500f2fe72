"""Writing episodes as a LeRobot dataset, a block of steps at a time."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.data.episodes import Episodes
from pfp.data.formats.lerobot_extras import Extras
from pfp.data.writing.convert import with_progress
from pfp.data.writing.lerobot import naming
from pfp.data.writing.lerobot.features import TEXT, VIDEO, Feature
from pfp.data.writing.lerobot.files import TableFiles, VideoFiles, to_arrow, video_details
from pfp.data.writing.lerobot.meta import Meta
from pfp.data.writing.lerobot.plan import LeRobotOptions, Plan
from pfp.data.writing.lerobot.statistics import Statistics, measure, merge

_BLOCK_NUMBERS = 2**23  # Vectors come to far fewer, so an episode of those is one row group, as in LeRobot's files.
_BOOKKEEPING_TYPES = {naming.TIMESTAMP: "float32", **dict.fromkeys(naming.COUNTERS, "int64")}


def to_lerobot(episodes: Episodes, columns: Sequence[str], path: Path, options: LeRobotOptions) -> None:
    """Write `columns` to a new LeRobot dataset at `path`."""
    plan = Plan(episodes, columns, options)
    plan.announce()
    write_dataset(plan, path, Meta())


def write_dataset(plan: Plan, root: Path, meta: Meta, recording: Mapping[str, Any] | None = None) -> None:
    """Write the planned episodes to new files in `root`, and a `meta/` that lists them after those that `meta` has.

    Args:
        recording: As in `Extras`.
    """
    with ExitStack() as stack:
        writer = _EpisodeWriter(plan, root, meta, stack)
        for episode in with_progress(plan.episodes):
            writer.write(episode)
    meta.write(root, declarations(plan), _fps(plan), plan.episodes.metadata.get("robot_type"))
    vectors_of_one = [name for name, feature in plan.features.items() if feature.shape == (1,)]
    Extras(plan.metadata(), vectors_of_one, recording).write(root)


def declarations(plan: Plan) -> dict[str, Any]:
    """Return the `features` of `meta/info.json`."""
    declared: dict[str, Any] = {}
    for name, feature in plan.features.items():
        names = ["height", "width", "channels"] if feature.is_camera else feature.names
        declared[name] = {"dtype": feature.dtype, "shape": list(feature.shape or [1]), "names": names}
        if feature.dtype == VIDEO:
            declared[name]["info"] = video_details(feature.shape, _fps(plan))
    return declared | {
        name: {"dtype": dtype, "shape": [1], "names": None} for name, dtype in _BOOKKEEPING_TYPES.items()
    }


def _fps(plan: Plan) -> float:
    return plan.rate.numerator if plan.rate.denominator == 1 else float(plan.rate)


class _EpisodeWriter:
    def __init__(self, plan: Plan, root: Path, meta: Meta, stack: ExitStack) -> None:
        """`stack` closes its files."""
        self._plan = plan
        self._meta = meta
        self._in_table = {name: feature for name, feature in plan.features.items() if feature.dtype != VIDEO}
        self._tables = stack.enter_context(closing(TableFiles(root, "data", meta.first_free_file("data"))))
        self._videos = {}
        for name in plan.features:
            if name not in self._in_table:
                videos = VideoFiles(root, f"videos/{name}", meta.first_free_file(f"videos/{name}"), plan.rate)
                self._videos[name] = stack.enter_context(closing(videos))
        self._statistics: dict[str, Statistics] = {}  # Of the open episode.

    def write(self, episode: int) -> None:
        tasks = self._plan.tasks(episode)
        bookkeeping = self._bookkeeping(tasks)
        self._statistics = {}
        for start, stop in _blocks(len(tasks), list(self._in_table.values())):
            columns = {
                name: to_arrow(self._read(name, episode, start, stop), feature.dtype)
                for name, feature in self._in_table.items()
            }
            columns |= {name: to_arrow(steps[start:stop], steps.dtype.name) for name, steps in bookkeeping.items()}
            self._tables.add(columns)
        location = self._tables.end_episode()
        for name, videos in self._videos.items():
            for start, stop in _blocks(len(tasks), [self._plan.features[name]]):
                videos.add(self._read(name, episode, start, stop))
            location |= videos.end_episode()
        self._statistics |= {name: measure(steps, is_camera=False) for name, steps in bookkeeping.items()}
        self._meta.add_episode(tasks, location, self._statistics, self._plan.attributes(episode))

    def _read(self, name: str, episode: int, start: int, stop: int) -> NDArray:
        """Read some steps of a feature, and count them into the episode's statistics."""
        feature = self._plan.features[name]
        steps = feature.read(episode, start, stop)
        if feature.dtype != TEXT:
            self._statistics[name] = merge(self._statistics.get(name), measure(steps, feature.is_camera))
        return steps

    def _bookkeeping(self, tasks: Sequence[str]) -> dict[str, NDArray]:
        steps = np.arange(len(tasks))
        columns = {
            naming.TIMESTAMP: steps / float(self._plan.rate),
            "frame_index": steps,
            "episode_index": np.full(len(tasks), self._meta.total_episodes),
            "index": self._meta.total_frames + steps,
            "task_index": np.array(list(map(self._meta.task_number, tasks))),
        }
        return {name: columns[name].astype(dtype) for name, dtype in _BOOKKEEPING_TYPES.items()}


def _blocks(length: int, features: Sequence[Feature]) -> list[tuple[int, int]]:
    steps = max(1, _BLOCK_NUMBERS // sum(math.prod(feature.shape) for feature in features))
    return [(start, min(start + steps, length)) for start in range(0, length, steps)]
