"""Keeping a copy of a run's folder in S3, from a thread, so that training never waits for an upload."""

import logging
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pfp.core.errors import PfpError
from pfp.core.storage import read_json, remove, write_json
from pfp.runs.folder import RECORD_FILE, RunFolder, checkpoint_step
from pfp.runs.remote.lease import Lease, LostLease
from pfp.runs.remote.restore import checkpoints_among, restore
from pfp.runs.remote.store import Outage, RemoteFolder

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
PATIENCE_AT_START = 120.0  # s that an outage may last before the command gives up.
PATIENCE_AT_END = 600.0
PATIENCE_WHEN_STOPPED = 20.0
_RETIRED_ON_EXTENSION = ("final/", "rollouts/final/")
_LOCAL_ONLY = ("wandb",)

_Result = TypeVar("_Result")
_Version = tuple[int, int]  # Of a local file: its size, and when it was written.


@contextmanager
def mirrored(folder: RunFolder, remote: RemoteFolder) -> Iterator["Mirror"]:
    """Lock the remote copy and restore from it. After the block, wait until it has all that the block wrote."""
    lease = Lease(remote)
    try:
        with_patience(lease.acquire, PATIENCE_AT_START)
        with_patience(remote.abort_unfinished_uploads, PATIENCE_AT_START)
        restored = with_patience(lambda: restore(folder, remote), PATIENCE_AT_START)
        mirror = with_patience(lambda: Mirror(folder, remote, lease, restored), PATIENCE_AT_START)
        try:
            yield mirror
        except Exception:
            mirror.finish_after_a_stop()
            raise
        else:
            mirror.finish(PATIENCE_AT_END)
        finally:
            mirror.stop_polling()
    finally:
        lease.release()


def with_patience(action: Callable[[], _Result], seconds: float) -> _Result:
    """Repeat `action` through an outage of up to `seconds`."""
    deadline = None
    while True:
        try:
            return action()
        except Outage as outage:
            if deadline is None:
                deadline = time.monotonic() + seconds
                log.warning("%s Trying again for up to %d s.", _as_sentence(outage), seconds)
            if time.monotonic() > deadline:
                raise
            time.sleep(POLL_SECONDS)


