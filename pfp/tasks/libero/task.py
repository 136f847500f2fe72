"""LIBERO's suites of tasks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.data.columns import image_reader, image_shape
from pfp.data.episodes import Episodes
from pfp.data.formats.safe_pickle import load_array
from pfp.data.mapping import MappedEpisodes
from pfp.data.sampling.goals import episode_labels
from pfp.data.sampling.split import open_source
from pfp.data.settings import DatasetSettings
from pfp.sim.base import Frame
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import FIRST_REPORT_SEED, SimulatedTask
from pfp.tasks.cameras import require_names
from pfp.tasks.libero.env import CAMERAS, SUITES, LiberoEnv, Schedule, start_files

_USUAL_IMAGE_SIZE = 128


@dataclass(frozen=True)
class LiberoTask(SimulatedTask):
    """Its episodes take in turn the `tasks`, else those of `suite`. `goals_from` is a dataset, read with the
    `dataset.*` keys in `goals_reading`: a task's goal is the last frame of its first episode there."""

    suite: str | None = None
    tasks: Sequence[str] | None = None
    image_size: int | None = None
    settling_steps: int = 20
    horizon: int = 600
    goals_from: str | None = None
    goals_reading: dict[str, Any] | None = None

    name, control_hz, metric, has_goals = "libero", 20, "success_rate", True
    obs_presets = {"rgb": ("ee_states", "gripper_states", *CAMERAS)}  # noqa: RUF012
    state_key, state_layout = "ee_states", ("position", "axis_angle")
    action_layout = ("delta_position", "delta_axis_angle", "gripper")
    position_unit, replay_tolerance = "m", 0.01
    packages, extra = ("hf-libero", "robosuite", "mujoco"), ("libero", "libero")

    def __post_init__(self) -> None:
        require_choice("task.suite", self.suite or SUITES[0], SUITES)
        require_names("task.tasks", self.tasks)
        require_count("task.image_size", _USUAL_IMAGE_SIZE if self.image_size is None else self.image_size, minimum=8)
        require_count("task.settling_steps", self.settling_steps, minimum=0)
        require_count("task.horizon", self.horizon)

    @property
    def max_steps(self) -> int:
        return self.horizon

    @property
    def schedule(self) -> Schedule:
        in_suite = [name for name, file in start_files().items() if file.parent.name == self.suite]
        if self.suite and self.tasks:
            in_suite = [name for name in self.tasks if name in in_suite] or in_suite
        return Schedule(tuple(in_suite if self.suite else self.tasks or ()), FIRST_REPORT_SEED)

    def labels_of(self, seed: int) -> dict[str, str]:
        return {"task": self.schedule(seed)[0]}

    def adapt(self, episodes: Episodes) -> Episodes:
        """Patch Policy's folders call the images what the simulator does."""
        renamed = {key: name for key, name in CAMERAS.items() if episodes.has(name) and not episodes.has(key)}
        return MappedEpisodes(episodes, renamed) if renamed else episodes

    def obs_keys(self, episodes: Episodes, obs_mode: str | None) -> Sequence[str]:
        return [key for key in self.preset(obs_mode) if key in CAMERAS or episodes.has(key)]

    def fitted_to_all(self, datasets: Sequence[Episodes], settings: DatasetSettings) -> Self:
        """Of several datasets, the first says which tasks are played."""
        return replace(self.fitted_to(datasets[0]), goals_reading=None if self.goals_from else settings.reading())

    def fitted_to(self, episodes: Episodes) -> Self:
        size = image_shape(self.adapt(episodes).require(next(iter(CAMERAS))))[-2]
        return replace(
            self,
            tasks=self.tasks or (None if self.suite else sorted(set(_task_names(episodes)))),
            image_size=self.image_size or size,
            goals_from=self.goals_from or str(episodes.path.absolute()),
        )

    def check_spec(self, spec: Spec) -> None:
        self.require_installed()
        for name in self.tasks or ():
            require_choice("A task of LIBERO's", name, start_files())
        if not self.schedule.tasks:
            raise PfpError("Say which of LIBERO's tasks to play, with task.suite= or task.tasks=[...].")
        super().check_spec(spec)
        if spec.goal and (missing := sorted(set(self.schedule.tasks) - set(self._goals()))):
            raise PfpError(
                f"The policy needs a goal, and task.goals_from={self.goals_from} is no dataset with an episode of "
                f"{missing[0]}. Name one."
            )

    def check_seeds(self, seeds: range) -> None:
        for seed in seeds[-len(self.schedule.tasks) :]:
            task, start = self.schedule(seed)
            if start is not None and start >= (count := len(load_array(start_files()[task]))):
                raise PfpError(
                    f"LIBERO has {count} start states for each of these {len(self.schedule.tasks)} tasks, which the "
                    f"seeds from {FIRST_REPORT_SEED} take in turn. Seed {seeds[-1]} would repeat one. Play fewer."
                )

    def _goals(self) -> dict[str, Frame]:
        if self.goals_from is None or not (path := Path(self.goals_from).expanduser()).exists():
            return {}
        episodes, goals = self.adapt(open_source(path, DatasetSettings(**self.goals_reading or {})).train), {}
        for number, name in enumerate(_task_names(episodes)):
            if name not in goals:
                end = int(episodes.lengths[number])
                goals[name] = {key: image_reader(episodes, key)(number, end - 1, end)[0] for key in CAMERAS}
        return goals

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        size = self.image_size or _USUAL_IMAGE_SIZE
        return partial(LiberoEnv, self.schedule, size, self.settling_steps, self._goals() if keys else {})

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        state = episodes.read("states", episode, 0, 1)[0]
        return {"options": {"task": episodes.episode_metadata(episode)["task"], "state": state}}


def _task_names(episodes: Episodes) -> list[str]:
    if "task" not in episodes.episode_metadata(0):
        raise PfpError(f"{episodes.path} is neither LIBERO's TASK_demo.hdf5 files nor folders TASK/demo_N/.")
    return episode_labels(episodes, "task", "The attribute")
