"""`pfp check`."""

import logging
import sys
from dataclasses import dataclass

from omegaconf import DictConfig

from pfp.cli.config.compose import run_command, typed_settings
from pfp.cli.console import EXIT_MISMATCH
from pfp.core.errors import PfpError, require_count
from pfp.data.settings import DataSettings
from pfp.diagnostics.replay import check_against_simulator
from pfp.tasks.base import SimulatedTask
from pfp.tasks.loading import TaskData

log = logging.getLogger(__name__)


@dataclass
class CheckSettings(DataSettings):
    episodes: int


def main() -> None:
    run_command("check", _check, open_sections=("dataset.columns",))


def _check(config: DictConfig) -> None:
    settings = typed_settings(config, CheckSettings)
    require_count("episodes", settings.episodes)
    loaded = TaskData.open(settings)
    if not isinstance(loaded.task, SimulatedTask):
        raise PfpError("Name the simulator to check against, as in task=pusht. `pfp inspect` needs none.")
    spec, agrees = loaded.infer_spec(), True
    for source in loaded.sources:
        report = check_against_simulator(source.train, loaded.task, spec, settings.episodes)
        verdict = "does not agree" if report.mismatches else "agrees"
        lines = [*report.measurements, *(f"MISMATCH: {line}" for line in report.mismatches)]
        log.info("%s\n%s %s with the %s simulator.", "\n".join(lines), source.train.path, verdict, loaded.task.name)
        agrees = agrees and not report.mismatches
    if not agrees:
        sys.exit(EXIT_MISMATCH)
