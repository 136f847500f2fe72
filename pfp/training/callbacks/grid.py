"""Evaluating each saved bundle under a grid of planning settings, in jobs that training does not wait for."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from composer.core import Callback, State
from composer.loggers import Logger
from composer.utils import dist

from pfp.core.deadlines import NoAnswer
from pfp.core.errors import Interrupted, PfpError
from pfp.core.storage import new_dated_folder, remove
from pfp.evaluation.summary import RESULTS_FILE, headline, read_results
from pfp.training.cluster.grid_jobs import AXES, GridLauncher, end_if_local, has_ended
from pfp.training.cluster.ranks import on_rank_zero
from pfp.training.cluster.slurm import NotSubmitted
from pfp.training.config.settings import GridSettings

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
RETRY_SECONDS = (5.0, 300.0)  # After the cluster has failed once, and at most: the pause doubles.
# How long a run that has trained to its end waits: while no job can be submitted, and for the next one to end.
PATIENCE_WITH_REFUSALS = 600.0
PATIENCE_WITH_JOBS = 24 * 3600.0


@dataclass
class _Evaluation:
    """Of one bundle, with one value for each axis."""

    step: int
    choices: dict[str, Any]
    folder: Path  # Each attempt has a folder of its own in it, since a job may outlive the run that launched it.
    job: Any = field(default=None, compare=False)

    def results(self, episodes: int) -> dict[str, Any] | None:
        """Return those of the first attempt that played all the episodes."""
        for file in sorted(self.folder.glob(f"*/{RESULTS_FILE}")):
            results = read_results(file)
            if len(results["episodes"]) == episodes and results["n_episodes"] > 0:
                return results
        return None


class EvaluationGrid(Callback):
    """What is owed follows from the folders alone, so a resumed run takes up whatever has no results.

    `merge` adds metrics to the row of a step.
    """

    def __init__(
        self,
        settings: GridSettings,
        launcher: GridLauncher,
        folder: Path,
        merge: Callable[[int, dict], None],
        should_stop: Callable[[], bool],
    ) -> None:
        self._settings = settings
        self._launcher = launcher
        self._folder = folder
        self._merge = merge
        self._should_stop = should_stop
        self._known: list[_Evaluation] = []
        self._unfinished: list[_Evaluation] = []
        self._next_poll = 0.0
        self._trouble: str | None = None  # Why the cluster is being left alone.
        self._next_try = 0.0
        self._pause = RETRY_SECONDS[0]
        self._changed_at = 0.0  # When a job last began or ended.

    def after_load(self, state: State, logger: Logger) -> None:
        """The steps past the checkpoint are trained again, perhaps otherwise, so their results are set aside."""
        if dist.get_global_rank() != 0:
            return
        for step_folder in self._folder.glob("grid/step-*"):
            if _step_of(step_folder) > int(state.timestamp.batch):
                step_folder.rename(new_dated_folder(self._folder / "grid" / "superseded") / step_folder.name)

    def batch_checkpoint(self, state: State, logger: Logger) -> None:
        if dist.get_global_rank() == 0 and time.monotonic() > self._next_poll:
            self._poll(int(state.timestamp.batch))
            self._next_poll = time.monotonic() + _POLL_SECONDS

    def finish(self, step: int) -> None:
        """Wait for the jobs that are left. The ranks meet at every poll, since one long wait would time out."""
        self._next_try = 0.0
        self._changed_at = time.monotonic()
        while on_rank_zero(lambda: self._is_worth_waiting(step)):
            if any(dist.all_gather_object(self._should_stop())):
                raise Interrupted("Some evaluations of the grid are still owed.")
            time.sleep(_POLL_SECONDS)

    def _is_worth_waiting(self, step: int) -> bool:
        if not self._poll(step):
            return False
        has_jobs = any(evaluation.job is not None for evaluation in self._unfinished)
        patience = PATIENCE_WITH_JOBS if has_jobs else PATIENCE_WITH_REFUSALS
        if time.monotonic() - self._changed_at > patience:
            cause = self._trouble or f"No job has ended for {patience / 3600:.0f} hours."
            raise PfpError(
                f"{cause} {self._folder / 'final'} is whole, but {len(self._unfinished)} evaluations of the grid are "
                "still owed. Repeat the command to take them up, or add grid.launcher=local to run them here."
            )
        return True

    def close(self, state: State, logger: Logger) -> None:
        for evaluation in self._unfinished:
            end_if_local(evaluation.job)

    def _poll(self, latest_step: int) -> bool:
        """Conclude and launch what can be. Return whether any evaluation is still unfinished."""
        for evaluation in self._owed(latest_step):
            if evaluation not in self._known:
                self._known.append(evaluation)
                self._unfinished.append(evaluation)

        if time.monotonic() >= self._next_try:
            try:
                # The jobs first, so that a refusal at a user's limit does not hide that they have ended.
                for evaluation in sorted(self._unfinished, key=lambda evaluation: evaluation.job is None):
                    self._advance(evaluation)
            except (NotSubmitted, NoAnswer) as error:
                self._back_off(str(error) if isinstance(error, NotSubmitted) else f"SLURM has given {error}.")
            else:
                self._trouble = None
                self._pause = RETRY_SECONDS[0]
        return bool(self._unfinished)

    def _advance(self, evaluation: _Evaluation) -> None:
        if evaluation.job is not None:
            if has_ended(evaluation.job):
                self._conclude(evaluation)
        elif evaluation.results(self._settings.episodes):
            self._conclude(evaluation)
        elif self._has_room():
            bundle = self._folder / "bundles" / f"step-{evaluation.step}"
            out = new_dated_folder(evaluation.folder)
            try:
                evaluation.job = self._launcher.launch(bundle, evaluation.choices, out)
            except NotSubmitted as error:
                if not isinstance(error.__cause__, NoAnswer):  # That job may still start.
                    remove(out)
                raise
            self._changed_at = time.monotonic()

    def _back_off(self, trouble: str) -> None:
        if self._trouble is None:
            log.warning("%s The run goes on, and the grid is tried again.", trouble)
        self._trouble = trouble
        self._next_try = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, RETRY_SECONDS[1])

    def _owed(self, latest_step: int) -> Iterator[_Evaluation]:
        """Bundles past `latest_step` are left out, since they will be written again."""
        axes = {axis: getattr(self._settings, axis) for axis in AXES if getattr(self._settings, axis)}
        steps = sorted(_step_of(path) for path in self._folder.glob("bundles/step-[0-9]*"))
        for step, values in itertools.product(steps, itertools.product(*axes.values())):
            choices = dict(zip(axes, values, strict=True))
            name = ",".join(f"{axis}={value}" for axis, value in choices.items()) or "default"
            if step <= latest_step:
                yield _Evaluation(step, choices, self._folder / "grid" / f"step-{step}" / name)

    def _has_room(self) -> bool:
        running = sum(evaluation.job is not None for evaluation in self._unfinished)
        return self._settings.launcher != "local" or running < self._settings.jobs

    def _conclude(self, evaluation: _Evaluation) -> None:
        self._unfinished.remove(evaluation)
        self._changed_at = time.monotonic()
        name = evaluation.folder.name
        results = evaluation.results(self._settings.episodes)
        if results is None:
            message = "The evaluation of step %d with %s failed. Its log is under %s."
            log.warning(message, evaluation.step, name, evaluation.folder)
            values = {"failed": 1}
        else:
            log.info("Step %d, %s: %s", evaluation.step, name, headline(results))
            scores = {key: results[key] for key in ("success_rate", "score")}
            values = {**scores, "errors": len(results["errors"]), "failed": 0}
        self._merge(evaluation.step, {f"grid/{name}/{key}": float(value) for key, value in values.items()})


def _step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("step-"))
