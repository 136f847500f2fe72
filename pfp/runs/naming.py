"""Where a run's folder is, and which names it may have."""

import re
from pathlib import Path

from pfp.core.errors import PfpError


def run_path(ckpt_dir: str, run_name: str) -> Path:
    check_run_name(run_name)
    path = Path(ckpt_dir).expanduser().absolute() / run_name
    check_composer_path(path)
    return path


def check_run_name(name: str) -> None:
    if not name.strip() or name.startswith(".") or re.search(r"[/\\\x00-\x1f]", name) or len(name.encode()) > 200:
        raise PfpError(
            f"run_name={name!r} must be one folder's name: no slash, no leading dot, and at most 200 bytes. "
            "To put runs elsewhere, set ckpt_dir."
        )


def check_composer_path(path: Path) -> None:
    if found := re.search(r"[{}#?]", str(path)):
        raise PfpError(f"Composer cannot read checkpoints under {path}, because of the {found[0]!r}. Use another path.")
