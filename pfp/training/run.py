"""A training command from start to finish. A new run imports torch only once its settings and data have passed."""

import logging
from collections.abc import Callable
from dataclasses import asdict

from pfp.core.processes import import_for_good
from pfp.evaluation.summary import RESULTS_FILE, read_results, report
from pfp.runs.folder import RunFolder, RunRecord
from pfp.training.continuation import Choices, find_beginning
from pfp.training.job import load_job
from pfp.training.settings import TrainSettings

log = logging.getLogger(__name__)


def train(
    settings: TrainSettings, choices: Choices | None = None, on_named: Callable[[str], None] = lambda name: None
) -> float | None:
    """Begin, continue or extend the run, and return the value of the metric that chose `best/`, if any."""
    config = asdict(settings)
    folder = RunFolder(settings.run_path(settings.run_name or "unnamed"))
    record = folder.read_record() if settings.run_name else None
    if record is not None:
        folder.require_same_experiment(record, config, fingerprint=None)
    begun = find_beginning(folder, record, config)
    job = load_job(settings, begun)
    job.choices = asdict(choices) if choices else None
    if record is not None:
        folder.require_same_experiment(record, config, job.data.fingerprint if begun else None)
        if record.finished and record.total_steps == job.timetable.total and _has_its_bundles(folder, record, settings):
            log.info("This run has already finished its %d steps.", record.total_steps)
            if any(record.config["rollout"][key] != config["rollout"][key] for key in ("final_episodes", "first_seed")):
                log.warning("Its score stands, on the episodes that it finished with. For others, use `pfp eval`.")
            return _conclude(folder)

    import_for_good("pfp.training.launch")
    from pfp.training.launch import launch, try_one_batch

    if settings.prepare_only:
        try_one_batch(job, config)
        return None
    return _conclude(launch(job, config, on_named))


def _has_its_bundles(folder: RunFolder, record: RunRecord, settings: TrainSettings) -> bool:
    from pfp.runs.repair import repair_bundles  # It needs torch.

    return repair_bundles(folder, record, settings.bundle.embed_backbone)


def _conclude(folder: RunFolder) -> float | None:
    record = folder.read_record()
    log.info("Model: %s", folder.path / "final")
    results = folder.path / "rollouts" / "final" / RESULTS_FILE
    if results.exists():
        log.info("%s", report(read_results(results), results.parent))
    return record.selection_metric if record else None
