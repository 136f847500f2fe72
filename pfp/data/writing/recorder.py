"""Recording episodes from a user's own robot."""

import json
import logging
import math
import os
import re
import time
import weakref
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import ArrayLike, NDArray

from pfp.core.errors import PfpError, require_choice
from pfp.core.storage import create_new, lock_path, read_json
from pfp.data.column_names import suggests_geometry, suggests_labels
from pfp.data.columns import classify_column
from pfp.data.episodes import Column
from pfp.data.formats.zarr_buffer import LEFT_OPEN, RECORDED, require_known_version
from pfp.data.formats.zarr_videos import has_rgb_axis
from pfp.data.kinds import KINDS
from pfp.data.kinds.image import image_shape
from pfp.data.writing.background import BackgroundWriter
from pfp.data.writing.growing_video import require_encoder
from pfp.data.writing.recording import Recording, cut_short
from pfp.data.writing.writer import ZarrWriter

log = logging.getLogger(__name__)

_COLUMN_NAME = re.compile(r"\w[\w .-]*")  # It becomes the name of a folder.
MAX_EXACT_PIXELS = 128 * 128  # Training sees such an image as it is, and it costs little room.

# How far the writing may fall behind a robot's loop. A kill loses those steps too.
_MAX_BACKLOG_SECONDS = 3
_MAX_BACKLOG_BYTES = 2**29
_SHORT_BACKLOG = 16  # In steps. A program that is no robot's loop waits from there on.
_LIVE_PACE = 1.5  # A program that adds steps this much faster than `control_hz` is no robot's loop.


