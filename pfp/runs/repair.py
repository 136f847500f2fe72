"""Making a finished run's damaged bundles again from its checkpoints."""

import logging
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.runs import bundle, metrics_file
from pfp.runs.folder import RunFolder, RunRecord, list_checkpoints

log = logging.getLogger(__name__)


def repair_bundles(folder: RunFolder, record: RunRecord, embed_backbone: bool) -> bool:
    """False if `final/` is lost with the last checkpoint, so that the last steps must be trained again."""
    if damage := _damage(folder.path / "final"):
        with folder.locked():
            if not _rebuild(folder.path / "final", record.total_steps, embed_backbone):
                log.info("%s The last steps are trained again.", damage)
                return False
    has_best = (folder.path / "best").exists()
    if has_best and record.selection_metric is not None and (damage := _damage(folder.path / "best")):
        step, metric = _best_step(folder.path, record.selection_metric)
        with folder.locked():
            if not _rebuild(folder.path / "best", step, embed_backbone, metric=metric, value=record.selection_metric):
                raise PfpError(
                    f"{damage} No checkpoint of its step is left to make it again from. Restore it, or delete "
                    f"{folder.path / 'best'}: final/ is whole."
                )
    return True


def _damage(path: Path) -> str | None:
    try:
        bundle.read(path)
    except PfpError as error:
        return str(error)
    return None


def _best_step(folder: Path, value: float) -> tuple[int | None, str | None]:
    """The last step that logged the value which chose `best/`, and that metric's name."""
    found: tuple[int | None, str | None] = None, None
    for row in metrics_file.read_rows(folder / metrics_file.FILE):
        is_played = "rollout/score" in row
        for name, logged in row.items():
            if (
                logged == value
                and name.startswith("rollout/" if is_played else "metrics/valid/")
                and "errors" not in name
            ):
                found = row["step"], name.rpartition("/")[2]
    return found


def _rebuild(path: Path, step: int | None, embed_backbone: bool, **notes: object) -> bool:
    for checkpoint in list_checkpoints(path.parent):
        if f"-ba{step}-" in checkpoint.name and not _damage(checkpoint):
            bundle.save(bundle.load(checkpoint), path, embed_backbone, step=step, **notes)
            log.info("%s was missing or damaged, and is made again from %s.", path, checkpoint.name)
            return True
    return False
