"""Composer's checkpoints, written so that a kill or a full disk cannot spoil them."""

import json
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

from pfp.core.description import Description
from pfp.core.errors import Interrupted, PfpError
from pfp.core.storage import commit
from pfp.runs.folder import RunFolder, RunRecord, list_checkpoints
from pfp.runs.latest import LATEST, link_latest
from pfp.runs.migrations import FORMAT_VERSION
from pfp.training.cluster.ranks import any_rank
from pfp.training.config.timetable import Timetable, last_step
from pfp.training.engine.extras import Extras
from pfp.training.engine.user_objects import require_plain_state

_SECONDS_BETWEEN_ASKING = 0.25


class RunRecorder(Callback):
    """Puts into each checkpoint what is needed to build its model, and to branch from it."""

    def __init__(self, description: Description, record: RunRecord) -> None:
        self._description = description
        self._record = record

    def state_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "description": json.dumps(self._description),
            "run": json.dumps(self._record.to_json()),
        }


class AtomicSaver(CheckpointSaver):
    """Saves on the timetable, and when asked to stop, after which it raises `Interrupted`. List it last.

    `keep` is how many checkpoints stay, or -1 for all. `plain_folder` is the folder as Composer can read it.
    """

    def __init__(
        self, folder: RunFolder, plain_folder: Path, record: RunRecord, timetable: Timetable, keep: int, extras: Extras
    ) -> None:
        # Composer's own saving is switched off. Autoresume still takes the folder and the link's name from here.
        super().__init__(str(plain_folder), latest_filename=LATEST, save_interval=lambda *_: False, overwrite=True)
        self._run_folder = folder
        self._record = record
        self._timetable = timetable
        self._keep = keep
        self._stop = extras.stop
        self._extras = extras
        self._saved_at = time.monotonic()
        self._next_asking = 0.0

    def batch_checkpoint(self, state: State, logger: Logger) -> None:
        step = int(state.timestamp.batch)
        is_overdue = time.monotonic() - self._saved_at > self._timetable.save_seconds
        is_asked = self._is_time_to_ask(state) and any_rank(self._stop.is_set() or is_overdue, state.device)
        is_stopping = is_asked and any_rank(self._stop.is_set(), state.device)
        if is_asked or self._timetable.due(step, self._timetable.save) or step == last_step(state):
            self.save(state)
            self._saved_at = time.monotonic()
        if is_stopping:
            raise Interrupted(f"Saved at step {step} of {self._timetable.total}.")

    def _is_time_to_ask(self, state: State) -> bool:
        """Asking waits for every rank's GPU, so it is done a few times a second, by a clock that they all share.

        That clock stands still during rollouts, and a stop that cuts them short must be saved at their step.
        """
        if dist.get_world_size() == 1:
            return True
        step = int(state.timestamp.batch)
        seconds = state.timestamp.total_wct.total_seconds()
        has_evaluated = self._timetable.due(step, self._timetable.rollout) or step == last_step(state)
        if seconds < self._next_asking and not has_evaluated:
            return False
        self._next_asking = seconds + _SECONDS_BETWEEN_ASKING
        return True

    def save(self, state: State) -> None:
        step = int(state.timestamp.batch)
        if not all(torch.isfinite(parameter).all() for parameter in state.model.parameters()):
            raise diverged("a weight", step)
        require_plain_state(self._extras.by_key.values())
        path = self._run_folder.path / f"ep{step // self._timetable.epoch}-ba{step}-rank0.pt"
        _write_checkpoint(state, path)
        if dist.get_global_rank() != 0:
            return

        link_latest(path)
        stateful = self._extras.stateful_callbacks
        if not self._record.has_checkpoint or stateful != self._record.stateful_callbacks:
            self._record.has_checkpoint = True
            self._record.stateful_callbacks = stateful
            self._run_folder.write_record(self._record)
        if self._keep > 0:
            for old in list_checkpoints(self._run_folder.path)[: -self._keep]:
                old.unlink()


def _write_checkpoint(state: State, path: Path) -> None:
    """Every rank takes part, and rank 0 writes."""
    partial = path.with_name(".checkpoint.partial")
    try:
        template = str(partial).replace("{", "{{").replace("}", "}}")
        save_checkpoint(state, template, ignore_keys=_make_portable)
        if dist.get_global_rank() == 0:
            commit(partial, path)
    except (OSError, RuntimeError) as error:
        if dist.get_global_rank() != 0:
            raise
        partial.unlink(missing_ok=True)
        free_megabytes = shutil.disk_usage(path.parent).free // 2**20
        raise PfpError(
            f"Could not write {path}, with {free_megabytes:,} MB free on its disk ({error}). Earlier checkpoints are "
            "intact. If the disk or your quota is full, free some space and repeat the command."
        ) from error


def _make_portable(checkpoint: dict[str, Any]) -> None:
    """Leave nothing in it that belongs to a device, so that a plain `torch.load` opens it on any machine."""
    del checkpoint["rng"]  # Every random draw follows from the step.
    if dist.get_global_rank() == 0:
        checkpoint["state"] = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu(), checkpoint["state"])


def diverged(what: str, step: int) -> PfpError:
    return PfpError(
        f"Training diverged: {what} is not finite at step {step}. Nothing was saved from that step, and earlier "
        "checkpoints are intact. Try a lower optimizer.lr under a new run_name, with resume_from= if you like."
    )
