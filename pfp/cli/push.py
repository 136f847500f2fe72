"""`pfp push`."""

import logging
from dataclasses import dataclass
from pathlib import Path

import pfp
from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.hub_calls import require_repo_name
from pfp.runs.model_choice import ModelChoice

log = logging.getLogger(__name__)

_MODEL_KEYS = ("run_name", "ckpt_dir", "remote_dir", "which", "checkpoint", "model")


@dataclass
class PushSettings(ModelChoice):
    data_path: str | None
    repo: str
    private: bool
    replace: bool


def main() -> None:
    run_command("push", _push)


def _push(composed: Composed) -> None:
    settings = composed.settings(PushSettings)
    require_repo_name(settings.repo)
    if settings.data_path is not None:
        composed.typed.refuse_unused(dict.fromkeys(_MODEL_KEYS, "data_path= pushes a dataset, and no model"))
        _push_dataset(Path(settings.data_path).expanduser(), settings)
        return
    source = settings.source()
    # These need torch.
    from pfp.evaluation.publishing import reportable_results, reportable_trials
    from pfp.runs import bundle
    from pfp.runs.remote.hub import push

    model = pfp.load(source, which=settings.which, settings=settings.model)
    step = bundle.step_of(bundle.locate(source, settings.which))
    results = reportable_results(model, source)
    trials = reportable_trials(model, source, Path(settings.ckpt_dir).expanduser())
    commit = push(model, settings.repo, step, results, settings.private, settings.replace, trials)
    log.info('Pushed. Load it with pfp.load("hf://%s@%s").', settings.repo, commit)


def _push_dataset(root: Path, settings: PushSettings) -> None:
    from pfp.data.formats.libraries import load_library

    load_library("pyarrow", "Reading a LeRobot dataset")
    from pfp.data.writing.lerobot.publishing import push_dataset

    commit = push_dataset(root, settings.repo, settings.private, settings.replace)
    log.info("Pushed. Train on it with data_path=hf://datasets/%s@%s.", settings.repo, commit)
