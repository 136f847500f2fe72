"""The lock that lets only one machine write a run's remote copy.

Its holder rewrites a small object every few seconds. Another machine may take the lock over once that object has stood
still for `LEASE_SECONDS`. Each write is conditional on the object's last state, so no two clocks are compared.
"""

import json
import logging
import socket
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pfp.core.errors import PfpError
from pfp.runs.remote.connection import Outage
from pfp.runs.remote.store import RemoteFolder

log = logging.getLogger(__name__)

LEASE_SECONDS = 30.0
_RENEWALS_A_LEASE = 6
_LOCK_OBJECT = ".lock"


class LostLease(PfpError):
    """Another machine has taken the run over."""


class Lease:
    def __init__(self, remote: RemoteFolder) -> None:
        self._remote = remote
        self._token = uuid.uuid4()
        # While this process lives it holds this file, so its successor on the same machine need not wait.
        self._sign_of_life = _sign_of_life(self._token)
        self._renewals = 0
        self._renewed_at = 0.0
        self._renewing = threading.Lock()
        self._released = threading.Event()
        self.lost: LostLease | None = None

    def acquire(self) -> None:
        """Take the lock, and keep renewing it in a thread. Refuse if another process is using it."""
        self._sign_of_life.acquire(timeout=LEASE_SECONDS)
        held = self._remote.read(_LOCK_OBJECT)
        etag = None if held is None else self._wait_until_abandoned(*held)
        if not self._write(etag):
            raise self._in_use("another machine")
        if self._remote.write_if(_LOCK_OBJECT, self._contents(), etag=None):
            raise self._remote.cannot_lock()
        if not self._try_to_renew():  # Found out now, and not once there is work to lose.
            raise self._remote.cannot_lock()
        threading.Thread(target=self._keep_renewing, name="pfp-lease", daemon=True).start()

    def _wait_until_abandoned(self, contents: bytes, etag: str) -> str | None:
        """Return the ETag of the abandoned lock, or None if its holder has released it meanwhile."""
        token, host = _holder(contents)
        if token == self._token or (token and _has_died_here(token)):
            return etag

        log.info(
            "%s was last written by %s. Waiting up to %d s for a sign of it.", self._remote.address, host, LEASE_SECONDS
        )
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / _RENEWALS_A_LEASE / 4)
            held = self._remote.read(_LOCK_OBJECT)
            if held is None:
                return None
            if held[1] != etag:
                raise self._in_use(_holder(held[0])[1])
        return etag

    def _in_use(self, host: str) -> PfpError:
        return PfpError(f"{self._remote.address} is being written by {host}. Stop that, or choose another run_name.")

    def _contents(self) -> bytes:
        return json.dumps(
            {"token": str(self._token), "host": socket.gethostname(), "renewals": self._renewals}
        ).encode()

    def _write(self, etag: str | None) -> bool:
        self._renewals += 1  # So that the ETag changes.
        started = time.monotonic()
        contents = self._contents()
        is_written = self._remote.write_if(_LOCK_OBJECT, contents, etag)
        if not is_written:  # boto3 repeats a write whose answer was lost, and its condition then fails.
            is_written = (self._remote.read(_LOCK_OBJECT) or (None,))[0] == contents
        if is_written:
            self._renewed_at = started
        return is_written

    def renew(self) -> None:
        """Raise `LostLease` if the lock is no longer this process's."""
        if not (self._try_to_renew() or self._try_to_renew()):  # The second finds out whether it was taken meanwhile.
            raise Outage(f"{self._remote.address} refuses to renew the run's lock.")

    def _try_to_renew(self) -> bool:
        with self._renewing:
            if self._released.is_set():
                raise LostLease(f"{self._remote.address} has been released.")
            # By its token and not its ETag: the answer to the last write may have been lost.
            held = self._remote.read(_LOCK_OBJECT)
            if held is None or _holder(held[0])[0] != self._token:
                self.lost = LostLease(
                    f"Another machine has taken over {self._remote.address} while this one could not reach it. This "
                    "one has stopped, and its local checkpoints are intact."
                )
                raise self.lost
            return self._write(held[1])

    def require_held(self) -> None:
        """Call it before each write. It asks the store only if the last renewal is no longer fresh."""
        if self.lost or self._released.is_set() or time.monotonic() - self._renewed_at > LEASE_SECONDS / 2:
            self.renew()

    def _keep_renewing(self) -> None:
        while not (self._released.wait(LEASE_SECONDS / _RENEWALS_A_LEASE) or self.lost):
            with suppress(PfpError):  # The uploads meet the same outage, and report it.
                self.renew()

    def release(self) -> None:
        """In an outage the lock stays, and runs out."""
        connection = self._remote.connection
        is_given_up = connection.is_failing and time.monotonic() > connection.deadline
        connection.give_up_in(0)
        is_left = bool(self._renewals) and not self.lost
        with suppress(PfpError):
            if self._renewed_at and not (self.lost or is_given_up):
                self.require_held()
                self._released.set()
                with self._renewing:
                    self._remote.delete(_LOCK_OBJECT)
                is_left = False
        self._released.set()
        if not is_left:
            Path(self._sign_of_life.lock_file).unlink(missing_ok=True)
        self._sign_of_life.release(force=True)


def _holder(contents: bytes) -> tuple[uuid.UUID | None, str]:
    """Return the token and the host in a lock."""
    try:
        holder = json.loads(contents)
        return uuid.UUID(holder["token"]), repr(holder["host"])
    except (ValueError, KeyError, TypeError, AttributeError):
        return None, "another program"


def _sign_of_life(token: uuid.UUID) -> FileLock:
    return FileLock(Path(tempfile.gettempdir()) / f"pfp-lease-{token}", thread_local=False)


def _has_died_here(token: uuid.UUID) -> bool:
    sign = _sign_of_life(token)
    if not Path(sign.lock_file).exists():
        return False
    try:
        with sign.acquire(timeout=0):
            Path(sign.lock_file).unlink()
    except (Timeout, PermissionError):
        return False
    return True
