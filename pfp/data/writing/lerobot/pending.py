"""Recording into a LeRobot dataset.

Parquet and plain MP4 files cannot be read until they are closed, so a kill would lose all that they hold. A Recorder
therefore takes the steps, in the folder `NAME.pending` beside the dataset, and they are added afterwards:

1. The new files and a new `meta/` are written into that folder, where they appear all at once as `converted/`.
2. They are moved into the dataset, and `meta/info.json` last.
3. The Recorder's store is deleted, and then the folder.

A kill at any point leaves either a store that still has to be converted, or `converted/` with what still has to be
moved. So the next recording adds each episode exactly once.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from pfp.core.errors import PfpError, counted
from pfp.core.storage import lock_path, read_json, remove, require_free, staged
from pfp.data.corrections import INTERVENTION
from pfp.data.episodes import Column, Episodes
from pfp.data.formats import open_episodes
from pfp.data.formats.lerobot_extras import Extras
from pfp.data.formats.lerobot_meta import read_info
from pfp.data.writing.lerobot.dataset import declarations, write_dataset
from pfp.data.writing.lerobot.meta import Meta
from pfp.data.writing.lerobot.plan import LeRobotOptions, Plan
from pfp.data.writing.recovery import StoredRecording

log = logging.getLogger(__name__)

_ELSEWHERE = "Record to a new path. Training takes both: data_path=[OLD,NEW]."


def pending_folder(root: Path) -> Path:
    root = root.resolve()  # Files are renamed from it into the dataset, so both must be on one disk.
    return root.with_name(f"{root.name}.pending")


class PendingEpisodes:
    """The way into the LeRobot dataset at `root`, which need not exist yet.

    Attributes:
        store: Where a Recorder is to write.
        stored_count: The number of episodes in the dataset.
        columns: What a step held when those were recorded.
    """

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._folder = pending_folder(root)
        self._converted = self._folder / "converted"
        self.store = self._folder / "episodes.zarr"
        self.stored_count = 0
        self.columns: dict[str, Column] = {}
        self._recording: Mapping = {}

    @contextmanager
    def recording(self) -> Iterator["PendingEpisodes"]:
        """Keep others out, and add what is pending both before and after the block, however that ends."""
        if not (self._root / "meta/info.json").exists():
            require_free(self._root)
        self._root.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_path(self._root))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise PfpError(f"Another process is recording to {self._root}.") from None
        try:
            self._add_pending()
            self._read_dataset()
            try:
                yield self
            except BaseException:
                try:
                    self._add_pending()
                except PfpError as error:  # It must not hide why the run ended.
                    log.error("%s", error)
                raise
            self._add_pending()
        finally:
            lock.release()

    def require_same(self, control_hz: float, names: Mapping[str, Sequence[str]]) -> None:
        for key, value in {"control_hz": control_hz, "names": names}.items():
            if self._recording.get(key, value) != value:
                raise PfpError(
                    f"{self._root} was recorded with {key}={self._recording[key]}, not {value}. {_ELSEWHERE}"
                )

    def require_same_columns(self, columns: Mapping[str, Column]) -> None:
        if self.columns and self.columns != columns:
            raise PfpError(f"{self._root} has {_listed(self.columns)}, but a step has {_listed(columns)}. {_ELSEWHERE}")

    def _read_dataset(self) -> None:
        if not (self._root / "meta/info.json").exists():
            return
        extras = Extras.read(self._root)
        if not extras or not extras.recording:
            raise PfpError(f"{self._root} was not recorded by pfp run, so nothing is added to it. {_ELSEWHERE}")
        self._recording = extras.recording
        self.stored_count = extras.recording["episodes"]
        if read_info(self._root).total_episodes != self.stored_count:
            raise PfpError(f"Another program has changed {self._root}, so nothing is added to it. {_ELSEWHERE}")
        stored = extras.recording["columns"]
        self.columns = {name: Column(tuple(shape), np.dtype(dtype)) for name, (dtype, shape) in stored.items()}

    def _add_pending(self) -> None:
        if not self._folder.exists():
            return
        if not any(self.store.name in child.name or child == self._converted for child in self._folder.iterdir()):
            require_free(self._folder)  # It is a user's own, unless it is empty.
        try:
            if not self._converted.exists() and self._pending_count():
                self._convert(open_episodes(self.store))
            if self._converted.exists():
                self._move_in(self._converted / "dataset")
            remove(self.store)
            remove(self._folder)
        except (OSError, PfpError) as error:
            raise PfpError(
                f"The episodes in {self.store} are safe, but could not be added to {self._root}. The next recording "
                f"there tries again. The cause: {error}"
            ) from error

    def _pending_count(self) -> int:
        if not self.store.exists():
            return 0
        return StoredRecording(self.store, read_json(self.store / ".zattrs")).episode_count

    def _convert(self, episodes: Episodes) -> None:
        self._read_dataset()
        log.info(
            "Adding %s to %s. If that is stopped, the next recording does it.",
            counted(len(episodes), "episode"),
            self._root,
        )
        names = episodes.metadata.get("names", {})
        self.require_same(episodes.metadata["control_hz"], names)
        self.require_same_columns(episodes.columns)
        # A recording holds only what the policy observed.
        episodes.metadata["state_keys"] = [name for name in names if name not in ("action", INTERVENTION)]
        plan = Plan(episodes, sorted(episodes.columns), LeRobotOptions(asks_for_kinds=False))
        if not self.stored_count:
            plan.announce()
        elif read_info(self._root).features != declarations(plan):
            raise PfpError(f"their features, {', '.join(plan.features)}, are not those in its meta/info.json.")
        recording = {
            "episodes": self.stored_count + len(episodes),
            "control_hz": episodes.metadata["control_hz"],
            "names": names,
            "columns": {name: [column.dtype.name, column.shape] for name, column in episodes.columns.items()},
        }
        with staged(self._converted) as partial:
            write_dataset(plan, partial / "dataset", Meta.of(self._root) if self.stored_count else Meta(), recording)

    def _move_in(self, new: Path) -> None:
        if not (self._root / "meta/info.json").exists():
            new.replace(self._root)
            return
        files = [file.relative_to(new) for file in new.rglob("*") if file.is_file()]
        # A reader must find nothing listed that is not there yet.
        for file in sorted(
            files, key=lambda file: ("meta" in file.parts[:1], file.name == "info.json", len(file.parts))
        ):
            (self._root / file).parent.mkdir(parents=True, exist_ok=True)
            (new / file).replace(self._root / file)


def _listed(columns: Mapping[str, Column]) -> str:
    return ", ".join(f"{name} {column.dtype} {column.shape}" for name, column in sorted(columns.items()))
