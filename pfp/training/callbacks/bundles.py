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
from pfp.training.config.settings import BundleSettings
from pfp.training.config.timetable import Timetable

log = logging.getLogger(__name__)


class BundleWriter(Callback):
    """Writes `best/`, `final/` and `bundles/step-N/`.

    Args:
        averaged: Makes a block in which the model holds the weights to publish.
        chosen_by_rollouts: Whether rollouts offer the candidates for `best/`. Otherwise validation does.
    """

    def __init__(
        self,
        model: Model,
        folder: Path,
        settings: BundleSettings,
        timetable: Timetable,
        averaged: Callable[[], AbstractContextManager],
        chosen_by_rollouts: bool,
    ) -> None:
        self.model = model
        self.folder = folder
        self.averaged = averaged
        self._settings = settings
        self._timetable = timetable
        self._chosen_by_rollouts = chosen_by_rollouts

    def fit_start(self, state: State, logger: Logger) -> None:
        if self._settings.at_start and state.timestamp.batch == 0:
            self.write("bundles/step-0", 0)

    def batch_checkpoint(self, state: State, logger: Logger) -> None:
        step = int(state.timestamp.batch)
        if self._timetable.bundle and self._timetable.due(step, self._timetable.bundle):
            self.write(f"bundles/step-{step}", step)

    def eval_after_all(self, state: State, logger: Logger) -> None:
        step = int(state.timestamp.batch)
        metric = self.model.selection_metric
        values = state.eval_metric_values
        shown = [f"{name.replace('_', ' ')} {values[name]:.4f}" for name in dict.fromkeys(["loss", metric])]
        log.info("Step %d: validation %s", step, ", ".join(shown))
        if not self._chosen_by_rollouts:
            self.offer_best(step, metric, float(values[metric]))

    def write(self, name: str, step: int, **notes: object) -> None:
        if dist.get_global_rank() == 0:
            with self.averaged():
                bundle.save(self.model, self.folder / name, self._settings.embed_backbone, step=step, **notes)

    def best_value(self) -> float | None:
        """Return the value that chose `best/`. It is kept there, not in checkpoints, so a kill cannot part the two."""
        if not (self.folder / "best").exists():
            return None
        try:
            return bundle.read_notes(self.folder / "best").get("value")
        except PfpError as error:
            log.warning("%s best/ will be the best of the evaluations from here on.", error)
            return None

    def offer_best(self, step: int, metric: str, value: float) -> None:
        """Write `best/` if `value` is as good as any so far: a rollout's highest, or a validation error's lowest."""
        if dist.get_global_rank() != 0 or not math.isfinite(value):
            return
        best = self.best_value()
        if best is None or (value >= best if self._chosen_by_rollouts else value <= best):
            self.write("best", step, metric=metric, value=value)
