"""Bringing a run's local folder up to date with its remote copy."""

import filecmp
import logging
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.core.storage import building, commit, partial_path, remove
from pfp.runs import lineage
from pfp.runs.checkpoint import read_checkpoint
from pfp.runs.folder import BUNDLE_FILES, RECORD_FILE, RunFolder, RunRecord, retired_names
from pfp.runs.latest import link_latest
from pfp.runs.remote.copies import FINAL, RunCopy, mirrored_files, read_remote, step_of, would_lose_work
from pfp.runs.remote.store import RemoteFolder

log = logging.getLogger(__name__)


def restore(folder: RunFolder, remote: RemoteFolder) -> list[str]:
    """Download the run if the remote copy is further on, or refuse if either copy would lose work.

    Return the names of the files that came. Several ranks may call it at once: the first downloads, and the others
    then find nothing to do.
    """
    with building(folder.path):
        downloads = partial_path(folder.path)
        remove(downloads)  # A killed process may have left it.
        try:
            return _Restoration(folder, remote, downloads).run()
        finally:
            shutil.rmtree(downloads, ignore_errors=True)  # A download that was given up may still write there.


class _Restoration:
    def __init__(self, folder: RunFolder, remote: RemoteFolder, downloads: Path) -> None:
        self._folder = folder
        self._remote = remote
        self._downloads = downloads

    def run(self) -> list[str]:
        there = read_remote(self._remote, self._remote.objects())
        if there is None or not there.is_used:
            return []
        record = self._folder.read_record()
        here = RunCopy(record, mirrored_files(self._folder.path)) if record else None
        if here is not None and not here.is_used:
            here = None
        if here is not None and here.record.wandb_id != there.record.wandb_id:
            raise self._refusal("are two different runs of one name", here, there)

        here, there = self._with_a_checkpoint_that_loads(here, there)
        if here is not None and here.progress >= there.progress:
            self._require_nothing_lost(here, there)
            self._keep_remote_final(here, there)
            return []
        if not there.checkpoints:
            raise PfpError(
                f"The run in {self._remote.address} has no checkpoint left that loads. Restore one, or choose another "
                "run_name."
            )
        if here is not None:
            self._require_nothing_lost(here, there)
        with self._folder.locked():
            restored = self._replace(here, there)
        log.info("Fetched the run from %s, at step %d.", self._remote.address, there.checkpoint_step)
        return restored

    def _with_a_checkpoint_that_loads(self, here: RunCopy | None, there: RunCopy) -> tuple[RunCopy | None, RunCopy]:
        """Pass over damaged checkpoints, until the copy that is further on has a good newest one, or none."""
        while there.checkpoints:
            if here is not None and here.progress >= there.progress:
                if not here.checkpoints or _loads(self._folder.path / here.checkpoints[-1]):
                    break
                here = here.without(here.checkpoints[-1])
                continue
            name = there.checkpoints[-1]
            file = self._download(name)
            try:
                saved = RunRecord.from_json(read_checkpoint(file).run, file)
            except PfpError as error:
                log.warning("%s/%s does not load, so an earlier one is tried. %s", self._remote.address, name, error)
                there = there.without(name)
                continue
            if lineage.last_shared_step(saved.lineage, there.record.lineage) < step_of(name):
                # An upload was cut short between this checkpoint and its record.
                there = replace(there, record=replace(saved, has_checkpoint=True))
            break
        return here, there

    def _download(self, name: str) -> Path:
        file = self._downloads / name
        if not file.exists():
            self._remote.download(name, file)
        return file

    def _require_nothing_lost(self, here: RunCopy, there: RunCopy) -> None:
        def is_same_model(step: int) -> bool:
            local, remote = (f"{copy.model_of(step)}/{BUNDLE_FILES[1]}" for copy in (here, there))
            return filecmp.cmp(self._folder.path / local, self._download(remote), shallow=False)

        behind, ahead = sorted((there, here), key=lambda copy: copy.progress)
        if would_lose_work(behind, ahead, is_same_model):
            raise self._refusal("were trained on apart", here, there)

    def _refusal(self, cause: str, here: RunCopy, there: RunCopy) -> PfpError:
        fetch = shlex.quote(f"ckpt_dir={self._folder.path.parent}/fetched")
        fork = shlex.quote(f"remote_dir={self._remote.address.rpartition('/')[0]}/{_fork_name(here)}")
        return PfpError(
            f"{self._folder.path} and {self._remote.address} {cause}, and neither is overwritten:\n"
            f"  the local one is {here}\n  the remote one is {there}\n"
            f"To continue the remote one, fetch it to another folder: {fetch}\n"
            f"To continue the local one, upload it to another place: {fork}"
        )

    def _keep_remote_final(self, here: RunCopy, there: RunCopy) -> None:
        """The local run may have been extended without that model, which the next upload will then retire."""
        step = there.record.final_step
        if not there.has_final or here.record.total_steps == there.record.total_steps:
            return
        for old, new in retired_names(step).items():
            if there.under(old) and not (self._folder.path / new).exists():
                for name in there.under(old):
                    self._download(name)
                with self._folder.locked():
                    self._move_in(old, new)

    def _replace(self, here: RunCopy | None, there: RunCopy) -> list[str]:
        """Move the files in as `Mirror` uploads them, so that a kill at any point leaves a run that is true."""
        checkpoint = there.checkpoints[-1]
        models = there.finished_models.values()
        late = there.under(*models, *FINAL)
        early = [name for name in there.names if name not in (RECORD_FILE, *late, *there.checkpoints)]
        late = [name for name in late if there.has_final or not name.startswith(FINAL)]
        for name in (*early, *late):
            self._download(name)

        path = self._folder.path
        if here is None:
            remove(path / "best")  # Of an attempt that never saved, and may have had other settings.
        else:
            if here.has_final and here.record.total_steps != there.record.total_steps:
                self._folder.retire_final(here.record.final_step)
            shared = lineage.last_shared_step(here.record.lineage, there.record.lineage)
            for name in here.checkpoints:
                if step_of(name) > shared:
                    (path / name).unlink()

        self._folder.write_record(replace(there.record, finished=False))
        for name in (*early, checkpoint):
            self._move_in(name, name)
        link_latest(path / checkpoint)
        for model in models:
            if not (path / model).exists():
                self._move_in(model, model)
        for name in late:
            if (self._downloads / name).exists():
                self._move_in(name, name)
        self._folder.write_record(there.record)
        return [*early, checkpoint, *late]

    def _move_in(self, downloaded: str, name: str) -> None:
        (self._folder.path / name).parent.mkdir(parents=True, exist_ok=True)
        commit(self._downloads / downloaded, self._folder.path / name)


def _loads(checkpoint: Path) -> bool:
    try:
        read_checkpoint(checkpoint)
    except PfpError:
        return False
    return True


def _fork_name(copy: RunCopy) -> str:
    """Name a place that no other machine is told to use."""
    return f"fork-{copy.record.lineage[-1][1] if copy.record.lineage else copy.record.wandb_id}"
