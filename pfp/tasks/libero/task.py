"""LIBERO's suites of tasks."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_choice, require_count
from pfp.core.spec import Spec
from pfp.data.episodes import Episodes
from pfp.data.kinds.image import image_reader, image_shape
from pfp.data.mapping import MappedEpisodes
from pfp.data.sampling.goals import episode_labels
from pfp.data.sampling.split import open_source
from pfp.data.settings import DatasetSettings
from pfp.sim.base import Frame
from pfp.sim.workers import EnvFactory
from pfp.tasks.base import FIRST_REPORT_SEED, SimulatedTask
from pfp.tasks.cameras import require_names
from pfp.tasks.libero.env import (
    CAMERAS,
    SUITES,
    LiberoEnv,
    Schedule,
    load_start_states,
    require_meshes,
    start_files,
    tasks_of_suite,
)

_DEFAULT_IMAGE_SIDE = 128


@dataclass(frozen=True)
class LiberoTask(SimulatedTask):
    """Some of LIBERO's tasks, which the episodes take in turn.

    Attributes:
        suite: Plays this suite's tasks.
        tasks: Plays these tasks. With `suite` too, it plays those of them that are in the suite, or the whole suite if
            none is. With neither, the dataset's tasks are played.
        image_size: The side of the images in pixels. None takes the dataset's.
        settling_steps: How many steps without motion precede an episode.
        horizon: The most steps in an episode.
        goals_from: A dataset. A task's goal is the last frame of its first episode there. None takes the training data.
        goals_reading: The `dataset.*` settings that `goals_from` is read with.
    """

    suite: str | None = None
    tasks: Sequence[str] | None = None
    image_size: int | None = None
    settling_steps: int = 20
    horizon: int = 600
    goals_from: str | None = None
    goals_reading: dict[str, Any] | None = None

    name = "libero"
    control_hz = 20
    metric = "success_rate"
    has_goals = True
    obs_presets = {"rgb": ("ee_states", "gripper_states", *CAMERAS)}  # noqa: RUF012
    state_key = "ee_states"
    state_layout = ("position", "axis_angle")
    action_layout = ("delta_position", "delta_axis_angle", "gripper")
    position_unit = "m"
    replay_tolerance = 0.01
    packages = ("hf-libero", "robosuite", "mujoco")
    extra = ("libero", "libero")

    def __post_init__(self) -> None:
        if self.suite:
            require_choice("task.suite", self.suite, SUITES)
        require_names("task.tasks", self.tasks)
        if self.image_size is not None:
            require_count("task.image_size", self.image_size, minimum=8)
        require_count("task.settling_steps", self.settling_steps, minimum=0)
        require_count("task.horizon", self.horizon)

    @property
    def max_steps(self) -> int:
        return self.horizon

    @property
    def schedule(self) -> Schedule:
        """Which task and start each seed stands for."""
        played = list(self.tasks or ())
        if self.suite:
            suite_tasks = tasks_of_suite(self.suite)
            played = [task for task in played if task in suite_tasks] or suite_tasks
        return Schedule(tuple(played), FIRST_REPORT_SEED)

    def unused_settings(self, obs_keys: Collection[str], has_data_path: bool) -> dict[str, str]:
        # `image_size` always has an effect, since the videos are made of the cameras' images.
        unused = super().unused_settings(obs_keys, has_data_path)
        suite_tasks = tasks_of_suite(self.suite) if self.suite else []
        if self.tasks and suite_tasks and set(self.tasks).isdisjoint(suite_tasks):
            unused["tasks"] = f"none of them is in task.suite={self.suite}, so that whole suite is played"
        if has_data_path:
            unused["goals_reading"] = "training replaces it with the dataset.* settings, or with their defaults"
        return unused

    def labels_of(self, seed: int) -> dict[str, str]:
        return {"task": self.schedule.episode_of(seed).task}

    def instruction_of(self, seed: int) -> str:
        """Word the task's name, as LIBERO does for its benchmark and its files."""
        return re.sub(r"^[A-Z_]+SCENE\d+_", "", self.schedule.episode_of(seed).task).replace("_", " ")

    def adapt(self, episodes: Episodes) -> Episodes:
        """Rename the images of Patch Policy's folders, which use the simulator's names and not the files'."""
        stored_names = {key: name for key, name in CAMERAS.items() if episodes.has(name) and not episodes.has(key)}
        return MappedEpisodes(episodes, stored_names) if stored_names else episodes

    def obs_keys(self, episodes: Episodes, obs_mode: str | None) -> Sequence[str]:
        """Observe both cameras, and those of the preset's vectors that the dataset has."""
        return [key for key in self.keys_of_mode(obs_mode) if key in CAMERAS or episodes.has(key)]

    def fitted_to_all(self, datasets: Sequence[Episodes], settings: DatasetSettings) -> Self:
        """Fit the task to the first dataset, which alone says which tasks are played."""
        goals_reading = None if self.goals_from else settings.reading()
        return replace(self.fitted_to(datasets[0]), goals_reading=goals_reading)

    def fitted_to(self, episodes: Episodes) -> Self:
        recorded_side = image_shape(self.adapt(episodes).require("agentview_rgb"))[-2]
        tasks = self.tasks
        if not tasks and not self.suite:
            tasks = sorted(set(_task_of_each_episode(episodes)))
        return replace(
            self,
            tasks=tasks,
            image_size=self.image_size or recorded_side,
            goals_from=self.goals_from or str(episodes.path.absolute()),
        )

    def require_installed(self) -> None:
        try:
            super().require_installed()
            require_meshes()
        except PfpError as error:
            raise PfpError(f"{error} To train without, set rollout.episodes=0 rollout.final_episodes=0.") from error

    def check_spec(self, spec: Spec) -> None:
        self.require_installed()
        for task in self.tasks or ():
            require_choice("A task of LIBERO's", task, start_files())
        if not self.schedule.tasks:
            raise PfpError("Say which of LIBERO's tasks to play, with task.suite= or task.tasks=[...].")
        super().check_spec(spec)
        if spec.goal:
            self._require_goals()

    def check_seeds(self, seeds: range) -> None:
        """Refuse more episodes than there are fixed start states."""
        schedule = self.schedule
        n_tasks = len(schedule.tasks)
        for seed in seeds[-n_tasks:]:  # Each task's last seed takes its highest start.
            episode = schedule.episode_of(seed)
            if episode.start_index is None:
                continue
            n_starts = len(load_start_states(episode.task))
            if episode.start_index >= n_starts:
                raise PfpError(
                    f"LIBERO has {n_starts} start states for each of these {n_tasks} tasks, which the "
                    f"seeds from {FIRST_REPORT_SEED} take in turn. Seed {seeds[-1]} would repeat one. Play fewer."
                )

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        image_size = self.image_size or _DEFAULT_IMAGE_SIDE
        goals = self._read_goals() if keys else {}
        return partial(LiberoEnv, self.schedule, image_size, self.settling_steps, goals)

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        # A state precedes its step's action, so a first frame that follows its action shows the second state.
        shown_step = 1 if episodes.metadata.get("observed_after_action") else 0
        state = episodes.read("states", episode, 0, shown_step + 1)[-1]
        task = episodes.episode_metadata(episode)["task"]
        return {"options": {"task": task, "state": state, "body_poses": _body_poses(episodes, episode)}}

    def _require_goals(self) -> None:
        tasks_without_goal = sorted(set(self.schedule.tasks) - set(self._read_goals()))
        if tasks_without_goal:
            raise PfpError(
                f"The policy needs a goal, and task.goals_from={self.goals_from} is no dataset with an episode of "
                f"{tasks_without_goal[0]}. Name one."
            )

    def _read_goals(self) -> dict[str, Frame]:
        """Read the goal images of each task in `goals_from`. There are none if that dataset is missing."""
        if self.goals_from is None:
            return {}
        path = Path(self.goals_from).expanduser()
        if not path.exists():
            return {}

        reading = DatasetSettings(**self.goals_reading or {})
        episodes = self.adapt(open_source(path, reading).train)
        goals = {}
        for episode, task in enumerate(_task_of_each_episode(episodes)):
            if task not in goals:
                goals[task] = _last_images(episodes, episode)
        return goals


