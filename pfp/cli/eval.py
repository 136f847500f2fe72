"""`pfp eval`, and `python eval/eval.py`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

import pfp
from pfp.cli.config import run_command, typed_settings
from pfp.errors import PfpError, require_count, suggest
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.wording import RESULTS_FILE, report
from pfp.registry import build
from pfp.storage import new_dated_folder
from pfp.tasks.base import FIRST_REPORT_SEED, SimulatedTask
from pfp.training.run_folder import RunFolder
from pfp.training.settings import check_run_name

log = logging.getLogger(__name__)


@dataclass
class EvalSettings:
    run_name: str | None
    ckpt_dir: str
    which: str
    checkpoint: str | None
    device: str
    out: str | None
    rollout: RolloutSettings
    task: dict[str, Any]
    model: dict[str, Any]


def main() -> None:
    run_command("eval", _evaluate, open_sections=("task", "model"))


def _evaluate(config: DictConfig) -> None:
    settings = typed_settings(config, EvalSettings)
    require_count("rollout.episodes", settings.rollout.episodes)
    source = _source(settings)
    out = Path(settings.out).expanduser() if settings.out else None
    if out is not None and (out.is_file() or (out / RESULTS_FILE).exists() or any(out.glob("seed-*.mp4"))):
        raise PfpError(
            f"out={out} already holds results or is a file, and nothing is overwritten. Name another folder."
        )

    model = pfp.load(source, settings.device, which=settings.which, settings=settings.model)
    task = _task(model.description["task"], settings.task)
    task.check_spec(model.spec)
    _warn_if_not_comparable(settings.rollout, source)
    # Beside a run, but never inside a bundle, which is copied around whole.
    out = out or new_dated_folder(
        (source if (source / "run.json").exists() else Path(settings.ckpt_dir).expanduser()) / "eval"
    )
    out.mkdir(parents=True, exist_ok=True)

    from pfp.evaluation.results import write_results
    from pfp.evaluation.rollouts import roll_out

    records = roll_out(model, task, settings.rollout, out, progress=True)
    results = write_results(out, records, model, task, settings.rollout)
    log.info("%s", report(results, out))
    if len(results["errors"]) == len(records):
        raise PfpError(f"Every episode ended in an error, so nothing was measured. The first: {records[0].cause}")


def _warn_if_not_comparable(rollout: RolloutSettings, source: Path) -> None:
    if rollout.first_seed < FIRST_REPORT_SEED:
        log.warning("Seeds below %d are for demonstrations and for choosing best/, so may be seen.", FIRST_REPORT_SEED)
    record = RunFolder(source).read_record() if (source / "run.json").exists() else None
    if record is None:
        return
    own = record.config["rollout"]
    if own["max_steps"] != rollout.max_steps:
        log.warning("The run's own scores used rollout.max_steps=%s.", own["max_steps"] or "null")
    selection = range(max(own["selection_seed"], FIRST_REPORT_SEED), own["selection_seed"] + own["episodes"])
    if any(seed in rollout.seeds for seed in selection):
        log.warning("This run chose best/ on some of these seeds, from %d on.", own["selection_seed"])


def _source(settings: EvalSettings) -> Path:
    if (settings.run_name is None) == (settings.checkpoint is None):
        raise PfpError("Say what to evaluate with one of run_name= and checkpoint=.")
    if settings.run_name is None:
        return Path(str(settings.checkpoint)).expanduser()
    check_run_name(settings.run_name)
    root = Path(settings.ckpt_dir).expanduser()
    if not (root / settings.run_name).is_dir():
        runs = [record.parent.name for record in root.glob("*/run.json")]
        raise PfpError(
            f"There is no run {settings.run_name!r} in {root.absolute()}. {suggest(settings.run_name, runs)}"
        )
    return root / settings.run_name


def _task(trained_on: dict[str, Any], wanted: dict[str, Any]) -> SimulatedTask:
    is_same = wanted.get("name", trained_on["name"]) == trained_on["name"]
    task = build("task", {**trained_on, **wanted} if is_same else wanted)
    if not isinstance(task, SimulatedTask):
        raise PfpError(
            f"task={task.name} has no simulator to evaluate in. If the model fits one, name it with task=. "
            "The run's validation errors are in its metrics.jsonl."
        )
    return task
