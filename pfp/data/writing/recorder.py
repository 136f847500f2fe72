"""Recording episodes from a user's own robot."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import ArrayLike, NDArray

from pfp.core.errors import PfpError, require_choice, require_format
from pfp.core.storage import create_new, lock_path, read_json
from pfp.data.episodes import Column
from pfp.data.formats.zarr_buffer import FORMAT_VERSION, RECORDED
from pfp.data.kinds import KINDS
from pfp.data.writing.writer import ZarrWriter

_COLUMN_NAME = re.compile(r"\w[\w .-]*")  # It becomes the name of a folder.


class Recorder:
    """A writer of demonstrations, one step at a time, into a zarr replay buffer.

    Steps wait in memory, so `add` does not slow the control loop. Once `end_episode` returns, the episode survives the
    death of the process. Leaving a `with` block ends the open episode, unless an exception cut it short.

    Args:
        path: Where to create the buffer. If a Recorder left one there, episodes are added to it.
        control_hz: The steps a second, which are stored with the data.
        names: By column, the name of each entry of a vector, such as its motor. `pfp run` matches a robot by them.
        kinds: By column, `vector`, `image`, `depth` or `cloud`, so that no command needs `dataset.kinds`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        control_hz: float | None = None,
        names: Mapping[str, Sequence[str]] | None = None,
        kinds: Mapping[str, str] | None = None,
    ) -> None:
        self._kinds = dict(kinds or {})
        for key, kind in self._kinds.items():
            require_choice(f"kinds[{key!r}]", kind, KINDS)
        self._path = Path(path).expanduser()
        self._names = {key: list(entries) for key, entries in (names or {}).items()}
        if not (self._path / ".zattrs").exists():
            stated = {key: facts for key, facts in {"names": self._names, "kinds": self._kinds}.items() if facts}
            metadata = {RECORDED: True, "control_hz": control_hz, **stated}
            create_new(self._path, lambda partial: ZarrWriter.create(partial, metadata))
        self._check_recording(control_hz)

        self._lock = FileLock(lock_path(self._path), thread_local=False)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise PfpError(f"Another Recorder is writing to {self._path}.") from None
        try:
            self._writer = ZarrWriter(self._path)
        except BaseException:
            self._lock.release()
            raise
        self._steps: list[dict[str, NDArray]] = []

    def _check_recording(self, control_hz: float | None) -> None:
        """Refuse to add to a store that no Recorder wrote, or that was recorded at another rate."""
        metadata = read_json(self._path / ".zattrs")
        if not metadata.get(RECORDED):
            raise PfpError(f"{self._path} was not written by a Recorder, so nothing is added to it. Use a new path.")
        require_format(metadata.get("pfp_format_version"), FORMAT_VERSION, self._path)
        if control_hz not in (None, metadata["control_hz"]):
            raise PfpError(f"{self._path} was recorded with control_hz={metadata['control_hz']}, not {control_hz}.")
        if self._names and self._names != metadata.get("names"):
            raise PfpError(f"{self._path} was recorded with the names {metadata.get('names')}, not {self._names}.")
        if self._kinds and self._kinds != metadata.get("kinds"):
            raise PfpError(f"{self._path} was recorded with the kinds {metadata.get('kinds')}, not {self._kinds}.")

    def __len__(self) -> int:
        """Count the finished episodes."""
        return self._writer.episode_count

    def add(self, observation: Mapping[str, ArrayLike], action: ArrayLike | None = None) -> None:
        """Add one step to the open episode. Every step must have the same columns and shapes.

        Args:
            observation: What the robot observed, by column name.
            action: The action that the robot was sent *after* that observation.
        """
        self._steps.append(self._checked_step(observation, action))

    @property
    def open_steps(self) -> int:
        """How many steps have been added since the last `end_episode`."""
        return len(self._steps)

    def require_fit(self, observation: Mapping[str, ArrayLike], action: ArrayLike | None = None) -> None:
        """Refuse a step that `add` would refuse, without adding it."""
        self._checked_step(observation, action)

    def _checked_step(self, observation: Mapping[str, ArrayLike], action: ArrayLike | None) -> dict[str, NDArray]:
        if not self._lock.is_locked:
            raise PfpError("This Recorder is closed.")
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
        return step

    def _require_same_columns(self, step: dict[str, NDArray]) -> None:
        columns = self._recorded_columns() or _columns_of(step)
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

    def _recorded_columns(self) -> dict[str, Column]:
        """Describe the columns that the recording's first step fixed. Before that step there are none."""
        if self._writer.arrays:
            return {name: Column(array.shape[1:], array.dtype) for name, array in self._writer.arrays.items()}
        if self._steps:
            return _columns_of(self._steps[0])
        return {}

    def end_episode(self, **attributes: str | float | bool) -> None:
        """Write the steps since the last call. If that fails they are kept, and it can be called again.

        `attributes` are stored with the episode, such as `instruction="Open the drawer."` or `success=True`.
        """
        if not self._steps:
            raise PfpError("The episode has no steps: call `add` first.")
        stored = {name: _to_checked_attribute(name, value) for name, value in attributes.items()}
        episode = {}
        for name in self._steps[0]:
            episode[name] = np.stack([step[name] for step in self._steps])
        try:
            self._writer.describe_open_episode(stored)
            self._writer.add_episode(episode)
        except BaseException:
            self._writer.drop_open_episode()
            raise
        self._steps = []

    def discard_episode(self) -> None:
        """Forget the steps since the last `end_episode`."""
        self._steps = []

    def close(self) -> None:
        """End the open episode, if there is one, and let another Recorder in."""
        if self._steps:
            self.end_episode()
        self._lock.release()

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            self.discard_episode()
        self.close()


def _to_checked_array(name: str, reading: ArrayLike) -> NDArray:
    """Copy one column's reading into an array, and refuse what could not be stored or trained on."""
    array = np.array(reading)
    if not _COLUMN_NAME.fullmatch(name) or array.dtype.kind not in "fiub":
        raise PfpError(f"A column needs a plain name and numbers, but {name!r} holds {array.dtype}.")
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
