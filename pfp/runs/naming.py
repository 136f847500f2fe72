"""Where a run's folder is, and which names it may have."""

import re
from pathlib import Path

from pfp.core.errors import PfpError


def run_path(ckpt_dir: str, run_name: str) -> Path:
    check_run_name(run_name)
    return Path(ckpt_dir).expanduser().absolute() / run_name


def check_run_name(name: str, key: str = "run_name") -> None:
    if not name.strip() or name.startswith(".") or re.search(r"[/\\\x00-\x1f]", name) or len(name.encode()) > 200:
        raise PfpError(
            f"{key}={name!r} must be one folder's name: no slash, no leading dot, and at most 200 bytes. "
            "To put runs elsewhere, set ckpt_dir."
        )
