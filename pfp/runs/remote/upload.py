"""Uploading what has changed in a run's folder, in an order that leaves a true run in the bucket after every write."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from pfp.core.storage import read_json, remove, write_json
from pfp.runs import lineage
from pfp.runs.folder import RECORD_FILE, RunRecord, retired_names
from pfp.runs.remote.copies import FINAL, RunCopy, checkpoints_among, mirrored_files, read_remote, step_of
from pfp.runs.remote.lease import Lease
from pfp.runs.remote.store import RemoteFolder

_OUTPUTS = ("best", "bundles", "grid", "predictions", "rollouts")

_Version = tuple[int, int]  # Of a local file: its size, and when it was written.


class Uploader:
    """The first pass retires the remote `final/` if the run was extended, and sends the record as an unfinished one.

    Each pass then sends the metrics and the like, the newest checkpoint, the finished models, and last the record as it
    was when the pass began. So whatever the remote record claims is there, the metrics reach each remote checkpoint,
    and no finished model arrives before a checkpoint that follows from it.

    `restore` must have found that the remote copy holds no work that the local one lacks. `restored` is its result.
    """

    def __init__(self, folder: Path, remote: RemoteFolder, lease: Lease, restored: list[str]) -> None:
        self.keep = -1  # How many checkpoints the remote copy keeps, or -1 for all.
        self._folder = folder
        self._remote = remote
        self._lease = lease
        for leftover in folder.glob(".upload*.partial"):  # Of a process that was killed.
            remove(leftover)
        self._found = remote.objects()
        self._before = read_remote(remote, self._found)
        self._remote_names = set(self._found)
        self._uploaded = {name: _version_of(folder / name) for name in restored}
        self._remote_record = self._before.record if self._before else None
        self._record_version: _Version | None = None
        self._superseded: list[str] | None = None  # Remote files of steps that the local run has taken again.
        self._scratch = folder

    def has_news(self) -> bool:
        if _version_of(self._folder / RECORD_FILE) not in (None, self._record_version):
            return True
        checkpoints = self._folder.glob("ep*-rank0.pt")
        return any(_version_of(path) not in (None, self._uploaded.get(path.name)) for path in checkpoints)

    def upload_changes(self) -> None:
        record_file = self._folder / RECORD_FILE
        record_version = _version_of(record_file)
        if record_version is None:
            return
        here = RunCopy(RunRecord.from_json(read_json(record_file), record_file), mirrored_files(self._folder))
        # Each file is sent from a copy, since training may replace it, prune it or add to it meanwhile.
        with tempfile.TemporaryDirectory(".partial", ".upload", self._folder) as scratch:
            self._scratch = Path(scratch)
            if self._superseded is None:
                self._superseded = self._take_over(here)
            if self._send_all(here):
                self._record_version = record_version

    def _take_over(self, here: RunCopy) -> list[str]:
        """Make the remote copy an earlier state of the local one. Return the files that must go once it is newer."""
        there = self._before
        if there is None:
            self._send_unfinished(here.record)
            return []

        shared = lineage.last_shared_step(here.record.lineage, there.record.lineage)
        for name in there.checkpoints:
            version = _version_of(self._folder / name)
            is_shared = step_of(name) <= shared and lineage.is_known(here.record.lineage, step_of(name))
            if is_shared and version and version[0] == self._found[name].size:
                self._uploaded[name] = version
        superseded = [name for name in there.checkpoints if step_of(name) > shared and name not in self._uploaded]

        if not there.is_used:  # Of an attempt that never saved, and may have had other settings.
            self._delete([name for name in there.under(*_OUTPUTS) if name not in here.names])
        if here.record.total_steps != there.record.total_steps:
            self._send_files(here.under(*retired_names(there.record.final_step).values()) if there.has_final else [])
            self._delete(there.under(*FINAL)[::-1])
        elif not there.has_final:
            self._delete(there.under(*FINAL)[::-1])

        if superseded:  # Until they are gone, the record must claim the remote checkpoints for neither machine.
            self._send_unfinished(replace(here.record, lineage=lineage.continued(there.record.lineage, int(shared))))
        elif here.record.lineage != there.record.lineage or here.record.wandb_id != there.record.wandb_id:
            self._send_unfinished(here.record)
        return superseded

    def _send_all(self, here: RunCopy) -> bool:
        """Return False if the newest checkpoint was pruned on the way, so that the next pass has a newer one."""
        checkpoints = here.checkpoints
        late = here.under(*here.finished_models.values(), *FINAL)
        self._send_files(sorted(here.names - {RECORD_FILE, *late, *checkpoints}, reverse=True))
        if not self._send_files(checkpoints[-1:]):
            return False
        if self._superseded:
            self._delete([name for name in self._superseded if name not in checkpoints[-1:]])
            self._send_unfinished(here.record)
            self._superseded = []

        self._send_files([name for name in late if here.has_final or not name.startswith(FINAL)])
        self._send_record(here.record)
        self._send_files(checkpoints[-2::-1])
        if self.keep > 0:
            self._delete(checkpoints_among(self._remote_names)[: -self.keep])
        return True

    def _send_unfinished(self, record: RunRecord) -> None:
        has_checkpoint = bool(checkpoints_among(self._remote_names))
        self._send_record(replace(record, has_checkpoint=has_checkpoint, finished=False, stopped_at=None))

    def _send_record(self, record: RunRecord) -> None:
        if record != self._remote_record:
            self._remote_record = None  # The write may arrive though its answer does not.
            write_json(self._scratch / "file", record.to_json())
            self._send(RECORD_FILE)
            self._remote_record = record

    def _send_files(self, names: list[str]) -> bool:
        """Send those that have changed. Return False if one has gone since it was listed."""
        is_whole = True
        for name in names:
            version = _version_of(self._folder / name)
            if name in self._uploaded and version in (None, self._uploaded[name]):
                continue
            try:
                shutil.copyfile(self._folder / name, self._scratch / "file")
            except FileNotFoundError:
                is_whole = False
                continue
            self._send(name)
            self._uploaded[name] = version
        return is_whole

    def _send(self, name: str) -> None:
        self._lease.require_held()
        self._remote.upload(name, self._scratch / "file", check=self._lease.require_held)
        self._remote_names.add(name)

    def _delete(self, names: list[str]) -> None:
        for name in names:
            if name in self._remote_names:
                self._lease.require_held()
                self._remote.delete(name)
                self._remote_names.discard(name)
                if not step_of(name):  # An old checkpoint that is still here must not be sent again.
                    self._uploaded.pop(name, None)


def _version_of(path: Path) -> _Version | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns
