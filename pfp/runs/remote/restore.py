"""Bringing a run's local folder up to date with its remote copy."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.core.storage import building, commit
from pfp.runs.checkpoint import read_checkpoint
from pfp.runs.folder import RECORD_FILE, RunFolder, RunRecord, checkpoint_step
from pfp.runs.latest import link_latest
from pfp.runs.remote.store import RemoteFolder

log = logging.getLogger(__name__)


def checkpoints_among(names: Iterable[str]) -> list[str]:
    """Pick out the names of checkpoints, oldest first."""
    return sorted((name for name in names if checkpoint_step(name) is not None), key=_step)


def _step(name: str) -> int:
    return checkpoint_step(name) or 0


def restore(folder: RunFolder, remote: RemoteFolder) -> list[str]:
    """Download the run if the remote copy is further on. Return the names of the files that came.

    Several ranks may call it at once: the first downloads, and the others then find nothing to do.
    """
    with building(folder.path), tempfile.TemporaryDirectory(".partial", ".download", folder.path.parent) as scratch:
        names = list(remote.objects())
        if RECORD_FILE not in names:
            if names:
                raise PfpError(f"{remote.address} holds files, but no run.json, so it is no pfp run. Use another name.")
            return []

        downloads = RunFolder(Path(scratch))
        remote.download(RECORD_FILE, downloads.path / RECORD_FILE)
        remote_record = downloads.read_record()
        assert remote_record is not None
        if not _is_further_on(remote_record, checkpoints_among(names), folder, remote.address):
            return []

        with folder.locked():
            checkpoint = _download_newest_checkpoint(remote, checkpoints_among(names), downloads.path)
            others = [name for name in names if checkpoint_step(name) is None and name != RECORD_FILE]
            for name in others:
                remote.download(name, downloads.path / name)
            local_record = folder.read_record()
            if local_record and local_record.finished and not remote_record.finished:  # Extended elsewhere.
                folder.retire_final(local_record.final_step)
            # The record makes the folder a run. Until the checkpoint is there too, a killed restore is begun again.
            restored = [RECORD_FILE, *others, checkpoint]
            for name in restored:
                (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
                commit(downloads.path / name, folder.path / name)
            link_latest(folder.path / checkpoint)
    log.info("Fetched the run from %s, at step %d.", remote.address, _step(checkpoint))
    return restored


def _is_further_on(remote_record: RunRecord, remote_checkpoints: list[str], folder: RunFolder, address: str) -> bool:
    local_record = folder.read_record()
    local_checkpoints = checkpoints_among(path.name for path in folder.path.glob("*.pt"))
    is_local_used = local_record and (local_checkpoints or local_record.has_checkpoint or local_record.finished)
    is_remote_used = remote_checkpoints or remote_record.has_checkpoint or remote_record.finished
    if local_record and is_local_used and is_remote_used and local_record.wandb_id != remote_record.wandb_id:
        raise PfpError(
            f"{folder.path} and {address} are two different runs of one name, and neither is overwritten. Choose "
            "another ckpt_dir to continue the remote one, or another remote_dir to continue the local one."
        )

    if not remote_checkpoints:
        if remote_record.has_checkpoint and not local_checkpoints:
            raise PfpError(f"The run in {address} has lost its checkpoints. Restore one, or choose another run_name.")
        return False
    if local_record is None or not local_checkpoints:
        return True

    remote_progress = (_step(remote_checkpoints[-1]), remote_record.total_steps, remote_record.finished)
    local_progress = (_step(local_checkpoints[-1]), local_record.total_steps, local_record.finished)
    return remote_progress > local_progress


def _download_newest_checkpoint(remote: RemoteFolder, checkpoints: list[str], folder: Path) -> str:
    """Return the name of the newest one that loads."""
    for name in reversed(checkpoints):
        remote.download(name, folder / name)
        try:
            read_checkpoint(folder / name)
        except PfpError as error:
            log.warning("%s/%s does not load, so an earlier one is tried. %s", remote.address, name, error)
            continue
        return name
    raise PfpError(f"The run in {remote.address} has no checkpoint that loads. Choose another run_name.")
