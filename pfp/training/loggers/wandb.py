"""Weights & Biases. Composer's own logger fails on current wandb, and starts a new W&B run at each resume."""

import logging
import os
import uuid
from functools import partial
from pathlib import Path
from typing import Any

from composer.core import State
from composer.loggers import Logger, LoggerDestination
from composer.utils import dist
from torch import nn

from pfp.core.deadlines import NoAnswer, call_within
from pfp.core.errors import PfpError
from pfp.runs.folder import RunRecord
from pfp.runs.metrics_file import Row
from pfp.training.config.settings import WandBSettings

log = logging.getLogger(__name__)

FINISH_SECONDS = 60.0  # By itself, W&B waits without end for its last uploads.
_GRACE_SECONDS = 10.0


class WandBLogger(LoggerDestination):
    """Sends rank 0's metric rows, videos and pictures to the W&B run whose id is in the run's record."""

    def __init__(self, settings: WandBSettings, record: RunRecord, folder: Path, model: nn.Module) -> None:
        self._settings = settings
        self._record = record
        self._folder = folder
        self._model = model
        self._run: Any = None

    def init(self, state: State, logger: Logger) -> None:
        if dist.get_global_rank() != 0:
            return
        import wandb

        # Older releases lack the setting, and the user's variable goes before it.
        is_open = "finish_timeout" in wandb.Settings.model_fields and "WANDB_FINISH_TIMEOUT" not in os.environ
        try:
            self._run = wandb.init(
                id=self._settings.id or self._record.wandb_id,
                resume="allow",
                name=self._folder.name,
                dir=self._folder,
                project=self._settings.project,
                entity=self._settings.entity,
                mode=self._settings.mode,  # type: ignore[arg-type]
                job_type=self._settings.job_type,
                tags=self._settings.tags,
                config={**self._record.config, "slurm_job_id": os.environ.get("SLURM_JOB_ID")},
                settings=wandb.Settings(finish_timeout=FINISH_SECONDS) if is_open else None,
            )
        except wandb.Error as error:
            raise PfpError(
                f"W&B did not start: {error}\nRun `wandb login`, or set wandb.mode=offline. If the run was deleted in "
                f"W&B, log to a new one: wandb.id={uuid.uuid4().hex[:12]}"
            ) from error
        # W&B's own step cannot go back, as ours does when a run resumes from a checkpoint.
        self._run.define_metric("*", step_metric="step")
        if self._settings.watch:
            trained = [part for part in self._model.children() if _is_trained(part)]
            self._run.watch(trained, log="gradients")

    def log_hyperparameters(self, hyperparameters: dict[str, Any]) -> None:
        if self._run is not None:
            self._run.config.update(hyperparameters, allow_val_change=True)

    def log_row(self, row: Row) -> None:
        if self._run is not None:
            self._run.log(row)

    def upload_file(self, state: State, remote_file_name: str, file_path: Path, *, overwrite: bool) -> None:
        """Take videos and pictures. Other loggers and the profiler offer their files here too."""
        if self._run is not None and file_path.suffix in (".mp4", ".png"):
            import wandb

            media = (
                wandb.Video(str(file_path), format="mp4") if file_path.suffix == ".mp4" else wandb.Image(str(file_path))
            )
            self._run.log({remote_file_name: media, "step": int(state.timestamp.batch)})

    def close(self, state: State, logger: Logger) -> None:
        if self._run is not None:
            seconds = getattr(self._run.settings, "finish_timeout", 0) or FINISH_SECONDS
            finish = partial(self._run.finish, exit_code=0 if self._record.finished else 1)
            self._run = None
            try:
                call_within(finish, seconds + _GRACE_SECONDS)
            except NoAnswer:
                log.warning("W&B has not taken all of the run. `wandb sync` sends the rest, from %s.", self._folder)


def _is_trained(part: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in part.parameters())
