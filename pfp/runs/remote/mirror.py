"""Keeping a copy of a run's folder in S3, from a thread, so that training never waits for an upload."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from pfp.core.errors import Interrupted, PfpError
from pfp.runs.folder import RunFolder
from pfp.runs.remote.connection import Outage
from pfp.runs.remote.lease import Lease, LostLease
from pfp.runs.remote.restore import restore
from pfp.runs.remote.store import RemoteFolder
from pfp.runs.remote.upload import Uploader

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
PATIENCE_AT_START = 120.0  # s that an outage may last before the command gives up.
PATIENCE_AT_END = 600.0
PATIENCE_WHEN_STOPPED = 20.0
_POLLS_BETWEEN_RETRIES = 4

_Result = TypeVar("_Result")


@contextmanager
def mirrored(folder: RunFolder, remote: RemoteFolder) -> Iterator["Mirror"]:
    """Lock the remote copy and restore from it. A block that succeeds must end with `Mirror.finish`."""
    lease = Lease(remote)
    with ExitStack() as held:
        held.callback(remote.connection.close)
        held.callback(lease.release)
        with_patience(remote, lease.acquire)
        with_patience(remote, remote.abort_unfinished_uploads)
        restored = with_patience(remote, lambda: restore(folder, remote))
        uploader = with_patience(remote, lambda: Uploader(folder.path, remote, lease, restored))
        mirror = Mirror(folder, remote, lease, uploader)
        held.callback(mirror.stop_polling)
        try:
            yield mirror
        except Exception:
            mirror.finish_after_a_stop()
            raise


def with_patience(remote: RemoteFolder, action: Callable[[], _Result]) -> _Result:
    """Repeat `action` through an outage at the start of a command."""
    try:
        return _repeated(remote, action, PATIENCE_AT_START)
    finally:
        remote.connection.deadline = math.inf


def _repeated(remote: RemoteFolder, action: Callable[[], _Result], seconds: float) -> _Result:
    """Repeat `action` through an outage of up to `seconds`, or until any earlier deadline of the connection."""
    connection = remote.connection
    is_reported = False
    while True:
        try:
            return action()
        except Outage as outage:
            connection.give_up_in(seconds - connection.seconds_silent)
            seconds_left = connection.deadline - time.monotonic()
            if seconds_left <= 0:
                raise
            if not is_reported:
                log.warning("%s Trying again for up to %d s.", _as_sentence(outage), math.ceil(seconds_left))
            is_reported = True
            time.sleep(POLL_SECONDS)


class Mirror:
    """Uploads the folder whenever it has a new checkpoint or a new record."""

    def __init__(self, folder: RunFolder, remote: RemoteFolder, lease: Lease, uploader: Uploader) -> None:
        self._folder = folder.path
        self._remote = remote
        self._lease = lease
        self._uploader = uploader
        self._thread: threading.Thread | None = None
        self._is_stopping = threading.Event()

    def start(self, keep: int) -> None:
        """Begin to upload. The remote copy keeps its `keep` newest checkpoints, or all of them for -1."""
        self._uploader.keep = keep
        self._thread = threading.Thread(target=self._poll, name="pfp-mirror", daemon=True)
        self._thread.start()

    def require_lease(self) -> None:
        """Raise if another machine has taken the run over. It does not wait for the store."""
        if self._lease.lost:
            raise self._lease.lost

    def _poll(self) -> None:
        is_failing = False
        while not self._is_stopping.wait(POLL_SECONDS * (_POLLS_BETWEEN_RETRIES if is_failing else 1)):
            try:
                if is_failing or self._uploader.has_news():
                    self._uploader.upload_changes()
            except LostLease:
                return
            except (PfpError, OSError) as error:
                if not (is_failing or self._is_stopping.is_set()):
                    log.warning("%s Training goes on, and the upload is tried again.", _as_sentence(error))
                is_failing = True
                continue
            if is_failing:
                log.info("%s is up to date again.", self._remote.address)
            is_failing = False

    def stop_polling(self) -> None:
        self._is_stopping.set()

    def hurry(self) -> None:
        """From now on, wait only briefly for a store that does not answer. A signal handler may call it."""
        self._remote.connection.give_up_in(PATIENCE_WHEN_STOPPED)

    def finish(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Upload what is left, or raise: `Interrupted` if the wait was cut short on request."""
        if self._thread is None:
            return
        self.stop_polling()
        self._thread.join()  # Each of its requests has a deadline.
        try:
            _repeated(self._remote, self._uploader.upload_changes, PATIENCE_AT_END)
        except Outage as outage:
            raise (Interrupted if should_stop() else PfpError)(
                f"{_as_sentence(outage)} The run in {self._folder} is whole. Repeat the command to upload the rest."
            ) from outage

    def finish_after_a_stop(self) -> None:
        """As `finish`, but briefly, and without hiding why the run stopped."""
        try:
            if not (self._lease.lost or self._is_stopping.is_set()):
                self.hurry()
                self.finish()
        except (PfpError, OSError) as error:
            log.warning("%s", error)


def _as_sentence(error: Exception) -> str:
    return str(error).rstrip(".") + "."
