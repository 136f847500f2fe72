"""`pfp diagnose`."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pfp
from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.cli.config.typed import literal_config, typed_settings
from pfp.core.errors import PfpError, require_count
from pfp.core.processes import import_and_freeze
from pfp.core.storage import new_dated_folder
from pfp.diagnostics.causes.retraining import Retraining, overrides_today
from pfp.runs.folder import RunFolder
from pfp.runs.improvement import is_improvement, last_round
from pfp.runs.model_choice import ModelChoice
from pfp.tasks.base import SimulatedTask
from pfp.training.config.settings import TrainSettings

log = logging.getLogger(__name__)


@dataclass
class DiagnoseSettings(ModelChoice):
    device: str
    out: str | None
    data_path: Any
    dataset_number: int
    robot_episodes: str | None
    rollouts: int
    replays: int

    def __post_init__(self) -> None:
        require_count("dataset_number", self.dataset_number)
        require_count("rollouts", self.rollouts, minimum=0)
        require_count("replays", self.replays, minimum=0)


def main() -> None:
    run_command("diagnose", _diagnose)


def _diagnose(composed: Composed) -> None:
    settings = composed.settings(DiagnoseSettings)
    source = last_round(settings.source())
    record = RunFolder(source).record_if_run()
    if record is None and is_improvement(source.parent):
        raise PfpError(
            f"{source} is a residual, which learnt from no demonstrations. Diagnose the run that it began with."
        )
    if record is None:
        raise PfpError(f"{source} is no run folder. A diagnosis needs the run's settings, to read its data as it did.")
    out = Path(settings.out).expanduser() if settings.out else None
    if out and (out.is_file() or any(out.glob("*"))):
        raise PfpError(f"out={out} is a file or holds some, and nothing is overwritten. Name another folder.")
    training = typed_settings(literal_config(record.config), TrainSettings)
    if settings.data_path is not None:
        training = replace(training, data_path=settings.data_path)

    import_and_freeze("pfp.diagnostics.causes.diagnosis")  # Only now, so that a mistake does not wait for torch.
    from pfp.diagnostics.causes import report
    from pfp.diagnostics.causes.demonstrations import open_demonstrations
    from pfp.diagnostics.causes.diagnosis import Simulation, diagnose
    from pfp.diagnostics.causes.trials import robot_trials
    from pfp.runs.description import build_task

    model = pfp.load(source, settings.device, which=settings.which, settings=settings.model)
    if not (model.declaration.learns_chunks and model.spec.has_actions) or model.declaration.plans:
        raise PfpError("pfp diagnose is for a policy that was trained on actions. `pfp inspect` looks at any data.")
    task = build_task(model)
    simulation = None
    why_not_simulated = ""
    if not isinstance(task, SimulatedTask):
        composed.typed.refuse_unused(dict.fromkeys(("rollouts", "replays"), f"task={task.name} has no simulator"))
    elif settings.rollouts or settings.replays:
        try:
            task.for_model(model.description["trained_on"]).check_spec(model.spec)
            simulation = Simulation(task, settings.replays, settings.rollouts)
        except PfpError as error:
            if "rollouts" in composed.typed or "replays" in composed.typed:
                raise
            why_not_simulated = str(error)
    trials = []
    if settings.robot_episodes:
        trials = robot_trials(model.spec, Path(settings.robot_episodes).expanduser(), training.dataset.corrections)

    demos = open_demonstrations(model, training, settings.dataset_number)
    name = (record.config["run_name"] if settings.is_remote else None) or source.resolve().name
    config_dir = composed.choices.config_dir or (record.choices or {}).get("config_dir")
    passes = record.final_step * training.dataloader.chosen_batch_size / model.description["data"]["training_steps"]
    moved_data = [word for word in composed.choices.overrides if word.startswith("data_path=")]
    overrides = overrides_today(record, moved_data)
    diagnosis = diagnose(
        model,
        demos,
        Retraining(overrides, name, record.final_step, passes, config_dir, model.declaration.unused_settings),
        simulation,
        trials,
        why_not_simulated,
    )
    home = Path(settings.ckpt_dir).expanduser() if settings.is_remote else source  # A fetched run lies in the cache.
    out = out or new_dated_folder(home / "diagnosis")
    out.mkdir(parents=True, exist_ok=True)
    report.write_report(diagnosis, name, out)
    log.info("%s\nWith pictures: %s", report.summary(diagnosis), out / report.PAGE_FILE)
