"""The callback that rolls the policy out during training and at its end."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from composer.core import Callback, State
from composer.loggers import Logger
from composer.utils import dist
from matplotlib.image import imsave

from pfp.core.errors import Interrupted
from pfp.core.storage import staged
from pfp.evaluation.results import mean_of_scored, write_results
from pfp.evaluation.rollouts import roll_out
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.summary import headline, require_whole_score
from pfp.evaluation.video import filmstrip
from pfp.tasks.base import SimulatedTask
from pfp.training.callbacks.bundles import BundleWriter
from pfp.training.job import Job
from pfp.training.stopping import StopRequest

log = logging.getLogger(__name__)


class RolloutCallback(Callback):
    """Scores the published weights on the selection seeds for `best/`, and at the end on the reported seeds.

    The ranks share the episodes. A rollout that a stop request cuts short is played again when the run resumes.
    """

    def __init__(self, job: Job, task: SimulatedTask, bundles: BundleWriter, stop: StopRequest) -> None:
        self._task, self._bundles, self._stop = task, bundles, stop
        self._settings, self._timetable = job.settings.rollout, job.timetable
        self._owed = False
        self._final: dict[str, Any] | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"owed": self._owed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._owed = state["owed"] and self._settings.episodes > 0

    def fit_start(self, state: State, logger: Logger) -> None:
        self._select(state, logger)

    def batch_checkpoint(self, state: State, logger: Logger) -> None:
        self._owed = self._settings.episodes > 0 and self._timetable.due(
            int(state.timestamp.batch), self._timetable.rollout
        )
        with suppress(Interrupted):  # The saver, which comes next, saves and stops.
            self._select(state, logger)

    def finish(self, state: State, logger: Logger) -> None:
        """The final evaluation. It is no Composer event, since a run resumed from its last batch has none."""
        self._select(state, logger)
        if self._settings.final.episodes:
            total = self._timetable.total
            self._final = self._evaluate(self._settings.final, total, "final", "final", logger, progress=True)

    def require_whole_score(self) -> None:
        if self._final is not None:
            require_whole_score(self._final, self._settings.allow_errors)

    def _select(self, state: State, logger: Logger) -> None:
        if not self._owed:
            return
        step = int(state.timestamp.batch)
        results = self._evaluate(self._settings.selection, step, f"step-{step}", "rollout", logger)
        self._owed = False
        if results is not None:
            log.info("Step %d: %s", step, headline(results))
        if results is not None and results["n_episodes"]:
            metric = self._settings.metric or self._task.metric
            self._bundles.offer_best(step, metric, mean_of_scored(results, metric))

    def _evaluate(
        self, settings: RolloutSettings, step: int, name: str, prefix: str, logger: Logger, progress: bool = False
    ) -> dict[str, Any] | None:
        """Write `rollouts/<name>/` and log under `prefix`. Returns the results on rank 0."""
        folder, model, rank = self._bundles.folder / "rollouts" / name, self._bundles.model, dist.get_global_rank()
        with self._bundles.averaged():
            own = None
            with suppress(Interrupted):
                seeds = settings.seeds[rank :: dist.get_world_size()]
                own = roll_out(model, self._task, settings, folder, seeds, self._stop.is_set, progress and rank == 0)
            shares = dist.all_gather_object(own)
            if any(share is None for share in shares):
                raise Interrupted("The last checkpoint stands.")
            if rank != 0:
                return None
            records = sorted((record for share in shares for record in share or []), key=lambda record: record.seed)
            results = write_results(folder, records, model, self._task, settings, step)
        scalars: dict[str, Any] = {
            key: results[key] for key in ("success_rate", "score", "order_evenness") if results.get(key) is not None
        }
        scalars.update(results["metrics"], errors=len(results["errors"]))
        logger.log_metrics({f"{prefix}/{key}": value for key, value in scalars.items()})
        if video := next((record.video for record in records if record.video), None):
            _publish_video(folder / video, prefix, logger)
        return results


def _publish_video(video: Path, prefix: str, logger: Logger) -> None:
    with staged(video.with_suffix(".png")) as partial:
        imsave(partial, filmstrip(video), format="png")
    logger.upload_file(f"{prefix}/video", video)
    logger.upload_file(f"{prefix}/frames", video.with_suffix(".png"))
