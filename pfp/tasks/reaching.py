"""What the tasks of world models share: exploratory data, and goals to reach."""

import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.data.cache import digest_of
from pfp.data.columns import read_vectors
from pfp.data.episodes import Episodes
from pfp.data.sampling.split import open_source
from pfp.data.settings import DatasetSettings
from pfp.data.table import SHORT_DIGEST
from pfp.sim.reaching import GOAL_SOURCES, Goals
from pfp.tasks.scripted import ScriptedTask


@dataclass(frozen=True)
class ReachingTask(ScriptedTask):
    """conf/task/point_maze.yaml explains the settings. `goals_reading` holds the `dataset.*` keys that
    `goals_from` is read with. `trained_on` is a model's, and is not stored with the task."""

    demo_steps: int = 60
    horizon: int = 50
    goal_source: str = "state"
    goal_steps: int = 25
    goal_file: str | None = None
    goals_from: str | None = None
    goals_reading: dict[str, Any] | None = None
    stop_at_goal: bool = False
    trained_on: Collection[str] = ()

    metric, has_goals, explores = "success_rate", True, True
    state_size: ClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("demo_steps", "horizon", "goal_steps"):
            require_count(f"task.{name}", getattr(self, name))
        require_choice("task.goal_source", self.goal_source, GOAL_SOURCES)

    @property
    def max_steps(self) -> int:
        return self.horizon

    def config(self) -> dict[str, Any]:
        return {key: value for key, value in super().config().items() if key != "trained_on"}

    def for_model(self, trained_on: Collection[str]) -> Self:
        return replace(self, trained_on=tuple(trained_on))

    def for_recording(self) -> Self:
        return replace(self, horizon=self.demo_steps, goal_source="state", stop_at_goal=False)

    def recording_metadata(self) -> dict[str, Any]:
        return {**super().recording_metadata(), "demonstrator": "scripted exploration", "steps": self.demo_steps}

    def fitted_to_all(self, datasets: Sequence[Episodes], settings: DatasetSettings) -> Self:
        found = {"goals_from": str(datasets[0].path.absolute()), "goals_reading": settings.reading()}
        return replace(super().fitted_to_all(datasets, settings), **({} if self.goals_from else found))  # type: ignore[arg-type]

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        return {"seed": 0, "options": {"state": episodes.read("state", episode, 0, 1)[0]}}

    def check_spec(self, spec: Spec) -> None:
        super().check_spec(spec)
        self.goals()

    def check_seeds(self, seeds: range) -> None:
        if self.goal_source == "file" and len(seeds) > (count := len(self._goals_in_file()[0])):
            raise PfpError(f"{self.goal_file} has {count} goals, which {len(seeds)} episodes would repeat. Play fewer.")

    def check_apart(self, selection: range, reported: range) -> None:
        count = len(self._goals_in_file()[0]) if self.goal_source == "file" else 0
        if count and {seed % count for seed in selection} & {seed % count for seed in reported}:
            raise PfpError(
                f"The goals in {self.goal_file} that choose best/ would be reported too: a seed takes row seed % "
                f"{count}. Change rollout.selection_seed, or set rollout.episodes=0."
            )

    def goals(self) -> Goals:
        recorded: Sequence[tuple[NDArray, NDArray]] = ()
        if self.goal_source == "file":
            recorded = [self._goals_in_file()]
        elif self.goal_source == "dataset" or (self.goal_source == "random_actions" and self.goals_from):
            recorded = self._held_out()
        return Goals(self.goal_source, self.goal_steps, recorded, self.stop_at_goal)

    def _held_out(self) -> list[tuple[NDArray, NDArray]]:
        if self.goals_from is None or not (path := Path(self.goals_from).expanduser()).exists():
            raise PfpError(
                f"task.goal_source={self.goal_source} needs the dataset task.goals_from={self.goals_from}. Name it."
            )
        source = open_source(path, DatasetSettings(**self.goals_reading or {}))
        episodes, seen, found = self.adapt(source.valid or source.train), set(self.trained_on), []
        for number in np.flatnonzero(episodes.lengths > self.goal_steps).tolist():
            actions = read_vectors(episodes, "action", number)
            if digest_of([actions])[:SHORT_DIGEST] not in seen:
                found.append((read_vectors(episodes, "state", number), actions))
        if not found:
            raise PfpError(
                f"{path} has no held-out episode longer than task.goal_steps={self.goal_steps}. Lower that or "
                "dataset.train_fraction, or name other episodes with task.goals_from."
            )
        return found

    def _goals_in_file(self) -> tuple[NDArray, NDArray]:
        wanted = f"a NumPy .npz file with the finite arrays start and goal, both (episodes, {self.state_size})"
        try:
            with np.load(Path(str(self.goal_file)).expanduser(), allow_pickle=False) as stored:
                start, goal = (np.atleast_2d(stored[name]).astype(np.float64) for name in ("start", "goal"))
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise PfpError(f"task.goal_file={self.goal_file} must be {wanted} ({error}).") from error
        if not (
            start.shape == goal.shape == (len(start), self.state_size)
            and len(start)
            and np.isfinite([start, goal]).all()
        ):
            raise PfpError(
                f"task.goal_file={self.goal_file} must be {wanted}, but they are {start.shape} and {goal.shape}."
            )
        return start, goal
