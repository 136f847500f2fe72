"""The link that leads Composer's autoresume to a run's newest checkpoint."""

import logging
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.core.storage import partial_path
from pfp.runs.checkpoint import read_checkpoint
from pfp.runs.folder import list_checkpoints

log = logging.getLogger(__name__)

LATEST = "latest-rank0.pt"


def link_latest(checkpoint: Path) -> None:
    """Point the link at `checkpoint`, by a rename, so that it is never missing."""
    link = checkpoint.with_name(LATEST)
    new_link = partial_path(link)
    new_link.unlink(missing_ok=True)
    new_link.symlink_to(checkpoint.name)
    new_link.replace(link)


def repair_latest(folder: Path, expected: bool) -> int | None:
    """Point the link at the newest checkpoint that loads, and return its step.

    None means that the run never saved one. If it is `expected` to have, that is an error.
    """
    damaged: dict[Path, PfpError] = {}
    for path in reversed(list_checkpoints(folder)):
        try:
            step = read_checkpoint(path).step
        except PfpError as error:
            damaged[path] = error
            continue

        for damaged_path, reason in damaged.items():
            log.warning("%s Setting it aside, and falling back to %s.", reason, path.name)
            damaged_path.replace(damaged_path.with_name(damaged_path.name + ".damaged"))
        if (folder / LATEST).resolve() != path.resolve():
            if not damaged:
                log.warning("%s did not lead to the newest good checkpoint. Using %s.", LATEST, path.name)
            link_latest(path)
        return step

    if damaged or expected or (folder / LATEST).is_symlink():
        reasons = "".join(f"\n  {reason}" for reason in damaged.values())
        raise PfpError(
            f"The run in {folder} has no checkpoint left that loads.{reasons}\n"
            "Restore one, or start again under a new run_name (load_path= takes the weights of its best/ or final/)."
        )
    return None
