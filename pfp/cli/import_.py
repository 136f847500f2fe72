"""`pfp import`."""

import logging
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed, compose
from pfp.cli.config.typed import plain_config
from pfp.core.columns import listed
from pfp.core.errors import PfpError, require_choice
from pfp.core.storage import require_free

log = logging.getLogger(__name__)

SOURCES = ("pointflowmatch", "diffusion_policy")  # The modules in `pfp.importing`.


@dataclass
class ImportSettings:
    plugins: list[str]
    source: str
    path: str
    out: str

    def __post_init__(self) -> None:
        require_choice("source", self.source, SOURCES)
        if not self.path or not self.out:
            raise PfpError("path names the checkpoint, and out the new bundle's folder. Neither may be empty.")


def main() -> None:
    run_command("import", _import)


def _import(composed: Composed) -> None:
    settings = composed.settings(ImportSettings)
    file = Path(settings.path).expanduser()
    out = Path(settings.out).expanduser()
    _require_file(file)
    require_free(out)
    from pfp.importing.imported import write_bundle  # It needs torch.

    imported = import_module(f"pfp.importing.{settings.source}").convert(file)
    write_bundle(imported, plain_config(compose("train", imported.options).config), file, out)

    observed = ", ".join(f"{column.key} {column.shape}" for column in imported.spec.observations)
    log.info(
        "Wrote the %s weights to %s. It observes %s.", "averaged" if imported.is_averaged else "raw", out, observed
    )
    if "task=real" in imported.options:
        log.info("pfp does not have its simulator. `pfp eval data_path=` compares its actions with recorded ones.")
    else:
        log.info("Score it with `pfp eval checkpoint=%s`.", out)


def _require_file(file: Path) -> None:
    if file.is_dir():
        inside = sorted(str(found) for pattern in ("*.pt", "*.ckpt", "*/*.ckpt") for found in file.glob(pattern))
        raise PfpError(f"path={file} is a folder. Name one checkpoint{f': {listed(inside)}' if inside else ''}.")
    if not file.is_file():
        raise PfpError(f"There is no checkpoint at {file.absolute()}.")
