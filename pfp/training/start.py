"""Where a run starts from: nothing, its own newest checkpoint, or another run's."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pfp.core.errors import PfpError
from pfp.models.model import Model
from pfp.runs import lineage
from pfp.runs.checkpoint import read_checkpoint
from pfp.runs.folder import RunFolder, RunRecord
from pfp.runs.latest import LATEST, repair_latest
from pfp.training.initialization.compatibility import frozen_digest
from pfp.training.initialization.reinitialize_advice import advice_on_parts
from pfp.training.initialization.weights import initialize
from pfp.training.job import TrainingJob

log = logging.getLogger(__name__)


@dataclass
class StartingPoint:
    """`checkpoint` is the run's newest or, until a branch has one of its own, the one that it branches from."""

    record: RunRecord
    step: int = 0
    checkpoint: Path | None = None


def fresh_start(job: TrainingJob, config: dict[str, Any], model: Model) -> StartingPoint:
    """Return the start of a run that has no checkpoint. It writes nothing."""
    settings = job.settings
    if settings.resume_from is not None:
        path = Path(settings.resume_from).expanduser().absolute()
        return _branch(path, config, job.data.fingerprint, job.timetable.total)

    advise = partial(advice_on_parts, model, settings, job.typed)
    new_parts = settings.reinitialize or []
    inherited = initialize(model, job.data.train, settings.load_path, new_parts, settings.dataset, advise)
    durations = [[0, job.timetable.total]]
    return StartingPoint(RunRecord(config, job.data.fingerprint, durations, inherited=inherited, choices=job.choices))


def _branch(path: Path, config: dict[str, Any], fingerprint: str, total_steps: int) -> StartingPoint:
    checkpoint = read_checkpoint(path)
    parent = checkpoint.run
    if parent["data_fingerprint"] != fingerprint:
        raise PfpError(
            f"resume_from={path} was trained on other data: its contents were {parent['data_fingerprint']}, "
            f"and are {fingerprint}. Restore them, or take only its weights with load_path=."
        )
    if total_steps <= checkpoint.step:
        raise PfpError(
            f"resume_from={path} is at step {checkpoint.step}, and this run ends at {total_steps}. Make it longer."
        )

    record = RunRecord(
        config,
        fingerprint,
        parent["durations"],
        inherited=parent["inherited"],
        frozen_sha256=parent["frozen_sha256"],
        choices=parent["choices"],
    )
    if total_steps != record.total_steps:
        record.durations.append([checkpoint.step, total_steps])
    log.info("Branching from %s at step %d.", path, checkpoint.step)
    return StartingPoint(record, checkpoint.step, path)


def open_run(
    folder: RunFolder, job: TrainingJob, config: dict[str, Any], model: Model, held: ExitStack
) -> StartingPoint:
    """Lock `folder` for as long as `held` is open, and begin or continue its run."""
    # First, so that a wrong load_path or resume_from leaves no folder behind.
    fresh = fresh_start(job, config, model) if folder.read_record() is None else None
    held.enter_context(folder.locked())
    record = folder.read_record()

    backbone_digest = frozen_digest(model.description)
    if record and record.has_checkpoint:
        _require_same_backbone(record, backbone_digest, folder)
    elif fresh:
        _require_same_backbone(fresh.record, backbone_digest, folder)

    step = None
    if record is not None:
        folder.require_same_experiment(record, config, job.data.fingerprint if job.stored_model else None)
        step = repair_latest(folder.path, expected=record.has_checkpoint)

    if record is not None and step is not None:
        start = _resume(folder, record, config, step, job.timetable.total)
    else:
        start = fresh or fresh_start(job, config, model)
        if record is not None:
            log.warning("This run stopped before its first checkpoint, so it begins again at step %d.", start.step)
            start.record.wandb_id = record.wandb_id

    start.record.lineage = lineage.continued(start.record.lineage, start.step)
    start.record.frozen_sha256 = backbone_digest
    start.record.local_paths = dict(model.local_paths)
    folder.write_record(start.record)
    folder.write_config(config)
    return start


def _require_same_backbone(record: RunRecord, digest: str | None, folder: RunFolder) -> None:
    if record.frozen_sha256 not in (None, digest):
        raise PfpError(f"The run in {folder.path} began with other weights in backbone.source. Restore those.")


def _resume(folder: RunFolder, record: RunRecord, config: dict[str, Any], step: int, total_steps: int) -> StartingPoint:
    if total_steps < record.total_steps:
        raise PfpError(
            f"The run in {folder.path} was started with other settings:\n"
            f"  max_duration (or epochs): was {record.total_steps}ba, is now {total_steps}ba\n"
            "A run cannot be made shorter. Restore it, or branch with resume_from= under a new run_name."
        )
    if total_steps > record.total_steps:
        log.info("Extending the run from %d to %d steps.", record.total_steps, total_steps)
        folder.retire_final(record.final_step)
        record.durations.append([step, total_steps])

    log.info("Resuming from step %d of %d.", step, total_steps)
    record.config = config
    record.finished = False
    record.stopped_at = None
    return StartingPoint(record, step, folder.path / LATEST)
