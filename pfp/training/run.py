"""A training command from start to finish. A new run imports torch only once its settings and data have passed."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

from pfp.core.config_keys import Choices, TypedKeys, is_under
from pfp.core.errors import PfpError
from pfp.core.processes import import_and_freeze
from pfp.data.formats.hub import pinned_data_path
from pfp.evaluation.summary import RESULTS_FILE, read_results, report
from pfp.runs.drift import changed_keys
from pfp.runs.folder import RunFolder, RunRecord
from pfp.training.cluster.remote_copy import remember_remote_dir, require_remote_dir
from pfp.training.config.continuation import find_stored_model, read_branch_point
from pfp.training.config.recipe import with_earlier_choices
from pfp.training.config.settings import TrainSettings
from pfp.training.engine.extras import Extras
from pfp.training.job import load_job

log = logging.getLogger(__name__)


def train(
    settings: TrainSettings,
    choices: Choices | None = None,
    typed: TypedKeys | None = None,
    on_named: Callable[[str], None] = lambda name: None,
    extras: Extras | None = None,
) -> RunFolder:
    """Begin, continue or extend the run, and return its folder. If its name is made up, `on_named` is told it."""
    folder = RunFolder(settings.run_path(settings.run_name or "unnamed"))
    record = folder.read_record() if settings.run_name else None
    earlier_data_path = record.config["data_path"] if record else None
    settings = replace(settings, data_path=pinned_data_path(settings.data_path, earlier_data_path))
    if record and folder.has_taken_a_step(record):
        settings = with_earlier_choices(settings, record.config)
    elif settings.resume_from and settings.n_pred_steps is None:
        settings = with_earlier_choices(settings, read_branch_point(settings.resume_from).run["config"])
    config = asdict(settings)
    if record is not None:
        folder.require_same_experiment(record, config, fingerprint=None)

    stored_model = find_stored_model(folder, record, config)
    if typed and stored_model:
        typed = _without_stored_values(typed, stored_model.config, config)
    try:
        job = load_job(settings, stored_model, typed)
    except PfpError as error:
        if settings.load_path and not stored_model:
            from pfp.training.initialization.reinitialize_advice import refuse_with_advice  # It needs torch.

            refuse_with_advice(error, settings, typed or TypedKeys())
        raise
    config = asdict(job.settings)  # With the recipe's choices.
    job.extras = extras or Extras()
    job.choices = asdict(choices) if choices else None

    if record is not None:
        folder.require_same_experiment(record, config, job.data.fingerprint if stored_model else None)
        if _is_finished(folder, record, job.timetable.total, settings.bundle.embed_backbone):
            log.info("This run has already finished its %d steps.", record.final_step)
            if any(record.config["rollout"][key] != config["rollout"][key] for key in ("final_episodes", "first_seed")):
                log.warning("Its score stands, on the episodes that it finished with. For others, use `pfp eval`.")
            if job.extras.remote_copy:  # An outage may have kept the run's end from it.
                remember_remote_dir(folder, settings.remote_dir)
                job.extras.remote_copy.start(settings.save_num_checkpoints_to_keep)
            _report(folder)
            return folder
        job.extras.require_callbacks(record.stateful_callbacks)
        if stored_model and not settings.prepare_only:
            require_remote_dir(record, settings.remote_dir, is_typed=bool(choices and choices.sets("remote_dir")))

    import_and_freeze("pfp.training.launch")
    from pfp.training.launch import launch, try_one_batch

    if settings.prepare_only:
        try_one_batch(job, config)
        return folder
    folder = launch(job, config, on_named)
    _report(folder)
    return folder


def _without_stored_values(typed: TypedKeys, stored: Mapping[str, Any], config: Mapping[str, Any]) -> TypedKeys:
    """Keep the typed keys that change something. The command that began a run must always continue it."""
    changed = changed_keys(stored, config, free=())
    return TypedKeys(
        {key: value for key, value in typed.values.items() if any(is_under(name, [key]) for name in changed)}
    )


def _is_finished(folder: RunFolder, record: RunRecord, total_steps: int, embed_backbone: bool) -> bool:
    if not record.finished or record.total_steps != total_steps:
        return False
    from pfp.runs.repair import repair_bundles  # It needs torch.

    return repair_bundles(folder, record, embed_backbone)


def _report(folder: RunFolder) -> None:
    log.info("Model: %s", folder.path / "final")
    results_file = folder.path / "rollouts" / "final" / RESULTS_FILE
    if results_file.exists():
        log.info("%s", report(read_results(results_file), results_file.parent))
