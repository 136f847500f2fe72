"""Recording episodes from a user's own robot."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import ArrayLike, NDArray

from pfp.core.errors import PfpError, require_format
from pfp.core.storage import create_new, read_json
from pfp.data.formats.zarr_buffer import FORMAT_VERSION, RECORDED
from pfp.data.writing.writer import ZarrWriter


class Recorder:
    """Writes a zarr replay buffer at `path`, or adds to the one that a Recorder left there.

    Steps wait in memory, so `add` does not slow the control loop. Once `end_episode` returns, the episode survives the
    death of the process. Leaving a `with` block ends the open episode, unless an exception cut it short.
    """

    def __init__(self, path: str | os.PathLike[str], control_hz: float | None = None) -> None:
        self._path = Path(path).expanduser()
        if not (self._path / ".zattrs").exists():
            create_new(self._path, lambda new: ZarrWriter.create(new, {RECORDED: True, "control_hz": control_hz}))
        stored = read_json(self._path / ".zattrs")
        if not stored.get(RECORDED):
            raise PfpError(f"{self._path} was not written by a Recorder, so nothing is added to it. Use a new path.")
        require_format(stored.get("pfp_format_version"), FORMAT_VERSION, self._path)
        if control_hz not in (None, stored["control_hz"]):
            raise PfpError(f"{self._path} was recorded with control_hz={stored['control_hz']}, not {control_hz}.")
        self._lock = FileLock(self._path.with_name(f".{self._path.name}.lock"), thread_local=False)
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

    def __len__(self) -> int:
        """The number of finished episodes."""
        return self._writer.episodes

    def add(self, observation: Mapping[str, ArrayLike], action: ArrayLike | None = None) -> None:
        """One step: what the robot observed, and the action that it was sent *after* that."""
        if not self._lock.is_locked:
            raise PfpError("This Recorder is closed.")
        given = {**observation, **({} if action is None else {"action": action})}
        step = {name: np.array(values) for name, values in given.items()}
        for name, values in step.items():
            if not re.fullmatch(r"\w[\w .-]*", name) or values.dtype.kind not in "fiub":
                raise PfpError(f"A column needs a plain name and numbers, but {name!r} holds {values.dtype}.")
            if values.ndim < 2 and not np.isfinite(values).all():  # Only a cloud may be padded with NaN.
                raise PfpError(f"{name!r} has NaN or infinite values, which training would refuse: {values}.")
            # Python's whole numbers are often a float that happens to be 0, so they must not fix a column's type.
            if values.dtype == np.int64 and not isinstance(given[name], np.ndarray | np.generic):
                step[name] = values.astype(np.float64)
        self._require_same_columns(step)
        self._steps.append(step)

    def _require_same_columns(self, step: dict[str, NDArray]) -> None:
        earlier = {name: (array.shape[1:], array.dtype) for name, array in self._writer.arrays.items()}
        earlier = earlier or {
            name: (values.shape, values.dtype) for name, values in [*self._steps[:1], step][0].items()
        }
        if not step or set(step) != set(earlier):
            raise PfpError(f"This step has the columns {sorted(step)}, but the recording has {sorted(earlier)}.")
        for name, (shape, dtype) in earlier.items():
            fits = np.can_cast(step[name].dtype, dtype, "same_kind" if dtype.kind == "f" else "safe")
            if step[name].shape != shape or not fits:
                raise PfpError(
                    f"{name!r} is {step[name].dtype} of shape {step[name].shape}, but was {dtype} of shape {shape}. "
                    "Pad point clouds to one size with NaN."
                )

    def end_episode(self) -> None:
        """Write the steps since the last call. If that fails they are kept, and it can be called again."""
        if not self._steps:
            raise PfpError("The episode has no steps: call `add` first.")
        try:
            self._writer.add_episode({name: np.stack([step[name] for step in self._steps]) for name in self._steps[0]})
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
