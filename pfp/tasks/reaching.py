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
from pfp.data.episodes import Episodes
from pfp.data.kinds.vector import read_vectors
from pfp.data.sampling.split import Source, open_source
from pfp.data.settings import DatasetSettings
from pfp.data.table import REPLAYED_EPISODES, SHORT_DIGEST_LENGTH
from pfp.sim.reaching import EARLY_STEPS, EARLY_SUCCESS, GOAL_SOURCES, Goals
from pfp.sim.replays import Replays
from pfp.tasks.base import Expert
from pfp.tasks.replays import read_replays
from pfp.tasks.scripted import NOTHING_IS_COLLECTED, ScriptedTask

# The settings that each `goal_source` does not read.
_UNREAD_GOAL_SETTINGS = {
    "state": ("goal_steps", "goal_file", "goals_from", "goals_reading"),
    "dataset": ("goal_file",),
    "random_actions": ("goal_file",),
    "file": ("goal_steps", "goals_from", "goals_reading", "hard_goals"),
}


@dataclass(frozen=True)
class ReachingTask(ScriptedTask):
    """A task in which the agent is shown a goal frame, and must bring the simulator to that state.

    Attributes:
        demo_steps: The length of an exploratory episode.
        horizon: The number of steps in which a goal must be reached.
        goal_source: Where an episode's start and goal come from.
            `state`: both are drawn at random.
            `dataset`: the start is a state of a held-out episode, and its recorded actions lead to the goal.
            `random_actions`: the start is the same, and random actions lead to the goal.
            `file`: both are read from `goal_file`.
        goal_steps: The number of actions that lead to the goal.
        goal_file: An .npz file with the arrays `start` and `goal`, both (episodes, state_size).
        goals_from: The dataset with the held-out episodes. None stands for the first that is trained on.
        goals_reading: The `dataset.*` settings with which `goals_from` is read.
        stop_at_goal: Whether an episode ends once it has succeeded.
        goal_check_interval: Success is judged only after every so many steps, or after all of a shorter `horizon`.
        hard_goals: Whether only those goals are drawn that the agent cannot reach by a straight move.
        trained_on: The digests of the episodes that the scored model has seen. It is not stored with the task.
        replayed: What is collected in place of exploratory episodes, if anything. It is not stored either.
    """

    demo_steps: int = 60
    horizon: int = 50
    goal_source: str = "state"
    goal_steps: int = 25
    goal_file: str | None = None
    goals_from: str | None = None
    goals_reading: dict[str, Any] | None = None
    stop_at_goal: bool = False
    goal_check_interval: int = 1
    hard_goals: bool = False
    trained_on: Collection[str] = ()
    replayed: Replays | None = None

    internal_fields: ClassVar[tuple[str, ...]] = ("trained_on", "replayed")
    metric = "success_rate"
    has_goals = True
    explores = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("task.demo_steps", self.demo_steps)
        require_count("task.horizon", self.horizon)
        require_count("task.goal_steps", self.goal_steps)
        require_count("task.goal_check_interval", self.goal_check_interval)
        require_choice("task.goal_source", self.goal_source, GOAL_SOURCES)

    @property
    def max_steps(self) -> int:
        return self.horizon

    @property
    def state_size(self) -> int:
        """The number of entries in the column `state`."""
        raise NotImplementedError

    @property
    def other_metrics(self) -> Sequence[str]:
        return (EARLY_SUCCESS,) if self.horizon > EARLY_STEPS else ()

    def for_model(self, trained_on: Collection[str]) -> Self:
        return replace(self, trained_on=tuple(trained_on))

    def for_recording(self) -> Self:
        return replace(self, horizon=self.demo_steps, goal_source="state", stop_at_goal=False, hard_goals=False)

    def replaying(self, path: Path, noise: float) -> Self:
        """Return the variant that collects noisy replays of the episodes that training takes from a dataset.

        `noise` is the largest standard deviation, as a share of the recorded actions' own.
        """
        return self.replaying_source(open_source(path, DatasetSettings()).map(self.adapt), noise)

    def replaying_source(self, source: Source, noise: float) -> Self:
        """Do what `replaying` does, for a dataset that is open and adapted."""
        self.check_data(source.train, ["state"])
        return replace(self, replayed=read_replays(source, self.demo_steps, noise))

    def explorer(self, seed: int) -> Expert:
        """Return a new script that explores the episode `seed`."""
        raise NotImplementedError

    def expert(self, seed: int) -> Expert:
        if self.replayed is None:
            return self.explorer(seed)
        actions = iter(self.replayed.draw(seed)[1])
        return lambda frame: next(actions)

    def recording_metadata(self) -> dict[str, Any]:
        metadata = {**super().recording_metadata(), "demonstrator": "scripted exploration", "steps": self.demo_steps}
        if self.replayed:
            metadata["demonstrator"] = "scripted noisy replays"
            metadata["replay_noise"] = self.replayed.most_noise.tolist()
            metadata[REPLAYED_EPISODES] = list(self.replayed.digests)
        return metadata

    def with_goals_set_apart_by(self, source: Source, settings: DatasetSettings) -> Self:
        """All of `train/` is trained on, so it has no held-out goals."""
        if self.goals_from or source.valid is None or source.valid.path == source.train.path:
            return self
        return replace(self, goals_from=str(source.train.path.absolute().parent), goals_reading=settings.reading())

    def fitted_to_all(self, datasets: Sequence[Episodes], settings: DatasetSettings) -> Self:
        task = super().fitted_to_all(datasets, settings)
        if self.goals_from:
            return task
        return replace(task, goals_from=str(datasets[0].path.absolute()), goals_reading=settings.reading())

    def unused_settings(self, obs_keys: Collection[str], has_data_path: bool) -> dict[str, str]:
        unused = super().unused_settings(obs_keys, has_data_path)
        if has_data_path:
            unused["demo_steps"] = NOTHING_IS_COLLECTED
        if not self.goals_from:
            unused["goals_reading"] = "task.goals_from is not set, so goals are read with the dataset.* settings"
        for name in _UNREAD_GOAL_SETTINGS[self.goal_source]:
            unused[name] = f"task.goal_source={self.goal_source} does not read it"
        return unused

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        first_state = episodes.read("state", episode, 0, 1)[0]
        return {"seed": 0, "options": {"state": first_state}}

    def check_spec(self, spec: Spec) -> None:
        super().check_spec(spec)
        self.goals()  # Raises if they cannot be read.

    def check_seeds(self, seeds: range) -> None:
        if self.goal_source != "file":
            return
        count = self._count_goals_in_file()
        if len(seeds) > count:
            raise PfpError(f"{self.goal_file} has {count} goals, which {len(seeds)} episodes would repeat. Play fewer.")

    def check_seeds_disjoint(self, selection: range, reported: range) -> None:
        if self.goal_source != "file":
            return
        count = self._count_goals_in_file()
        selection_rows = {seed % count for seed in selection}
        reported_rows = {seed % count for seed in reported}
        if selection_rows & reported_rows:
            raise PfpError(
                f"The goals in {self.goal_file} that choose best/ would be reported too: a seed takes row seed % "
                f"{count}. Change rollout.selection_seed, or set rollout.episodes=0."
            )

    def goals(self) -> Goals:
        """Read what the simulator needs to set each episode's start and goal."""
        recorded: Sequence[tuple[NDArray, NDArray]] = ()
        if self.goal_source == "file":
            recorded = [self._read_goal_file()]
        elif self.goal_source == "dataset" or (self.goal_source == "random_actions" and self.goals_from):
            recorded = self._read_held_out_episodes()
        return Goals(
            source=self.goal_source,
            steps=self.goal_steps,
            recorded=recorded,
            stop_at_goal=self.stop_at_goal,
            only_hard=self.hard_goals,
            replays=self.replayed,
            check_interval=min(self.goal_check_interval, self.horizon),
            reports_early_success=EARLY_SUCCESS in self.other_metrics,
        )

    def _read_held_out_episodes(self) -> list[tuple[NDArray, NDArray]]:
        """Return the states and actions of each episode that the model has not seen and that is long enough."""
        path = None if self.goals_from is None else Path(self.goals_from).expanduser()
        if path is None or not path.exists():
            raise PfpError(
                f"task.goal_source={self.goal_source} needs the dataset task.goals_from={self.goals_from}. Name it."
            )
        source = open_source(path, DatasetSettings(**(self.goals_reading or {})))
        episodes = self.adapt(source.valid or source.train)
        if REPLAYED_EPISODES in episodes.metadata:
            raise PfpError(f"{path} holds replays of training episodes. Name the original with task.goals_from.")
        self.check_data(episodes, ["state"])
        seen_digests = set(self.trained_on)
        held_out = []
        for episode in np.flatnonzero(episodes.lengths > self.goal_steps).tolist():
            actions = read_vectors(episodes, "action", episode)
            if digest_of([actions])[:SHORT_DIGEST_LENGTH] not in seen_digests:
                states = read_vectors(episodes, "state", episode)
                held_out.append((states, actions))
        if not held_out:
            raise PfpError(
                f"{path} has no held-out episode longer than task.goal_steps={self.goal_steps}. Lower that or "
                "dataset.train_fraction, or name other episodes with task.goals_from."
            )
        return held_out

    def _count_goals_in_file(self) -> int:
        _, goals = self._read_goal_file()
        return len(goals)

    def _read_goal_file(self) -> tuple[NDArray, NDArray]:
        """Return the starts and the goals, both (episodes, state_size)."""
        requirement = (
            f"task.goal_file={self.goal_file} must be a NumPy .npz file with the finite arrays start and goal, "
            f"both (episodes, {self.state_size})"
        )
        try:
            with np.load(Path(str(self.goal_file)).expanduser(), allow_pickle=False) as arrays:
                starts = np.atleast_2d(arrays["start"]).astype(np.float64)
                goals = np.atleast_2d(arrays["goal"]).astype(np.float64)
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise PfpError(f"{requirement} ({error}).") from error
        has_right_shape = len(starts) > 0 and starts.shape == goals.shape == (len(starts), self.state_size)
        if not (has_right_shape and np.isfinite([starts, goals]).all()):
            raise PfpError(f"{requirement}, but they are {starts.shape} and {goals.shape}.")
        return starts, goals
