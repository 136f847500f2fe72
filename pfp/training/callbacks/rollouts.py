"""The callback that rolls the model out during training and at its end."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from composer.core import Callback, State
from composer.loggers import Logger
from composer.utils import dist
from matplotlib.image import imsave

from pfp.core.errors import Interrupted, PfpError
from pfp.core.storage import staged
from pfp.evaluation.results import EpisodeRecord, best_of_selection, mean_of_scored, write_results
from pfp.evaluation.rollouts import roll_out
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.simulators import Simulators
from pfp.evaluation.summary import RESULTS_FILE, headline, read_results, require_whole_score
from pfp.evaluation.video import filmstrip
from pfp.tasks.base import SimulatedTask
from pfp.training.callbacks.bundles import BundleWriter
from pfp.training.cluster.stopping import StopRequest
from pfp.training.config.settings import TrainRolloutSettings
from pfp.training.config.timetable import Timetable, last_step

log = logging.getLogger(__name__)

Results = dict[str, Any]


class RolloutCallback(Callback):
    """Scores the published weights: on the selection seeds to choose `best/`, and at the end on the reported seeds.

    The ranks share the episodes. A rollout that a stop request cuts short is played again when the run resumes.
    The simulators stay open between evaluations.
    """

    def __init__(
        self,
        task: SimulatedTask,
        settings: TrainRolloutSettings,
        timetable: Timetable,
        bundles: BundleWriter,
        stop: StopRequest,
    ) -> None:
        self._task = task
        self._settings = settings
        self._metric = settings.metric or task.metric
        self._timetable = timetable
        self._bundles = bundles
        self._stop = stop
        self._simulators = Simulators()
        self._owes_selection = False
        self._final_results: Results | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"owed": self._owes_selection}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._owes_selection = state["owed"] and self._settings.episodes > 0

    def fit_start(self, state: State, logger: Logger) -> None:
        self._select(state, logger)

    def batch_checkpoint(self, state: State, logger: Logger) -> None:
        step = int(state.timestamp.batch)
        is_due = self._timetable.due(step, self._timetable.rollout) or step == last_step(state)
        self._owes_selection = is_due and self._settings.episodes > 0
        with suppress(Interrupted):  # The saver, which comes later, saves and stops.
            self._select(state, logger)

    def finish(self, state: State, logger: Logger) -> None:
        """Play the final evaluation. It is no Composer event, since a run resumed from its last batch has none."""
        self._select(state, logger)
        if self._settings.final.episodes:
            step = int(state.timestamp.batch)
            self._final_results = self._evaluate(self._settings.final, step, logger, is_final=True)
        self._simulators.close()

    def close(self, state: State, logger: Logger) -> None:
        self._simulators.close()

    def require_whole_score(self) -> None:
        if self._final_results is not None:
            require_whole_score(self._final_results, self._settings.allow_errors)

    def _select(self, state: State, logger: Logger) -> None:
        if not self._owes_selection:
            return
        step = int(state.timestamp.batch)
        results = self._evaluate(self._settings.selection, step, logger, is_final=False)
        self._owes_selection = False
        if results is None:
            return
        log.info("Step %d: %s", step, headline(results))
        if results["n_episodes"]:
            self._bundles.offer_best(step, self._metric, mean_of_scored(results, self._metric))

    def _selection_until(self, step: int) -> dict[str, Any] | None:
        """Summarise the evaluations that chose `best/`. They are read back, since the run may have been resumed."""
        evaluations = []
        for file in (self._bundles.folder / "rollouts").glob(f"step-*/{RESULTS_FILE}"):
            try:
                evaluations.append(read_results(file))
            except PfpError as error:
                log.warning("%s The best of the evaluations is found without it.", error)
        earlier = [results for results in evaluations if results["step"] <= step]
        return best_of_selection(sorted(earlier, key=lambda results: results["step"]), self._metric)

    def _evaluate(self, settings: RolloutSettings, step: int, logger: Logger, is_final: bool) -> Results | None:
        """Play the episodes, write their folder under `rollouts/`, and log them. Return the results on rank 0."""
        folder = self._bundles.folder / "rollouts" / ("final" if is_final else f"step-{step}")
        with self._bundles.averaged():
            records = self._play_on_all_ranks(settings, folder, show_progress=is_final)
            if dist.get_global_rank() != 0:
                return None
            model = self._bundles.model
            selection = self._selection_until(step) if is_final else None
            results = write_results(folder, records, model, self._task, settings, step, selection=selection)

        prefix = "final" if is_final else "rollout"
        names = [name for name in ("success_rate", "score", "order_evenness") if results.get(name) is not None]
        scalars = {**{name: results[name] for name in names}, **results["metrics"], "errors": len(results["errors"])}
        logger.log_metrics({f"{prefix}/{name}": value for name, value in scalars.items()})
        videos = [record.video for record in records if record.video]
        if videos:
            _publish_video(folder / videos[0], prefix, logger)
        return results

    def _play_on_all_ranks(self, settings: RolloutSettings, folder: Path, show_progress: bool) -> list[EpisodeRecord]:
        rank = dist.get_global_rank()
        seeds = settings.seeds[rank :: dist.get_world_size()]
        progress = show_progress and rank == 0
        model = self._bundles.model
        should_stop = self._stop.is_set
        played = None
        with suppress(Interrupted):
            played = roll_out(model, self._task, settings, folder, seeds, should_stop, progress, None, self._simulators)

        records = []
        for share in dist.all_gather_object(played):
            if share is None:
                raise Interrupted("The last checkpoint stands.")
            records += share
        return sorted(records, key=lambda record: record.seed)


def _publish_video(video: Path, prefix: str, logger: Logger) -> None:
    with staged(video.with_suffix(".png")) as partial:
        imsave(partial, filmstrip(video), format="png")
    logger.upload_file(f"{prefix}/video", video)
    logger.upload_file(f"{prefix}/frames", video.with_suffix(".png"))
