"""A Recorder's store, which is a valid dataset at every moment.

Twice a second the open episode is *published*: it is stored like any other, with the attributes of one that was
cut short. So a kill leaves nothing to repair, and no reader needs to know of one. The order of the writes is always
the same: those attributes, the videos and rows, the episode's end, and last its true attributes.
"""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.storage import read_json, remove
from pfp.data.episodes import Column
from pfp.data.formats.zarr_buffer import EPISODE_ATTRIBUTES, EPISODE_ENDS, FORMAT_VERSION, VIDEO_FORMAT_VERSION
from pfp.data.formats.zarr_videos import VIDEO_FOLDER, VIDEOS, positions_key, video_key
from pfp.data.writing.growing_array import GrowingArray, replace_json
from pfp.data.writing.growing_video import GrowingVideo
from pfp.data.writing.recovery import StoredRecording

_USUAL_HZ = 30  # The rate at which a video plays if the recording states none.
_KEYFRAME_SECONDS = 2  # By the clock, for a loop that is slower than its stated rate.
_POSITION = Column((), np.dtype(np.int32))


def cut_short(cause: str) -> dict[str, Any]:
    """Return the attributes of an episode that `cause` ended before its time."""
    return {"success": False, "stopped_by": cause}


class Recording:
    """The store at `path`, open for more episodes. One thread at a time may use it.

    `add` only encodes. The methods that write may fail for a full disk, and lose nothing by it: call them again.

    Attributes:
        episode_count: The number of episodes before the open one.
        columns: What a step holds. The first step fixes them, unless its episode is discarded.
        video_columns: Those of them that are stored as video.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._attributes = read_json(path / ".zattrs")
        self._rate = self._attributes["control_hz"] or _USUAL_HZ
        stored = StoredRecording(path, self._attributes)
        self.episode_count = stored.episode_count
        self._first_row = stored.rows
        self._ends = GrowingArray.open(path / EPISODE_ENDS)
        self._arrays = {name: GrowingArray.open(path / key) for name, key in stored.array_keys.items()}
        self.columns = {name: array.column for name, array in self._arrays.items()}
        self.columns |= {name: Column(shape, np.dtype(np.uint8)) for name, shape in stored.video_shapes.items()}
        self.video_columns = set(stored.video_shapes)
        self._meta_file = path / "meta/.zattrs"
        self._meta = read_json(self._meta_file) if self._meta_file.exists() else {}

        stored.set_unfinished_aside()
        self._videos: dict[str, GrowingVideo] = {}
        self.discard()

    def _begin_episode(self) -> None:
        self._videos.clear()
        self._steps = 0
        self._storable_steps = 0  # A video's frames can be written only up to its latest keyframe.
        self._published_steps = 0
        self._keyframe_due_at = 0.0

    def fix_columns(self, columns: Mapping[str, Column], video_columns: Collection[str]) -> None:
        """Say what the steps of a store without episodes hold."""
        self.columns = dict(columns)
        self.video_columns = set(video_columns)
        for name, column in columns.items():
            key, row = (positions_key(name), _POSITION) if name in video_columns else (f"data/{name}", column)
            self._arrays[name] = GrowingArray.new(self.path / key, row)

    def add(self, step: Mapping[str, NDArray]) -> None:
        """Encode one more step of the open episode."""
        if self._steps == 0:
            for name in self.video_columns:
                file = self.path / video_key(name, self.episode_count)
                self._videos[name] = GrowingVideo(file, self.columns[name].shape, self._rate)
        # A reader decodes from the last keyframe on, and a kill loses the steps since then.
        is_late = time.monotonic() >= self._keyframe_due_at
        is_keyframe = is_late or self._steps - self._storable_steps >= min(self._rate, _USUAL_HZ)
        for name, array in self._arrays.items():
            row = self._videos[name].add(step[name], is_keyframe) if name in self._videos else step[name]
            array[self._first_row + self._steps] = row
        if not self._videos:
            self._storable_steps = self._steps + 1
        elif is_keyframe:
            self._storable_steps = self._steps
            self._keyframe_due_at = time.monotonic() + _KEYFRAME_SECONDS
        self._steps += 1

    def write(self) -> None:
        """Free the memory of what can be written already."""
        for array in self._arrays.values():
            array.write_full_chunks()
        for video in self._videos.values():
            video.write()

    def publish(self) -> None:
        """Let the open episode survive a kill, as far as it can be written."""
        if self._storable_steps == self._published_steps:
            return
        if self._published_steps == 0:
            self._describe_open_episode(cut_short("the recording ended abruptly"))
            if self.episode_count == 0:
                self._declare_videos(self.video_columns)
        self.write()
        end = self._first_row + self._storable_steps
        for array in self._arrays.values():
            array.publish(end)
        self._ends[self.episode_count] = end
        self._ends.publish(self.episode_count + 1)
        self._published_steps = self._storable_steps

    def finish(self, attributes: Mapping[str, Any]) -> None:
        """End the open episode, if there is one."""
        if self._steps == 0:
            return
        for video in self._videos.values():
            video.close()
        self._storable_steps = self._steps
        self.publish()
        self._describe_open_episode(attributes)
        self._first_row += self._steps
        self.episode_count += 1
        self._begin_episode()

    def discard(self) -> None:
        """Delete the open episode, if there is one."""
        self._ends.cut(self.episode_count)  # First, so that no reader looks for what is deleted.
        for name, video in self._videos.items():
            video.close()
            remove(self.path / video_key(name, self.episode_count))
        self._cut_arrays()
        self._begin_episode()

    def _cut_arrays(self) -> None:
        if self.episode_count:
            for array in self._arrays.values():
                array.cut(self._first_row)
            return
        for name in self.columns:
            remove(self.path / (VIDEO_FOLDER if name in self.video_columns else "data") / name)
        self._arrays = {}
        self.fix_columns({}, ())
        self._declare_videos(())

    def _declare_videos(self, names: Collection[str]) -> None:
        """A store with videos has a later version, so that a pfp that would miss those columns refuses it."""
        attributes = {key: value for key, value in self._attributes.items() if key != VIDEOS}
        attributes["pfp_format_version"] = VIDEO_FORMAT_VERSION if names else FORMAT_VERSION
        if names:
            attributes[VIDEOS] = {name: list(self.columns[name].shape) for name in sorted(names)}
        if attributes != self._attributes:
            replace_json(self.path / ".zattrs", attributes)
            self._attributes = attributes

    def _describe_open_episode(self, attributes: Mapping[str, Any]) -> None:
        """Store its attributes, over any that a discarded or unfinished episode left."""
        finished: list[Any] = [*self._meta.get(EPISODE_ATTRIBUTES, []), *[{}] * self.episode_count][
            : self.episode_count
        ]
        self._meta[EPISODE_ATTRIBUTES] = [*finished, dict(attributes)]
        replace_json(self._meta_file, self._meta)
