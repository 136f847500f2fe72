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
from pfp.reporting.runs import expand
from pfp.reporting.seeds import CAPTION, HEADER, TASK_HEADER, summarize_runs, task_lines
from pfp.reporting.tables import WRITERS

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
    rows = summarize_runs(expand("runs", settings.runs), settings.metric)

    def write(path: Path) -> None:
        for file in [path] if path.suffix else [path / f"report{suffix}" for suffix in WRITERS]:
            file.parent.mkdir(exist_ok=True)
            file.write_text(WRITERS[file.suffix](rows), encoding="utf-8")

    if out:
        create_new(out, write)
    log.info("%s\n\n%s", format_table(HEADER, [row.cells() for row in rows]), CAPTION)
    if by_task := task_lines(rows):
        log.info("\n%s", format_table(TASK_HEADER, by_task))
    if out:
        log.info("Wrote %s", out)
