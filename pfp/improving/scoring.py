"""Scoring the policy of each round on the same unseen episodes."""

from pathlib import Path
from typing import Any

import pfp
from pfp.core.errors import PfpError
from pfp.core.storage import build_once
from pfp.evaluation.results import write_results
from pfp.evaluation.rollouts import roll_out
from pfp.evaluation.summary import RESULTS_FILE, read_results, require_whole_score
from pfp.models.model import Model
from pfp.runs.description import build_task
from pfp.tasks.base import FIRST_SELECTION_SEED, SimulatedTask
from pfp.training.config.settings import TrainSettings


class Scorer:
    """The simulator of a `source` model, under the `training` settings that the rounds share."""

    def __init__(self, source: Model, training: TrainSettings) -> None:
        task = build_task(source, training.task)
        if not isinstance(task, SimulatedTask):
            raise PfpError(
                f"task={task.name} has no simulator. To correct it yourself, name robot= and teleop=, with "
                "method=corrections."
            )
        self.task = task
        self.rollout = training.rollout.final
        self._device = training.device
        task.check_spec(source.spec)
        task.check_seeds(self.rollout.seeds)
        if not self.rollout.episodes:
            raise PfpError("Each round is scored, so rollout.final_episodes must be at least 1.")

    def seeds_to_learn_from(self, first: int, count: int) -> range:
        seeds = range(first, first + count)
        if seeds.stop > FIRST_SELECTION_SEED:
            raise PfpError(
                f"Seeds from {FIRST_SELECTION_SEED} are kept for evaluation. Lower first_seed, rounds or episodes."
            )
        if scored := [seed for seed in self.rollout.seeds if seed in seeds]:
            raise PfpError(f"Seed {scored[0]} would be both learnt from and scored. Choose another first_seed.")
        return seeds

    def score(self, run: Path, folder: Path) -> dict[str, Any]:
        """Return the results of a run's model, which are first written to `folder` unless they are there."""

        def write(partial_folder: Path) -> None:
            partial_folder.mkdir()
            model = pfp.load(run, self._device)
            records = roll_out(model, self.task, self.rollout, partial_folder, progress=True)
            results = write_results(partial_folder, records, model, self.task, self.rollout, source=run)
            require_whole_score(results, self.rollout.allow_errors)

        build_once(folder, write)
        try:
            return read_results(folder / RESULTS_FILE)
        except PfpError as error:
            raise PfpError(f"{error}\nDelete the folder {folder}, and it is scored again.") from error
