"""`pfp export`."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pfp
from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.errors import PfpError, require_choice, require_extra
from pfp.core.storage import create_new
from pfp.runs.model_choice import ModelChoice

log = logging.getLogger(__name__)


@dataclass
class ExportSettings(ModelChoice):
    out: str
    format: str
    tolerance: float
    clamp: bool | None
    guard: bool
    instructions: Any


def main() -> None:
    run_command("export", _export)


def _export(composed: Composed) -> None:
    settings = composed.settings(ExportSettings)
    source = settings.source()
    out = Path(settings.out).expanduser()
    require_choice("format", settings.format, ("onnx", "lerobot"))
    if settings.format == "lerobot":
        composed.typed.refuse_unused(dict.fromkeys(("tolerance", "instructions"), "LeRobot runs the bundle itself"))
        create_new(out, partial(_write_for_lerobot, settings, source))
        plugin = " It needs pfp's plug-in." if (out / "model.json").exists() else ""
        log.info("Wrote %s, for LeRobot's --policy.path.%s", out, plugin)
        return
    require_extra("pfp export", "export", "onnx", "onnxruntime")
    if out.suffix != ".onnx" or not settings.tolerance > 0:
        raise PfpError(f"out={out} must end in .onnx, and tolerance={settings.tolerance} be above 0.")

    def write(path: Path) -> None:
        from pfp.deploy.export import export

        policy = pfp.load(source, which=settings.which, settings=settings.model)
        if policy.why_not_traceable:
            raise PfpError(policy.why_not_traceable)
        sentences = settings.instructions if isinstance(settings.instructions, list) else [settings.instructions]
        log.info("%s", export(policy, path, settings.tolerance, settings.clamp, settings.guard, sentences))

    create_new(out, write)
    log.info("Wrote %s", out)


def _write_for_lerobot(settings: ExportSettings, source: Path, folder: Path) -> None:
    from pfp.deploy.lerobot_folder import write_lerobot_folder

    policy = pfp.load(source, which=settings.which, settings=settings.model)
    write_lerobot_folder(policy, folder, settings.clamp, settings.guard)
