"""`pfp inspect`."""

from dataclasses import dataclass
from pathlib import Path

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.errors import PfpError
from pfp.data.settings import DataSettings


@dataclass
class InspectSettings(DataSettings):
    out: str | None


def main() -> None:
    run_command("inspect", _inspect)


def _inspect(composed: Composed) -> None:
    # Only now, so that a mistyped key is answered at once.
    from pfp.diagnostics.dataset_report import report_dataset
    from pfp.tasks.loading import TaskData
    from pfp.tasks.unused_settings import unused_in_settings

    settings = composed.settings(InspectSettings)
    composed.typed.refuse_unused(unused_in_settings(settings))
    out = Path(settings.out).expanduser() if settings.out else None
    if out is not None and (out.is_file() or any(out.glob("*.png"))):
        raise PfpError(f"out={out} already holds pictures or is a file, and nothing is overwritten. Name another.")
    report_dataset(TaskData.open(settings), out, composed.typed)
