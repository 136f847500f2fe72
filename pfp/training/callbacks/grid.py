"""Evaluating each saved bundle under a grid of planning settings, in jobs that training does not wait for."""

import itertools
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from composer.core import Callback, State
from composer.loggers import Logger
from composer.utils import dist

from pfp.core.errors import Interrupted
from pfp.core.storage import new_dated_folder
from pfp.evaluation.summary import RESULTS_FILE, headline, read_results
from pfp.training.settings import TrainSettings

log = logging.getLogger(__name__)

# Each axis of `grid`, and the key of `pfp eval` that it sets.
_AXES = {
    "planner": "planner",
    "goal_source": "task.goal_source",
    "goal_steps": "task.goal_steps",
    "proprio_weight": "planner.proprio_weight",
}
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")
_POLL_SECONDS = 1.0


@dataclass
class _Evaluation:
    step: int
    episodes: int
    choices: dict[str, Any]
    folder: Path  # Each attempt has a folder of its own in it, since a job may outlive the run that launched it.
    job: Any = field(default=None, compare=False)

    @property
    def results(self) -> Path | None:
        files = sorted(self.folder.glob(f"*/{RESULTS_FILE}"))
        return next((file for file in files if self._is_whole(read_results(file))), None)

    def _is_whole(self, results: dict[str, Any]) -> bool:
        return len(results["episodes"]) == self.episodes and results["n_episodes"] > 0

    @property
    def has_ended(self) -> bool:
        return self.job.poll() is not None if isinstance(self.job, subprocess.Popen) else self.job.done()


class EvaluationGrid(Callback):
    """What is owed follows from the folders alone, so a resumed run takes up whatever has no results. `merge` adds
    metrics to the row of a step."""

    def __init__(
        self, settings: TrainSettings, folder: Path, merge: Callable[[int, dict], None], should_stop: Callable[[], bool]
    ) -> None:
        self._settings, self._folder, self._merge, self._should_stop = settings, folder, merge, should_stop
        self._known: list[_Evaluation] = []
        self._open: list[_Evaluation] = []
        self._next_poll = 0.0

    def after_load(self, state: State, logger: Logger) -> None:
        """The steps past the checkpoint are trained again, perhaps otherwise, so their results are set aside."""
        for old in self._folder.glob("grid/step-*") if dist.get_global_rank() == 0 else ():
            if int(old.name.removeprefix("step-")) > int(state.timestamp.batch):
                old.rename(new_dated_folder(self._folder / "grid" / "superseded") / old.name)

    def batch_checkpoint(self, state: State, logger: Logger) -> None:
        if dist.get_global_rank() == 0 and time.monotonic() > self._next_poll:
            self._poll(int(state.timestamp.batch))
            self._next_poll = time.monotonic() + _POLL_SECONDS

    def finish(self, step: int) -> None:
        """Wait for the jobs that are left."""
        while dist.get_global_rank() == 0 and self._poll(step):
            if self._should_stop():
                raise Interrupted("Some evaluations of the grid are still owed.")
            time.sleep(_POLL_SECONDS)

    def close(self, state: State, logger: Logger) -> None:
        for own in self._open:
            if isinstance(own.job, subprocess.Popen):
                own.job.kill()
                own.job.wait()

    def _poll(self, latest: int) -> bool:
        """Returns whether any evaluation is still open. Bundles past the `latest` step will be written again."""
        grid = self._settings.grid
        axes = {name: values for name in _AXES if (values := getattr(grid, name))}
        steps = sorted(int(path.name.removeprefix("step-")) for path in self._folder.glob("bundles/step-[0-9]*"))
        for step, values in itertools.product(steps, itertools.product(*axes.values())):
            choices = dict(zip(axes, values, strict=True))
            name = ",".join(f"{key}={value}" for key, value in choices.items()) or "default"
            found = _Evaluation(step, grid.episodes, choices, self._folder / "grid" / f"step-{step}" / name)
            if step <= latest and found not in self._known:
                self._known.append(found)
                self._open.append(found)
        for own in list(self._open):
            if (own.job is None or own.has_ended) and (own.job is not None or own.results):
                self._conclude(own)
            elif own.job is None and (
                grid.launcher != "local" or sum(bool(other.job) for other in self._open) < grid.jobs
            ):
                own.job = self._launch(own)
        return bool(self._open)

    def _conclude(self, own: _Evaluation) -> None:
        self._open.remove(own)
        if own.results is None:
            log.warning(
                "The evaluation of step %d with %s failed. Its log is under %s.", own.step, own.folder.name, own.folder
            )
            self._merge(own.step, {f"grid/{own.folder.name}/failed": 1.0})
            return
        results = read_results(own.results)
        log.info("Step %d, %s: %s", own.step, own.folder.name, headline(results))
        values = {key: results[key] for key in ("success_rate", "score")} | {
            "errors": len(results["errors"]),
            "failed": 0,
        }
        self._merge(own.step, {f"grid/{own.folder.name}/{key}": float(value) for key, value in values.items()})

    def _launch(self, own: _Evaluation) -> Any:
        grid, rollout, out = self._settings.grid, self._settings.rollout, new_dated_folder(own.folder)
        command = [
            *(sys.executable, "-m", "pfp", "eval", f"checkpoint={self._folder}/bundles/step-{own.step}", f"out={out}"),
            *(f"rollout.episodes={grid.episodes}", f"rollout.first_seed={rollout.selection_seed}"),
            *(f"rollout.{key}={getattr(rollout, key) or 'null'}" for key in ("max_steps", "num_envs", "timeout")),
            *(f"device={self._settings.device}", "rollout.allow_errors=true"),  # Its row counts them.
            f"plugins=[{','.join(self._settings.plugins)}]",
            *(f"{_AXES[name]}={value}" for name, value in own.choices.items()),
        ]
        if grid.launcher == "local":
            variables = {name: value for name, value in os.environ.items() if name not in _RANK_VARIABLES}
            with (out / "log.txt").open("wb") as file:
                # With LOCAL_RANK, it ends with this process however that ends.
                return subprocess.Popen(command, stdout=file, stderr=file, env={**variables, "LOCAL_RANK": "0"})
        import submitit

        options = dict(grid.submitit)
        executor = submitit.AutoExecutor(str(out).replace("%", "%%"), cluster=options.pop("cluster", "slurm"))
        executor.update_parameters(**options)
        unset = [word for name in _RANK_VARIABLES for word in ("-u", name)]
        return executor.submit(submitit.helpers.CommandFunction(["env", *unset, *command], cwd=Path.cwd()))
