"""The bundles that a run writes."""

import logging
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from composer.core import Callback, State
from composer.loggers import Logger
from composer.utils import dist

from pfp.core.errors import PfpError
from pfp.models.model import Model
from pfp.runs import bundle
from pfp.training.job import Job

log = logging.getLogger(__name__)


class BundleWriter(Callback):
    """Writes `best/`, `final/` and `bundles/step-N/`. Inside `averaged()`, the model holds the weights to publish."""

    def __init__(self, job: Job, model: Model, folder: Path, averaged: Callable[[], AbstractContextManager]) -> None:
        self.model, self.folder, self.averaged = model, folder, averaged
        self._job = job
        self._chosen_by_rollouts = bool(job.simulated_task and job.settings.rollout.episodes)

    def fit_start(self, state: State, logger: Logger) -> None:
        if self._job.settings.bundle.at_start and state.timestamp.batch == 0:
            self.write("bundles/step-0", 0)

    def batch_checkpoint(self, state: State, logger: Logger) -> None:
        step, timetable = int(state.timestamp.batch), self._job.timetable
        if timetable.bundle and timetable.due(step, timetable.bundle):
            self.write(f"bundles/step-{step}", step)

    def eval_after_all(self, state: State, logger: Logger) -> None:
        step, metric, values = int(state.timestamp.batch), self.model.selection_metric, state.eval_metric_values
        error = float(values[metric])
        shown = (f"{name.replace('_', ' ')} {values[name]:.4f}" for name in dict.fromkeys(["loss", metric]))
        log.info("Step %d: validation %s", step, ", ".join(shown))
        if not self._chosen_by_rollouts:
            self.offer_best(step, metric, error)

    def write(self, name: str, step: int, **notes: object) -> None:
        if dist.get_global_rank() == 0:
            with self.averaged():
                bundle.save(
                    self.model, self.folder / name, self._job.settings.bundle.embed_backbone, step=step, **notes
                )

    def best_value(self) -> float | None:
        """It is kept in `best/` itself, and not in the checkpoints, so that a kill cannot part the two."""
        if not (self.folder / "best").exists():
            return None
        try:
            return bundle.read_notes(self.folder / "best").get("value")
        except PfpError as error:
            log.warning("%s best/ will be the best of the evaluations from here on.", error)
            return None

    def offer_best(self, step: int, metric: str, value: float) -> None:
        """A tie goes to the later model."""
        if dist.get_global_rank() != 0 or not math.isfinite(value):
            return
        best = self.best_value()
        if best is None or (value <= best if metric == self.model.selection_metric else value >= best):
            self.write("best", step, metric=metric, value=value)
