"""`pfp report`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.errors import PfpError
from pfp.core.storage import create_new
from pfp.core.tables import format_table
from pfp.reporting.runs import Run, expand
from pfp.reporting.seeds import HEADER, TASK_HEADER, summarize_runs, task_lines
from pfp.reporting.tables import TRIAL_WRITERS, WRITERS, caption_of
from pfp.reporting.trials import TRIAL_CAPTION, TRIAL_HEADER, summarize_trials
from pfp.runs.trials.record import trial_file

log = logging.getLogger(__name__)


@dataclass
class ReportSettings:
    plugins: list[str]
    runs: Any
    metric: str | None
    out: str | None


def main() -> None:
    run_command("report", _report)


def _report(composed: Composed) -> None:
    settings = composed.settings(ReportSettings)
    out = Path(settings.out).expanduser() if settings.out else None
    if out and out.suffix not in ("", *WRITERS):
        raise PfpError(f"out={out} must end in {', '.join(WRITERS)}, or be a folder's name without a dot.")
    paths = expand("runs", settings.runs)
    pairs = summarize_trials(list({file.resolve(): file for file in map(trial_file, paths) if file}.values()))
    others = [path for path in paths if not trial_file(path)]
    has_only_trials = pairs and not any(map(Run.open, others))
    if has_only_trials:
        composed.typed.refuse_unused({"metric": "a trial holds only each episode's success"})
    rows = [] if has_only_trials else summarize_runs(others, settings.metric)
    if out and out.suffix == ".csv" and rows and pairs:
        raise PfpError(f"Runs and trials have different columns, so out={out} cannot hold both. Name a folder.")

    def tables(suffix: str) -> dict[str, str]:
        of_runs = {"report": WRITERS[suffix](rows)} if rows else {}
        return of_runs | ({"trials": TRIAL_WRITERS[suffix](pairs)} if pairs else {})

    def write(path: Path) -> None:
        if path.suffix:
            path.write_text("\n".join(tables(path.suffix).values()), encoding="utf-8")
            return
        path.mkdir()
        for suffix in WRITERS:
            for name, text in tables(suffix).items():
                (path / f"{name}{suffix}").write_text(text, encoding="utf-8")

    if out:
        create_new(out, write)
    if rows:
        log.info("%s\n\n%s", format_table(HEADER, [row.cells() for row in rows]), caption_of(rows))
    if by_task := task_lines(rows):
        log.info("\n%s", format_table(TASK_HEADER, by_task))
    if pairs:
        log.info("\n%s\n\n%s", format_table(TRIAL_HEADER, [pair.cells() for pair in pairs]), TRIAL_CAPTION)
    if out:
        log.info("Wrote %s", out)
