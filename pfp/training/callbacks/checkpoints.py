"""Composer's checkpoints, written so that a kill or a full disk cannot spoil them, and found again for autoresume."""

import json
import logging
import shutil
import time
from pathlib import Path
from typing import Any

import torch
from composer.callbacks import CheckpointSaver
from composer.core import Callback, State
from composer.loggers import Logger
from composer.utils import dist, save_checkpoint
from torch.utils._pytree import tree_map_only

from pfp.core.errors import Interrupted, PfpError
from pfp.core.storage import commit, partial_path
from pfp.runs.checkpoint import read_checkpoint
from pfp.runs.folder import RunFolder, RunRecord, list_checkpoints
from pfp.runs.migrations import FORMAT_VERSION
from pfp.training.ranks import any_rank
from pfp.training.settings import Timetable
from pfp.training.stopping import StopRequest

log = logging.getLogger(__name__)

LATEST = "latest-rank0.pt"


def link_latest(checkpoint: Path) -> None:
    link = checkpoint.with_name(LATEST)
    partial_path(link).unlink(missing_ok=True)
    partial_path(link).symlink_to(checkpoint.name)
    partial_path(link).replace(link)


def repair_latest(folder: Path, expected: bool) -> int | None:
    """Point Composer's autoresume at the newest checkpoint that loads, and return its step.

    None means that the run never saved one. If it is `expected` to have, that is an error.
    """
    damaged: dict[Path, PfpError] = {}
    for path in reversed(list_checkpoints(folder)):
        try:
            step = read_checkpoint(path).step
        except PfpError as error:
            damaged[path] = error
            continue
        for bad, reason in damaged.items():
            log.warning("%s Setting it aside, and falling back to %s.", reason, path.name)
            bad.replace(bad.with_name(bad.name + ".damaged"))
        if (folder / LATEST).resolve() != path.resolve():
            if not damaged:
                log.warning("%s did not lead to the newest good checkpoint. Using %s.", LATEST, path.name)
            link_latest(path)
        return step
    if damaged or expected or (folder / LATEST).is_symlink():
        reasons = "".join(f"\n  {reason}" for reason in damaged.values())
        raise PfpError(
            f"The run in {folder} has no checkpoint left that loads.{reasons}\n"
            "Restore one, or start again under a new run_name (load_path= takes the weights of its best/ or final/)."
        )
    return None


class RunRecorder(Callback):
    """Puts into each checkpoint what is needed to build its model, and to branch from it."""

    def __init__(self, description: dict[str, Any], record: RunRecord) -> None:
        self._description, self._record = description, record

    def state_dict(self) -> dict[str, Any]:
        texts = {"description": json.dumps(self._description), "run": json.dumps(self._record.to_json())}
        return {"format_version": FORMAT_VERSION, **texts}


class AtomicSaver(CheckpointSaver):
    """Saves on the timetable, and when asked to stop, after which it raises `Interrupted`. List it last."""

    def __init__(
        self, folder: RunFolder, record: RunRecord, timetable: Timetable, keep: int, stop: StopRequest
    ) -> None:
        # Composer's own saving is switched off; autoresume still takes the folder and the link's name from here.
        super().__init__(str(folder.path), latest_filename=LATEST, save_interval=lambda *_: False, overwrite=True)
        self._run, self._record, self._timetable, self._keep, self._stop = folder, record, timetable, keep, stop
        self._saved_at = time.monotonic()

    def batch_checkpoint(self, state: State, logger: Logger) -> None:
        step = int(state.timestamp.batch)
        is_overdue = time.monotonic() - self._saved_at > self._timetable.save_seconds
        is_asked = any_rank(self._stop.is_set() or is_overdue, state.device)
        stopping = is_asked and any_rank(self._stop.is_set(), state.device)
        if is_asked or self._timetable.due(step, self._timetable.save):
            self._save(state)
            self._saved_at = time.monotonic()
        if stopping:
            raise Interrupted(f"Saved at step {step} of {self._timetable.total}.")

    def _save(self, state: State) -> None:
        step = int(state.timestamp.batch)
        if not all(torch.isfinite(parameter).all() for parameter in state.model.parameters()):
            raise diverged("a weight", step)
        path = self._run.path / f"ep{step // self._timetable.epoch}-ba{step}-rank0.pt"
        partial = self._run.path / ".checkpoint.partial"
        try:
            save_checkpoint(state, str(partial), ignore_keys=_make_portable)
            if dist.get_global_rank() == 0:
                commit(partial, path)
        except (OSError, RuntimeError) as error:
            if dist.get_global_rank() != 0:
                raise
            partial.unlink(missing_ok=True)
            free = shutil.disk_usage(path.parent).free // 2**20
            raise PfpError(
                f"Could not write {path}, with {free:,} MB free on its disk ({error}). Earlier checkpoints are intact. "
                "If the disk or your quota is full, free some space and repeat the command."
            ) from error
        if dist.get_global_rank() == 0:
            link_latest(path)
            if not self._record.has_checkpoint:
                self._record.has_checkpoint = True
                self._run.write_record(self._record)
            for old in list_checkpoints(self._run.path)[: -self._keep] if self._keep > 0 else []:
                old.unlink()


def _make_portable(checkpoint: dict[str, Any]) -> None:
    """Nothing in it belongs to a device, so a plain `torch.load` opens it on any machine."""
    del checkpoint["rng"]  # Every random draw follows from the step.
    if dist.get_global_rank() == 0:
        checkpoint["state"] = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu(), checkpoint["state"])


def diverged(what: str, step: int) -> PfpError:
    return PfpError(
        f"Training diverged: {what} is not finite at step {step}. Nothing was saved from that step, and earlier "
        "checkpoints are intact. Try a lower optimizer.lr under a new run_name, with resume_from= if you like."
    )
