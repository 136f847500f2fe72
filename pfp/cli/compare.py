"""`pfp compare`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.config_keys import TypedKeys
from pfp.core.errors import PfpError, printable, require_count
from pfp.core.storage import create_new, new_dated_folder
from pfp.core.tables import format_table
from pfp.reporting.comparison import Comparison, Sides
from pfp.reporting.recorded import RecordedComparison
from pfp.reporting.runs import Evaluation, expand
from pfp.runs.trials.record import TRIAL_FILE, TrialRecord, trial_file
from pfp.runs.trials.result import TrialResult

log = logging.getLogger(__name__)


@dataclass
class CompareSettings:
    plugins: list[str]
    a: Any
    b: Any
    trial: str | None
    metric: str | None
    out: str | None
    videos: int


def main() -> None:
    run_command("compare", _compare)


def _compare(composed: Composed) -> None:
    settings = composed.settings(CompareSettings)
    require_count("videos", settings.videos, minimum=0)
    out = Path(settings.out).expanduser() if settings.out else None
    if out and (out.suffix != ".html" or out.exists()):
        raise PfpError(f"out={out} must be a new file whose name ends in .html. Nothing is overwritten.")
    page = (
        _of_evaluations(settings, composed.typed)
        if settings.trial is None
        else _of_a_trial(settings.trial, composed.typed)
    )
    out = out or new_dated_folder(Path("ckpt/compare")) / "compare.html"
    create_new(out, lambda path: path.write_text(page, encoding="utf-8"))
    log.info("Page: %s", out)


def _of_evaluations(settings: CompareSettings, typed: TypedKeys) -> str:
    """Print the comparison, and return its page."""
    if settings.a is None or settings.b is None:
        raise PfpError("Pass a= and b=, or else trial=. `--help` explains them.")
    first = [Evaluation.open(path) for path in expand("a", settings.a)]
    second = [Evaluation.open(path) for path in expand("b", settings.b)]
    recorded = [evaluation for evaluation in (*first, *second) if evaluation.is_recorded]
    played = [evaluation for evaluation in (*first, *second) if not evaluation.is_recorded]
    if recorded and played:
        raise PfpError(
            f"{played[0].name} holds played episodes, and {recorded[0].name} errors on recorded actions. Name one kind "
            "on both sides: the folders that `pfp eval` wrote with data_path=, or those without."
        )
    if recorded:
        typed.refuse_unused({"videos": "no episode is played on recorded data"})
        on_recorded = RecordedComparison(first, second, settings.metric)
        _print(on_recorded)
        from pfp.reporting.page import render_recorded_page

        return render_recorded_page(on_recorded)

    comparison = Comparison(first, second, settings.metric)
    _print(comparison)
    from pfp.reporting.page import render_page

    return render_page(comparison, settings.videos)


def _print(comparison: Sides) -> None:
    for label, name in comparison.names.items():
        log.info("%s: %s", label, printable(name))
    log.info("\n%s\n\n%s", format_table(comparison.header, comparison.rows()), "\n".join(comparison.verdict()))
    for flag in comparison.confounders():
        log.warning("%s", printable(flag))


def _of_a_trial(folder: str, typed: TypedKeys) -> str:
    """Print its result, and return its page."""
    typed.refuse_unused(
        dict.fromkeys(("a", "b"), "trial= names the policies")
        | dict.fromkeys(("metric", "videos"), "a trial holds only each episode's success")
    )
    file = trial_file(Path(folder).expanduser())
    if file is None:
        raise PfpError(f"trial={folder} has no {TRIAL_FILE}. Name the folder that `pfp trial` wrote.")
    result = TrialResult(TrialRecord.read(file))
    log.info("%s", result.as_text())
    from pfp.reporting.page import render_trial_page

    return render_trial_page(result)
