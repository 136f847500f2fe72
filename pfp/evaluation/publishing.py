"""Finding the scores that may be published with a model."""

from pathlib import Path
from typing import Any

from pfp.evaluation.summary import RESULTS_FILE, read_results
from pfp.runs.bundle import model_hash
from pfp.runs.description import DescribedModule
from pfp.runs.trials.record import TRIAL_FILE, TrialRecord
from pfp.runs.trials.result import TrialResult
from pfp.tasks.base import FIRST_REPORT_SEED


def reportable_results(model: DescribedModule, source: Path) -> list[dict[str, Any]]:
    """Return every result in the model's run that is of these weights and settings, whole, and on unseen seeds."""
    runs = _runs_around(source)
    if not runs:
        return []
    files = [*runs[0].glob(f"rollouts/final*/{RESULTS_FILE}"), *runs[0].glob(f"eval/*/{RESULTS_FILE}")]
    identity = model_hash(model)

    reportable = []
    for results in map(read_results, sorted(files)):
        is_unseen = all(episode["seed"] >= FIRST_REPORT_SEED for episode in results["episodes"])
        if results["bundle_hash"] == identity and is_unseen and results["n_episodes"] and not results["errors"]:
            reportable.append(results)
    return reportable


def reportable_trials(model: DescribedModule, source: Path, ckpt_dir: Path) -> list[tuple[str, TrialResult]]:
    """Return each trial of these weights and settings, won or not and over or not, with their name in it.

    It looks in `ckpt_dir`, and beside the model's run.
    """
    folders = [ckpt_dir, *(run.absolute().parent for run in _runs_around(source))]
    files = {file.resolve() for folder in folders for file in folder.glob(f"*/{TRIAL_FILE}")}
    identity = model_hash(model)
    return [
        (name, TrialResult(record))
        for record in map(TrialRecord.read, sorted(files))
        for name, played in record.policies.items()
        if played == identity and record.complete_starts
    ]


def _runs_around(source: Path) -> list[Path]:
    return [folder for folder in (source, *source.absolute().parents[:2]) if (folder / "run.json").is_file()]
