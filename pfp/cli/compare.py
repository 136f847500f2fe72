"""`pfp compare`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.errors import PfpError, printable, require_choice, require_count
from pfp.core.storage import create_new, new_dated_folder
from pfp.core.tables import format_table
from pfp.reporting.comparison import HEADER, Comparison
from pfp.reporting.runs import Evaluation, expand

log = logging.getLogger(__name__)


@dataclass
class CompareSettings:
    plugins: list[str]
    a: Any
    b: Any
    metric: str | None
    out: str | None
    videos: int


def main() -> None:
    run_command("compare", _compare)


def _compare(composed: Composed) -> None:
    settings = composed.settings(CompareSettings)
    require_count("videos", settings.videos, minimum=0)
    require_choice("metric", settings.metric or "score", ("success_rate", "score"))
    out = Path(settings.out).expanduser() if settings.out else None
    if out and (out.suffix != ".html" or out.exists()):
        raise PfpError(f"out={out} must be a new file whose name ends in .html. Nothing is overwritten.")
    first = [Evaluation.open(path) for path in expand("a", settings.a)]
    second = [Evaluation.open(path) for path in expand("b", settings.b)]
    comparison = Comparison(first, second, settings.metric)
    for label, name in comparison.names.items():
        log.info("%s: %s", label, printable(name))
    log.info("\n%s\n\n%s", format_table(HEADER, comparison.rows()), "\n".join(comparison.verdict()))
    for flag in comparison.confounders():
        log.warning("%s", printable(flag))
    from pfp.reporting.page import render_page

    page = render_page(comparison, settings.videos)
    out = out or new_dated_folder(Path("ckpt/compare")) / "compare.html"
    create_new(out, lambda path: path.write_text(page, encoding="utf-8"))
    log.info("Page: %s", out)
