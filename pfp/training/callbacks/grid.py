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

from pfp.core.errors import Interrupted
from pfp.core.storage import new_dated_folder
from pfp.evaluation.summary import RESULTS_FILE, headline, read_results
from pfp.training.grid_jobs import AXES, GridLauncher, end_if_local, has_ended
from pfp.training.settings import GridSettings

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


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
        while True:
            is_owed = dist.get_global_rank() == 0 and self._poll(step)
            owed, stops = zip(*dist.all_gather_object((is_owed, self._should_stop())), strict=True)
            if not any(owed):
                return
            if any(stops):
                raise Interrupted("Some evaluations of the grid are still owed.")
            time.sleep(_POLL_SECONDS)

    def close(self, state: State, logger: Logger) -> None:
        for evaluation in self._unfinished:
            end_if_local(evaluation.job)

    def _poll(self, latest_step: int) -> bool:
        """Conclude and launch what can be. Return whether any evaluation is still unfinished."""
        for evaluation in self._owed(latest_step):
            if evaluation not in self._known:
                self._known.append(evaluation)
                self._unfinished.append(evaluation)

        for evaluation in list(self._unfinished):
            if evaluation.job is not None:
                if has_ended(evaluation.job):
                    self._conclude(evaluation)
            elif evaluation.results(self._settings.episodes):
                self._conclude(evaluation)
            elif self._has_room():
                bundle = self._folder / "bundles" / f"step-{evaluation.step}"
                evaluation.job = self._launcher.launch(bundle, evaluation.choices, new_dated_folder(evaluation.folder))
        return bool(self._unfinished)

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
