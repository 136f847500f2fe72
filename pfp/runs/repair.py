"""Making a finished run's damaged bundles again from its checkpoints."""

import logging
from pathlib import Path

from pfp.core.errors import PfpError
from pfp.runs import bundle, metrics_file
from pfp.runs.folder import RunFolder, RunRecord, checkpoint_step, list_checkpoints
from pfp.runs.loading import load

log = logging.getLogger(__name__)


def repair_bundles(folder: RunFolder, record: RunRecord, embed_backbone: bool) -> bool:
    """Return False if `final/` is lost with the last checkpoint, so that the last steps must be trained again."""
    final = folder.path / "final"
    damage = _damage_of(final)
    if damage:
        with folder.locked():
            is_rebuilt = _rebuild(final, record.final_step, embed_backbone)
        if not is_rebuilt:
            log.info("%s The last steps are trained again.", damage)
            return False

    best = folder.path / "best"
    damage = _damage_of(best) if best.exists() else None
    if damage and record.selection_metric is not None:
        step, metric = _best_step(folder.path, record.selection_metric)
        with folder.locked():
            is_rebuilt = _rebuild(best, step, embed_backbone, metric=metric, value=record.selection_metric)
        if not is_rebuilt:
            raise PfpError(
                f"{damage} No checkpoint of its step is left to make it again from. Restore it, or delete {best}: "
                "final/ is whole."
            )
    return True


def _damage_of(path: Path) -> str | None:
    try:
        bundle.read(path)
    except PfpError as error:
        return str(error)
    return None


def _best_step(folder: Path, best_value: float) -> tuple[int | None, str | None]:
    """Return the last step that logged the value which chose `best/`, and that metric's name."""
    step = None
    metric = None
    for row in metrics_file.read_rows(folder / metrics_file.FILE):
        prefix = "rollout/" if "rollout/score" in row else "metrics/valid/"
        for name, value in row.items():
            if value == best_value and name.startswith(prefix) and name != "rollout/errors":
                step = row["step"]
                metric = name.rpartition("/")[2]
    return step, metric


def _rebuild(path: Path, step: int | None, embed_backbone: bool, **notes: object) -> bool:
    for checkpoint in list_checkpoints(path.parent):
        if checkpoint_step(checkpoint.name) == step and not _damage_of(checkpoint):
            bundle.save(load(checkpoint), path, embed_backbone, step=step, **notes)
            log.info("%s was missing or damaged, and is made again from %s.", path, checkpoint.name)
            return True
    return False
