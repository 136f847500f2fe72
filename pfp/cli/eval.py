"""`pfp eval`, and `python eval/eval.py`."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

import pfp
from pfp.cli.config.compose import run_command, typed_settings
from pfp.cli.console import format_table
from pfp.cli.model_choice import ModelChoice
from pfp.core.errors import PfpError, require_count
from pfp.core.processes import exit_with_parent, import_for_good
from pfp.core.registry import build
from pfp.core.storage import new_dated_folder
from pfp.data.settings import DatasetSettings
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.summary import ERRORS_FILE, RESULTS_FILE, report, require_whole_score
from pfp.runs.folder import RunFolder
from pfp.tasks.base import FIRST_REPORT_SEED, SimulatedTask

log = logging.getLogger(__name__)


@dataclass
class EvalSettings(ModelChoice):
    device: str
    out: str | None
    rollout: RolloutSettings
    data_path: str | None
    dataset: DatasetSettings
    task: dict[str, Any]
    planner: dict[str, Any]


def main() -> None:
    if "LOCAL_RANK" in os.environ:  # A launcher or a training run started this process.
        exit_with_parent(os.getppid())
    run_command("eval", _evaluate, open_sections=("task", "model", "planner", "dataset.columns"))


def _evaluate(config: DictConfig) -> None:
    settings = typed_settings(config, EvalSettings)
    require_count("rollout.episodes", settings.rollout.episodes)
    source = settings.source()
    out = Path(settings.out).expanduser() if settings.out else None
    written = (RESULTS_FILE, ERRORS_FILE, "seed-*.mp4", "held_out-*.png", "trained_on-*.png")
    if out is not None and (out.is_file() or any(any(out.glob(pattern)) for pattern in written)):
        raise PfpError(
            f"out={out} already holds results or is a file, and nothing is overwritten. Name another folder."
        )
    if settings.data_path is not None and (settings.task or settings.rollout != RolloutSettings()):
        raise PfpError("With data_path= no simulator runs, so task and rollout.* do not apply. Leave one side out.")
    import_for_good("pfp.models.model")
    model = pfp.load(source, settings.device, which=settings.which, settings=settings.model)
    if settings.planner:
        _change_planner(model, settings.planner)

    def make_folder() -> Path:
        # Beside a run, but never inside a bundle, which is copied around whole.
        home = source if (source / "run.json").exists() else Path(settings.ckpt_dir).expanduser()
        folder = out or new_dated_folder(home / "eval")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    if settings.data_path is not None:
        _compare_with_recorded(model, Path(settings.data_path).expanduser(), settings.dataset, make_folder)
        return
    from pfp.control.planning import controller_for
    from pfp.runs.bundle import task_config

    task = _task(task_config(model), settings.task)
    task.for_model(model.description["trained_on"]).check_spec(
        controller_for(model, ensemble=settings.rollout.ensemble).spec
    )
    task.check_seeds(settings.rollout.seeds)
    _warn_if_not_comparable(settings.rollout, source)
    _roll_out(model, task, settings.rollout, make_folder(), source, settings.which)


def _change_planner(model: Any, changes: dict[str, Any]) -> None:
    """Naming another planner replaces the search, and keeps the horizon and cost."""
    from pfp.control.planning import SHARED_KEYS

    if not model.spec.action_group:
        raise PfpError("planner is for world models, and this is a policy.")
    is_other = changes.get("name", model.planning["name"]) != model.planning["name"]
    kept = {key: value for key, value in model.planning.items() if key in SHARED_KEYS or not is_other}
    model.planning = model.description["model"]["planning"] = {**kept, **changes}


def _compare_with_recorded(model: Any, path: Path, dataset: DatasetSettings, make_folder: Callable[[], Path]) -> None:
    from pfp.evaluation.offline.data import read_as_trained
    from pfp.evaluation.offline.report import GROUPS, PREDICTORS, choose_episodes, evaluate_offline, verdicts

    if model.spec.action_group or not model.spec.has_actions:
        raise PfpError("data_path= compares a policy's actions with recorded ones, and this model predicts none.")
    episodes, table = read_as_trained(model, path, dataset)
    groups, out = choose_episodes(model, table, dataset.max_episodes or len(episodes)), make_folder()
    summaries = evaluate_offline(model, table, groups, out)
    log.info("RMS errors of the %d executed actions of each chunk, on %s.", model.n_action_steps, episodes.path)
    for group, summary in summaries.items():
        names = list(next(iter(summary["errors"].values())))
        rows = [[label, *(f"{own[name]:.3g}" for name in names)] for label, own in summary["errors"].items()]
        header = [f"{len(summary['episodes'])} {GROUPS[group]}", *(PREDICTORS[name] for name in names)]
        log.info("\n%s", format_table(header, rows))
    log.info("\n%s\nErrors and plots: %s", "\n".join(verdicts(summaries)), out)


def _roll_out(model: Any, task: SimulatedTask, rollout: RolloutSettings, out: Path, source: Path, which: str) -> None:
    from pfp.evaluation.results import write_results
    from pfp.evaluation.rollouts import roll_out
    from pfp.runs import bundle

    step = bundle.step_of(bundle.locate(source, which))
    records = roll_out(model, task, rollout, out, progress=True)
    results = write_results(out, records, model, task, rollout, step, source)
    log.info("%s", report(results, out))
    require_whole_score(results, rollout.allow_errors)


def _warn_if_not_comparable(rollout: RolloutSettings, source: Path) -> None:
    if rollout.first_seed < FIRST_REPORT_SEED:
        log.warning("Seeds below %d are for demonstrations and for choosing best/, so may be seen.", FIRST_REPORT_SEED)
    record = RunFolder(source).record_if_run()
    if record is None:
        return
    own = record.config["rollout"]
    if own["max_steps"] != rollout.max_steps:
        log.warning("The run's own scores used rollout.max_steps=%s.", own["max_steps"] or "null")
    selection = range(max(own["selection_seed"], FIRST_REPORT_SEED), own["selection_seed"] + own["episodes"])
    if any(seed in rollout.seeds for seed in selection):
        log.warning("This run chose best/ on some of these seeds, from %d on.", own["selection_seed"])


def _task(trained_on: dict[str, Any], wanted: dict[str, Any]) -> SimulatedTask:
    is_same = wanted.get("name", trained_on["name"]) == trained_on["name"]
    # Naming the model's own task again brings that option's blanks, which must not erase what the data settled.
    changes = {key: value for key, value in wanted.items() if value not in (None, {})}
    task = build("task", {**trained_on, **changes} if is_same else wanted)
    if not isinstance(task, SimulatedTask):
        raise PfpError(
            f"task={task.name} has no simulator to evaluate in. If the model fits one, name it with task=. "
            "To compare its actions with recorded ones, pass data_path=."
        )
    return task