class Mirror:
    """Uploads the folder whenever it has a new checkpoint or a new record.

    A pass sends the other files first, then the newest checkpoint, and then the record as it was when the pass began.
    So whatever the remote record claims is there, and so are the metrics up to each remote checkpoint.
    """

    def __init__(self, folder: RunFolder, remote: RemoteFolder, lease: Lease, restored: list[str]) -> None:
        self._folder = folder.path
        self._remote = remote
        self._lease = lease
        self._keep = -1
        self._thread: threading.Thread | None = None
        self._is_stopping = threading.Event()

        for leftover in self._folder.glob(".upload*.partial"):  # Of a process that was killed.
            remove(leftover)
        stored = remote.objects()
        self._remote_names = set(stored)
        self._uploaded: dict[str, _Version] = {}
        for name, version in self._local_files().items():
            is_same_checkpoint = (
                checkpoint_step(name) is not None and name in stored and stored[name].size == version[0]
            )
            if name in restored or is_same_checkpoint:
                self._uploaded[name] = version

    def start(self, keep: int) -> None:
        """Begin to upload. The remote copy keeps its `keep` newest checkpoints, or all of them for -1."""
        self._keep = keep
        self._thread = threading.Thread(target=self._poll, name="pfp-mirror", daemon=True)
        self._thread.start()

    def require_lease(self) -> None:
        """Raise if another machine has taken the run over. It does not wait for the store."""
        if self._lease.lost:
            raise self._lease.lost

    def _poll(self) -> None:
        is_failing = False
        while not self._is_stopping.wait(POLL_SECONDS):
            try:
                if is_failing or self._has_news():
                    self._upload_changes()
            except LostLease:
                return
            except (PfpError, OSError) as error:
                if not is_failing:
                    log.warning("%s Training goes on, and the upload is tried again.", _as_sentence(error))
                is_failing = True
                continue
            if is_failing:
                log.info("%s is up to date again.", self._remote.address)
            is_failing = False

    def stop_polling(self) -> None:
        self._is_stopping.set()

    def finish(self, patience: float) -> None:
        """Upload what is left, or raise."""
        if self._thread is None:
            return
        self.stop_polling()
        self._thread.join()
        try:
            with_patience(self._upload_changes, patience)
        except Outage as outage:
            raise PfpError(
                f"{_as_sentence(outage)} The run in {self._folder} is whole. Repeat the command to upload the rest."
            ) from outage

    def finish_after_a_stop(self) -> None:
        """As `finish`, but briefly, and without hiding why the run stopped."""
        try:
            if not (self._lease.lost or self._is_stopping.is_set()):
                self.finish(PATIENCE_WHEN_STOPPED)
        except PfpError as error:
            log.warning("%s", error)

    def _has_news(self) -> bool:
        paths = [self._folder / RECORD_FILE, *self._folder.glob("ep*-rank0.pt")]
        return any(_version_of(path) not in (None, self._uploaded.get(path.name)) for path in paths)

    def _local_files(self) -> dict[str, _Version]:
        versions = {}
        for path in self._folder.rglob("*"):
            relative = path.relative_to(self._folder)
            is_hidden = any(part.startswith(".") for part in relative.parts)
            if is_hidden or relative.parts[0] in _LOCAL_ONLY or path.suffix == ".damaged" or path.is_symlink():
                continue
            version = _version_of(path) if path.is_file() else None
            if version:
                versions[relative.as_posix()] = version
        return versions

    def _upload_changes(self) -> None:
        record_version = _version_of(self._folder / RECORD_FILE)
        if record_version is None:
            return
        # Each file is sent from a copy, since training may replace it, prune it or add to it meanwhile.
        with tempfile.TemporaryDirectory(".partial", ".upload", self._folder) as scratch:
            record = Path(shutil.copy(self._folder / RECORD_FILE, scratch))
            copy = Path(scratch) / "file"
            local = self._local_files()
            checkpoints = checkpoints_among(local)
            if RECORD_FILE not in self._remote_names:  # It is what marks the remote folder as a run.
                self._send_first_record(record, copy)

            for name in local:
                if name != RECORD_FILE and name not in checkpoints:
                    self._send_if_changed(name, local[name], copy)
            if checkpoints and not self._send_if_changed(checkpoints[-1], local[checkpoints[-1]], copy):
                return  # It has been pruned, so the next pass has a newer one.
            if self._uploaded.get(RECORD_FILE) != record_version:
                self._send(RECORD_FILE, record, record_version)
            for name in reversed(checkpoints[:-1]):
                self._send_if_changed(name, local[name], copy)
            self._prune(local, is_finished=read_json(record)["finished"])

    def _send_first_record(self, record: Path, copy: Path) -> None:
        """Send it as that of a run that has saved nothing yet, which is true of the remote copy."""
        write_json(copy, {**read_json(record), "has_checkpoint": False, "finished": False})
        self._send(RECORD_FILE, copy, version=(0, 0))

    def _send_if_changed(self, name: str, version: _Version, copy: Path) -> bool:
        """Return False if the file has gone since it was listed."""
        if self._uploaded.get(name) != version:
            try:
                shutil.copyfile(self._folder / name, copy)
            except FileNotFoundError:
                return False
            self._send(name, copy, version)
        return True

    def _send(self, name: str, file: Path, version: _Version) -> None:
        self._lease.require_held()
        self._remote.upload(name, file, on_progress=self._lease.require_held)
        self._uploaded[name] = version
        self._remote_names.add(name)

    def _prune(self, local: dict[str, _Version], is_finished: bool) -> None:
        """Delete the old checkpoints, and the final model of a run that has since been extended. Nothing else."""
        stale = checkpoints_among(self._remote_names)[: -self._keep] if self._keep > 0 else []
        if not is_finished:
            stale += [name for name in self._remote_names - set(local) if name.startswith(_RETIRED_ON_EXTENSION)]
        for name in stale:
            self._lease.require_held()
            self._remote.delete(name)
            self._remote_names.discard(name)


def _version_of(path: Path) -> _Version | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def _as_sentence(error: Exception) -> str:
    return str(error).rstrip(".") + "."
