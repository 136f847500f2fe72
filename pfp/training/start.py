"""Where a run starts from: nothing, its own newest checkpoint, or another run's."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError
from pfp.models.model import Model
from pfp.runs.checkpoint import read_checkpoint
from pfp.runs.folder import RunFolder, RunRecord
from pfp.training.callbacks.checkpoints import LATEST, repair_latest
from pfp.training.job import Job
from pfp.training.weights import initialize

log = logging.getLogger(__name__)


@dataclass
class Start:
    """`checkpoint` is the run's newest or, until a branch has one of its own, the one that it branches from."""

    record: RunRecord
    step: int = 0
    checkpoint: Path | None = None


def fresh_start(job: Job, config: dict[str, Any], model: Model) -> Start:
    """The start of a run that has no checkpoint. It writes nothing."""
    total = job.timetable.total
    if job.settings.resume_from is None:
        inherited = initialize(model, job)
        return Start(RunRecord(config, job.data.fingerprint, [[0, total]], inherited=inherited, choices=job.choices))
    path = Path(job.settings.resume_from).expanduser().absolute()
    checkpoint = read_checkpoint(path)
    if checkpoint.run["data_fingerprint"] != job.data.fingerprint:
        raise PfpError(
            f"resume_from={path} was trained on other data: its contents were {checkpoint.run['data_fingerprint']}, "
            f"and are {job.data.fingerprint}. Restore them, or take only its weights with load_path=."
        )
    if total <= checkpoint.step:
        raise PfpError(
            f"resume_from={path} is at step {checkpoint.step}, and this run ends at {total}. Make it longer."
        )
    record = RunRecord(
        config,
        job.data.fingerprint,
        checkpoint.run["durations"],
        inherited=checkpoint.run["inherited"],
        frozen_sha256=checkpoint.run["frozen_sha256"],
        choices=checkpoint.run["choices"],
    )
    if total != record.total_steps:
        record.durations.append([checkpoint.step, total])
    log.info("Branching from %s at step %d.", path, checkpoint.step)
    return Start(record, checkpoint.step, path)


def open_run(folder: RunFolder, job: Job, config: dict[str, Any], model: Model, held: ExitStack) -> Start:
    """Lock `folder` for as long as `held` is open, and begin or continue its run."""
    # First, so that a wrong load_path or resume_from leaves no folder behind.
    fresh = fresh_start(job, config, model) if folder.read_record() is None else None
    held.enter_context(folder.locked())
    record, total = folder.read_record(), job.timetable.total
    step, frozen = None, model.description["model"]["backbone"].get("identity", {}).get("sha256")
    earlier = record if record and record.has_checkpoint else fresh.record if fresh else None
    if earlier and earlier.frozen_sha256 not in (None, frozen):
        raise PfpError(f"The run in {folder.path} began with other weights in backbone.source. Restore those.")
    if record is not None:
        folder.require_same_experiment(record, config, job.data.fingerprint if job.begun else None)
        step = repair_latest(folder.path, expected=record.has_checkpoint)
    if record is None or step is None:
        start = fresh or fresh_start(job, config, model)
        if record is not None:
            log.warning("This run stopped before its first checkpoint, so it begins again at step %d.", start.step)
            start.record.wandb_id = record.wandb_id
    else:
        if total < record.total_steps:
            raise PfpError(
                f"The run in {folder.path} was started with other settings:\n"
                f"  max_duration (or epochs): was {record.total_steps}ba, is now {total}ba\n"
                "A run cannot be made shorter. Restore it, or branch with resume_from= under a new run_name."
            )
        if total > record.total_steps:
            log.info("Extending the run from %d to %d steps.", record.total_steps, total)
            folder.retire_final(record.total_steps)
            record.durations.append([step, total])
        log.info("Resuming from step %d of %d.", step, total)
        record.config, record.finished = config, False
        start = Start(record, step, folder.path / LATEST)
    start.record.frozen_sha256 = frozen
    start.record.local_paths = dict(model.local_paths)
    folder.write_record(start.record)
    folder.write_config(config)
    return start
