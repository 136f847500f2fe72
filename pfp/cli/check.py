"""`pfp check`."""

import logging
import sys
from dataclasses import dataclass

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.cli.console import EXIT_MISMATCH
from pfp.core.errors import PfpError, require_count
from pfp.data.settings import DataSettings

log = logging.getLogger(__name__)


@dataclass
class CheckSettings(DataSettings):
    episodes: int


def main() -> None:
    run_command("check", _check)


def _check(composed: Composed) -> None:
    # Only now, so that a mistyped key is answered at once.
    from pfp.diagnostics.replay import check_against_simulator
    from pfp.tasks.base import SimulatedTask
    from pfp.tasks.loading import TaskData
    from pfp.tasks.unused_settings import unused_by_task, unused_in_settings

    settings = composed.settings(CheckSettings)
    require_count("episodes", settings.episodes)
    composed.typed.refuse_unused(
        {**unused_in_settings(settings), "dataset.compress": "a replay reads the recorded frames"}
    )
    task_data = TaskData.open(settings, finds_releases=False)
    if not isinstance(task_data.task, SimulatedTask):
        raise PfpError("Name the simulator to check against, as in task=pusht. `pfp inspect` needs none.")
    spec = task_data.infer_spec()
    recorded_keys = [key for source in task_data.sources for key in source.train.columns]  # All are compared.
    composed.typed.refuse_unused(unused_by_task(task_data.task, recorded_keys, has_data_path=bool(settings.paths)))

    agrees = True
    for source in task_data.sources:
        report = check_against_simulator(source.train, task_data.task, spec, settings.episodes)
        verdict = "does not agree" if report.mismatches else "agrees"
        lines = [*report.measurements, *(f"MISMATCH: {line}" for line in report.mismatches)]
        log.info("%s\n%s %s with the %s simulator.", "\n".join(lines), source.train.path, verdict, task_data.task.name)
        agrees = agrees and not report.mismatches
    if not agrees:
        sys.exit(EXIT_MISMATCH)