class Recorder:
    """A writer of demonstrations, one step at a time, into a zarr replay buffer with its cameras as video.

    A thread encodes and writes the steps as they come, so `add` does not slow the control loop. Once `end_episode`
    returns, the episode survives the death of the process. An exception, the interpreter's exit or a kill leaves the
    open episode as a failure with the attribute `stopped_by`. A kill loses its last second or two.

    Args:
        path: Where to create the buffer. If a Recorder left one there, episodes are added to it.
        control_hz: The steps a second, which are stored with the data.
        names: By column, the name of each entry of a vector, such as its motor. `pfp run` matches a robot by them.
        kinds: By column, `vector`, `image`, `depth` or `cloud`, so that no command needs `dataset.kinds`.
        video: The columns to store as H.264, which is lossy. True takes the uint8 RGB cameras of over 128x128 pixels,
            and False none. A dataset keeps the choice of its first episode.
        wait: Whether `add` waits, where it would refuse a step because the writing cannot keep up. It always does for
            a program that is no robot's loop: one without `control_hz`, or much faster.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        control_hz: float | None = None,
        names: Mapping[str, Sequence[str]] | None = None,
        kinds: Mapping[str, str] | None = None,
        *,
        video: bool | Collection[str] = True,
        wait: bool = False,
    ) -> None:
        self._kinds = dict(kinds or {})
        for key, kind in self._kinds.items():
            require_choice(f"kinds[{key!r}]", kind, KINDS)
        self._path = Path(path).expanduser().absolute()  # The program may change its folder while the thread writes.
        self._names = {key: list(entries) for key, entries in (names or {}).items()}
        self._named_videos = None if video is True else {video} if isinstance(video, str) else set(video or ())
        if not (self._path / ".zattrs").exists():
            stated = {key: facts for key, facts in {"names": self._names, "kinds": self._kinds}.items() if facts}
            metadata = {RECORDED: True, "control_hz": control_hz, **stated}
            create_new(self._path, lambda partial: ZarrWriter.create(partial, metadata))
        stored_hz = self._check_recording(control_hz)
        self._live_hz = None if wait else stored_hz

        lock = FileLock(lock_path(self._path), thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise PfpError(f"Another Recorder is writing to {self._path}.") from None
        try:
            self._recording = Recording(self._path)
            self._require_same_videos()
        except BaseException:
            lock.release()
            raise
        if video and (self._recording.video_columns or not len(self)):
            with suppress(PfpError):  # Only a step with a camera needs it, but its import would delay that step.
                require_encoder()
        self._writer = BackgroundWriter(self._recording, lock.release)
        self._open_steps = 0
        self._pauses: deque[float] = deque(maxlen=_SHORT_BACKLOG)  # The caller's time between two steps, in seconds.
        self._returned_at = 0.0
        self._close = partial(_close, self._recording, self._writer, os.getpid())
        self._finalizer = weakref.finalize(self, _close_quietly, self._close, "the program ended")

    def _check_recording(self, control_hz: float | None) -> float | None:
        """Refuse to add to a store that no Recorder wrote, or that was recorded at another rate. Return its rate."""
        metadata = read_json(self._path / ".zattrs")
        if not metadata.get(RECORDED):
            raise PfpError(f"{self._path} was not written by a Recorder, so nothing is added to it. Use a new path.")
        require_known_version(metadata.get("pfp_format_version"), self._path)
        if control_hz not in (None, metadata["control_hz"]):
            raise PfpError(f"{self._path} was recorded with control_hz={metadata['control_hz']}, not {control_hz}.")
        if self._names and self._names != metadata.get("names"):
            raise PfpError(f"{self._path} was recorded with the names {metadata.get('names')}, not {self._names}.")
        if self._kinds and self._kinds != metadata.get("kinds"):
            raise PfpError(f"{self._path} was recorded with the kinds {metadata.get('kinds')}, not {self._kinds}.")
        return metadata["control_hz"]

    def _require_same_videos(self) -> None:
        stored = self._recording.video_columns
        if len(self) and self._named_videos not in (None, stored):
            raise PfpError(f"{self._path} was recorded with video={sorted(stored)}. Pass that, or use a new path.")

    def __len__(self) -> int:
        """Count the finished episodes."""
        return self._recording.episode_count

    def add(self, observation: Mapping[str, ArrayLike], action: ArrayLike | None = None) -> None:
        """Add one step to the open episode. Every step must have the same columns and shapes.

        It raises `PfpError`, and adds nothing, if the disk is full or the writing is seconds behind a robot's loop.

        Args:
            observation: What the robot observed, by column name.
            action: The action that the robot was sent *after* that observation.
        """
        if self._open_steps:
            self._pauses.append(time.monotonic() - self._returned_at)
        step = self._checked_step(observation, action)
        if not self._recording.columns:
            self._recording.fix_columns(_columns_of(step), self._video_columns(step))
        self._make_room(step)
        columns = self._recording.columns
        self._writer.put({name: step[name].astype(column.dtype, copy=False) for name, column in columns.items()})
        self._open_steps += 1
        self._returned_at = time.monotonic()

    def _make_room(self, step: Mapping[str, NDArray]) -> None:
        backlog = self._writer.backlog
        if backlog < _SHORT_BACKLOG:
            return
        if not self._live_hz or _LIVE_PACE * self._live_hz * sum(self._pauses) < len(self._pauses):
            self._writer.wait_for_backlog(_SHORT_BACKLOG // 2)
            return
        step_bytes = sum(array.nbytes for array in step.values())
        if backlog >= _MAX_BACKLOG_SECONDS * self._live_hz or backlog * step_bytes >= _MAX_BACKLOG_BYTES:
            raise PfpError(
                f"Recording to {self._path} cannot keep up with {self._live_hz:g} steps a second: {backlog} steps "
                "wait to be written. They are kept, but this one is not. Record smaller images or fewer cameras, or "
                "to a faster disk. If no robot waits for this loop, pass wait=True to the Recorder."
            )

    @property
    def columns(self) -> Mapping[str, Column]:
        """The shape and type that each column has in the dataset. A new one has none until its first step."""
        return self._recording.columns

    @property
    def open_steps(self) -> int:
        """How many steps have been added since the last `end_episode`."""
        return self._open_steps

    def require_fit(self, observation: Mapping[str, ArrayLike], action: ArrayLike | None = None) -> None:
        """Refuse a step that `add` would refuse, without adding it."""
        self._checked_step(observation, action)

    def _checked_step(self, observation: Mapping[str, ArrayLike], action: ArrayLike | None) -> dict[str, NDArray]:
        if not self._finalizer.alive:
            raise PfpError("This Recorder is closed.")
        self._writer.require_ready()
        readings = dict(observation)
        if action is not None:
            if "action" in readings:
                raise PfpError("The observation has a column called 'action' too, and one would be lost. Rename it.")
            readings["action"] = action
        step = {name: _to_checked_array(name, reading) for name, reading in readings.items()}
        self._require_same_columns(step)
        for name, entries in self._names.items():
            if name not in step or step[name].size != len(entries):
                raise PfpError(f"names lists {len(entries)} entries of {name!r}, which this step does not have.")
        columns = _columns_of(step)
        for name, kind in self._kinds.items():
            if name not in step or not KINDS[kind].fits(columns[name]):
                raise PfpError(f"kinds says that {name!r} is {KINDS[kind].noun}, and this step has no such column.")
        if self._recording.video_columns if self._recording.columns else self._video_columns(step):
            require_encoder()
        return step

    def _require_same_columns(self, step: dict[str, NDArray]) -> None:
        columns = self._recording.columns or _columns_of(step)
        if not step or set(step) != set(columns):
            raise PfpError(f"This step has the columns {sorted(step)}, but the recording has {sorted(columns)}.")
        for name, column in columns.items():
            array = step[name]
            # A float column may round what it is given. An integer column must hold it exactly.
            can_store = np.can_cast(array.dtype, column.dtype, "same_kind" if column.dtype.kind == "f" else "safe")
            if array.shape != column.shape or not can_store:
                raise PfpError(
                    f"{name!r} is {array.dtype} of shape {array.shape}, but was {column.dtype} of shape "
                    f"{column.shape}. Pad point clouds to one size with NaN."
                )

    def _video_columns(self, first_step: Mapping[str, NDArray]) -> set[str]:
        """Choose the columns of a new dataset that are stored as video."""
        possible = {name for name, column in _columns_of(first_step).items() if _fits_video(column)}
        if self._named_videos is None:
            return {name for name in possible if _is_large_camera(name, first_step[name], self._kinds.get(name))}
        for name in sorted(self._named_videos - possible):
            raise PfpError(f"video lists {name!r}, but this step has no such column of uint8 RGB images.")
        return self._named_videos

    def end_episode(self, **attributes: str | float | bool) -> None:
        """Finish the episode of the steps since the last call. If that fails they are kept, and it can be called again.

        `attributes` are stored with the episode, such as `instruction="Open the drawer."` or `success=True`.
        """
        if not self._open_steps:
            raise PfpError("The episode has no steps: call `add` first.")
        stored = {name: _to_checked_attribute(name, value) for name, value in attributes.items()}
        self._end(partial(self._recording.finish, stored))

    def discard_episode(self) -> None:
        """Delete the steps since the last `end_episode`."""
        if self._open_steps:
            self._end(partial(self._recording.discard), drops_steps=True)

    def _end(self, ending: Callable[[], None], drops_steps: bool = False) -> None:
        steps = self._open_steps
        self._open_steps = 0  # The thread ends the episode even if Ctrl-C ends the wait.
        try:
            self._writer.end(ending, drops_steps)
        except PfpError:
            self._open_steps = steps
            raise

    def close(self) -> None:
        """Keep any open episode, marked by `stopped_by` but not as a failure, and let another Recorder in."""
        if self._finalizer.detach():
            self._open_steps = 0
            self._close({"stopped_by": LEFT_OPEN})

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        elif self._finalizer.detach():
            self._open_steps = 0
            has_words = isinstance(error, Exception) and str(error)  # A SystemExit holds only its code.
            _close_quietly(self._close, has_words or type(error).__name__)


def _close(recording: Recording, writer: BackgroundWriter, owner: int, attributes: Mapping[str, Any]) -> None:
    """Finish any open episode with `attributes`, and free the store."""
    if os.getpid() == owner:  # A forked process has the Recorder, but not its thread.
        writer.close(partial(recording.finish, attributes))


def _close_quietly(close: Callable[[Mapping[str, Any]], None], cause: str) -> None:
    """Close a Recorder whose episode `cause` cut short. A failure to write must not hide that cause."""
    try:
        close(cut_short(cause))
    except PfpError as error:
        log.error("%s", error)


def _fits_video(column: Column) -> bool:
    return column.dtype == np.uint8 and has_rgb_axis(column.shape) and KINDS["image"].fits(column)


def _is_large_camera(name: str, first_step: NDArray, stated_kind: str | None) -> bool:
    """Depths and labels may be packed into the shape of an image too, and must stay exact."""
    column = Column(first_step.shape, first_step.dtype)
    found = classify_column(name, column, lambda: first_step).kind
    is_image = (stated_kind or (found and found.value)) == "image"
    is_large = math.prod(image_shape(column)[-3:-1]) > MAX_EXACT_PIXELS
    return is_image and is_large and not suggests_geometry(name) and not suggests_labels(name)


def _to_checked_array(name: str, reading: ArrayLike) -> NDArray:
    """Copy one column's reading into an array, and refuse what could not be stored or trained on."""
    array = np.array(reading)
    if not _COLUMN_NAME.fullmatch(name):
        raise PfpError(f"A column needs a plain name, of letters, digits, spaces and _ . -, but one is {name!r}.")
    if array.dtype.kind not in "fiub":
        raise PfpError(f"A column needs numbers, but {name!r} holds {array.dtype}.")
    if array.ndim < 2 and not np.isfinite(array).all():  # Only a cloud or a depth image may hold NaN.
        raise PfpError(f"{name!r} has NaN or infinite values, which training would refuse: {array}.")
    # Python's whole numbers are often a float that happens to be 0, so they must not fix a column's type.
    if array.dtype == np.int64 and not isinstance(reading, np.ndarray | np.generic):
        return array.astype(np.float64)
    return array


def _to_checked_attribute(name: str, value: object) -> object:
    """Turn an episode's attribute into a value that JSON holds, or refuse it."""
    try:
        plain = np.asarray(value).item()
        json.dumps(plain)
    except (TypeError, ValueError):
        raise PfpError(
            f"An episode's attribute is one text, number or boolean, but {name} is {value!r}. The steps are kept: call "
            "`end_episode` again with one such value."
        ) from None
    return plain


def _columns_of(step: Mapping[str, NDArray]) -> dict[str, Column]:
    return {name: Column(array.shape, array.dtype) for name, array in step.items()}