def _body_poses(episodes: Episodes, episode: int) -> dict[str, NDArray]:
    """Read the (7,) position and quaternion of each body that stands in the episode's `model_file`, if it has one."""
    model_file = episodes.episode_metadata(episode).get("model_file")
    if not model_file:
        return {}
    try:
        bodies = ElementTree.fromstring(model_file).findall("worldbody/body[@name]")
        poses = {body.attrib["name"]: f"{body.get('pos', '0 0 0')} {body.get('quat', '1 0 0 0')}" for body in bodies}
        return {name: np.array(pose.split(), float).reshape(7) for name, pose in poses.items()}
    except (ElementTree.ParseError, ValueError) as error:
        raise episodes.fault("states", episode, f"has a model_file that cannot be read ({error})") from error


def _last_images(episodes: Episodes, episode: int) -> Frame:
    length = int(episodes.lengths[episode])
    return {key: image_reader(episodes, key)(episode, length - 1, length)[0] for key in CAMERAS}


def _task_of_each_episode(episodes: Episodes) -> list[str]:
    if "task" not in episodes.episode_metadata(0):
        raise PfpError(f"{episodes.path} is neither LIBERO's TASK_demo.hdf5 files nor folders TASK/demo_N/.")
    return episode_labels(episodes, "task", "The attribute")
