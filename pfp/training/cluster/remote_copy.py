"""What `remote_dir` adds to a training command."""

import logging
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from pfp.core.errors import Interrupted, PfpError
from pfp.runs.folder import RunFolder, RunRecord
from pfp.training.cluster.stopping import StopRequest
from pfp.training.engine.extras import Extras

log = logging.getLogger(__name__)


@contextmanager
def with_remote_copy(extras: Extras, config: Mapping[str, Any], folder: RunFolder | None) -> Iterator[Extras]:
    """Restore the run from any `remote_dir`. On rank 0, add the `Mirror` that keeps that up to date, and await it."""
    if not config["remote_dir"] or config["prepare_only"]:
        yield extras
        return
    if folder is None:
        raise PfpError("remote_dir needs a run_name, by which the same command finds the run again.")

    from pfp.runs.remote import mirror  # It needs torch.
    from pfp.runs.remote.store import RemoteFolder

    remote = RemoteFolder(f"{str(config['remote_dir']).rstrip('/')}/{folder.path.name}")
    if os.environ.get("RANK", "0") != "0":
        with closing(remote.connection):
            mirror.with_patience(remote, lambda: mirror.restore(folder, remote))
        yield extras
        return

    with mirror.mirrored(folder, remote) as uploads:
        stop = StopRequest(on_request=uploads.hurry)
        yield replace(extras, remote_copy=uploads, stop=stop)
        try:
            with stop.listening():
                uploads.finish(stop.is_set)
            if stop.is_set():  # Or a sweep would go on to its next run.
                raise Interrupted("The run has finished, and is uploaded.")
        except Interrupted:
            stop.hand_over_to_submitit()
            raise


def require_remote_dir(record: RunRecord, remote_dir: str | None, is_typed: bool) -> None:
    """Refuse to train on and leave the run's remote copy behind, unless the user has said so.

    The stored value is not simply used, since a run from elsewhere must not choose where this machine uploads to.
    """
    earlier = record.config["remote_dir"]
    if not earlier or earlier.rstrip("/") == (remote_dir or "").rstrip("/"):
        return
    if not (remote_dir or is_typed):
        raise PfpError(
            f"The run has a copy in {earlier}, which would fall behind and go on serving its old model.\n"
            f"To keep that up to date, pass {shlex.quote(f'remote_dir={earlier}')}\n"
            "To go on without it, pass remote_dir=null"
        )
    log.warning("The run's copy in %s stays as it is, until the run is continued with that remote_dir.", earlier)


def remember_remote_dir(folder: RunFolder, remote_dir: str | None) -> None:
    """Record that a finished run has a remote copy now."""
    with folder.locked():
        record = folder.read_record()
        if record is not None and record.config["remote_dir"] != remote_dir:
            record.config["remote_dir"] = remote_dir
            folder.write_record(record)
