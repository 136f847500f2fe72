"""The files that the page loads when an episode is opened: a script with its plots, and one with copies of sensors."""

import reprlib
from itertools import groupby
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError
from pfp.data.episodes import Episodes
from pfp.data.instructions import stored_instructions
from pfp.diagnostics.page.listing import ListedDataset
from pfp.diagnostics.page.plots import Plots
from pfp.diagnostics.page.scripts import packed, write_script
from pfp.diagnostics.page.sensors import Sensor

_MAX_ATTRIBUTES = 30
_MAX_ATTRIBUTE_LENGTH = 300


class EpisodeFiles:
    """Writes one dataset's episodes. The files of one are named after its `row` of the page's table.

    Attributes:
        problems: By episode, why some of its columns cannot be read.
    """

    def __init__(
        self, dataset: ListedDataset, plots: Plots, sensors: list[Sensor], folder: Path, link_videos: bool
    ) -> None:
        self.dataset = dataset
        self.plots = plots
        self.sensors = sensors
        self.problems: dict[int, list[str]] = {}
        self._folder = folder
        self._link_videos = link_videos
        self._links: dict[Path, str] = {}
        self._unlinked: dict[int, list[int]] = {}  # By episode, the sensors that need a copy.

    def needs_copies(self, episode: int) -> bool:
        """Tell whether `write_copies` has anything to add to what `write_plots` wrote."""
        return bool(self._unlinked.get(episode))

    def write_plots(self, episode: int, row: int, chunks: dict[str, Any] | None) -> int:
        """Write an episode's vectors and instructions, link the videos that need no copy, and count the bytes."""
        episodes = self.dataset.episodes
        columns = self.plots.values(episode)
        self.problems[episode] = [column["problem"] for column in columns if "problem" in column]
        linked = [self._link(sensor, episode, f"{row}-{index}") for index, sensor in enumerate(self.sensors)]
        self._unlinked[episode] = [index for index, video in enumerate(linked) if video is None]
        content = {
            "columns": columns,
            "sensors": linked,
            "instructions": instruction_changes(episodes, episode),
            "attributes": _attributes(episodes, episode),
            "chunks": chunks,
        }
        return write_script(self._folder, f"plots-{row}", content)

    def _link(self, sensor: Sensor, episode: int, stem: str) -> dict[str, Any] | None:
        video = sensor.stored_video(episode) if self._link_videos else None
        if video is None:
            return None
        if video.file not in self._links:
            # A hard link would change the file's ctime, by which the cache knows it.
            (self._folder / f"link-{stem}.mp4").symlink_to(video.file.resolve())
            self._links[video.file] = f"link-{stem}.mp4"
        return {"video": self._links[video.file], "times": packed(video.times), "isLinked": True}

    def write_copies(self, episode: int, row: int) -> int:
        """Write the episode's other cameras and its clouds, and count the bytes."""
        copies: list[dict[str, Any] | None] = [None] * len(self.sensors)
        n_bytes = 0
        for index in self._unlinked[episode]:
            video = self._folder / f"copy-{row}-{index}.mp4"
            try:
                copies[index] = self.sensors[index].copy(episode, video)
            except PfpError as error:
                copies[index] = {"problem": str(error)}
                self.problems[episode].append(str(error))
            n_bytes += video.stat().st_size if video.exists() else 0
        return n_bytes + write_script(self._folder, f"copies-{row}", {"sensors": copies})


def instruction_changes(episodes: Episodes, episode: int) -> list[tuple[int, str]]:
    """List the steps at which an episode's instruction changes, each with the new one."""
    try:
        by_step = stored_instructions(episodes, episode)
    except (PfpError, ValueError):  # That matters only to a model that reads them, and training then says so.
        return []
    changes = []
    step = 0
    for text, steps in groupby(by_step):
        changes.append((step, text or ""))
        step += len(list(steps))
    return changes if any(text for _, text in changes) else []


def _attributes(episodes: Episodes, episode: int) -> list[tuple[str, str]]:
    brief = reprlib.Repr()
    brief.maxstring = _MAX_ATTRIBUTE_LENGTH
    attributes = list(episodes.episode_metadata(episode).items())[:_MAX_ATTRIBUTES]
    texts = [(name, brief.repr(value) if isinstance(value, list | dict) else str(value)) for name, value in attributes]
    return [(str(name), text[:_MAX_ATTRIBUTE_LENGTH]) for name, text in texts]
