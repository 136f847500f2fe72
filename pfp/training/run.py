"""A training command from start to finish. A new run imports torch only once its settings and data have passed."""

import logging
from collections.abc import Callable
from dataclasses import asdict

from pfp.evaluation.wording import RESULTS_FILE, read_results, report
from pfp.processes import import_for_good
from pfp.training.continuation import Choices, require_same_branch, stored_description
from pfp.training.job import load_job
from pfp.training.run_folder import RunFolder
from pfp.training.settings import TrainSettings

log = logging.getLogger(__name__)


def train(
    settings: TrainSettings, choices: Choices | None = None, on_named: Callable[[str], None] = lambda name: None
) -> float | None:
    """Begin, continue or extend the run, and return the value of the metric that chose `best/`, if any."""
    config = asdict(settings)
    folder = RunFolder(settings.run_path(settings.run_name or "unnamed"))
    record = folder.read_record() if settings.run_name else None
    begun = None
    if record is not None:
        folder.require_same_experiment(record, config, fingerprint=None)
        begun = stored_description(folder)
    if begun is None and settings.resume_from is not None:
        begun = require_same_branch(settings.resume_from, config).description
    job = load_job(settings, begun)
    job.choices = choices and asdict(choices)
    if record is not None:
        folder.require_same_experiment(record, config, job.data.fingerprint if begun else None)
        if record.finished and record.total_steps == job.timetable.total and (folder.path / "final").exists():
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


def _conclude(folder: RunFolder) -> float | None:
    record = folder.read_record()
    log.info("Model: %s", folder.path / "final")
    results = folder.path / "rollouts" / "final" / RESULTS_FILE
    if results.exists():
        log.info("%s", report(read_results(results), results.parent))
    return record.selection_metric if record else None
