"""The contract of a task: where its demonstrations come from, and which simulator scores a model.

`Task` is a source of demonstrations, and `SimulatedTask` adds a simulator. To write a task, subclass one of them as a
frozen dataclass. Its fields become the `task.*` config keys. pusht/task.py is a short, complete example.
"""

import json
import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from numpy.typing import NDArray

from pfp.core.errors import PfpError, require_choice, require_extra
from pfp.core.processes import usable_cores
from pfp.core.spec import Spec
from pfp.data.corrections import POLICY
from pfp.data.episodes import Episodes
from pfp.data.mapping import MappedEpisodes
from pfp.data.observed import infer_obs_keys
from pfp.data.sampling.split import Source
from pfp.data.sampling.windows import Augmentation
from pfp.data.settings import DatasetSettings
from pfp.data.writing.lerobot.naming import former_names
from pfp.sim.base import Frame
from pfp.sim.footprint import Footprint
from pfp.sim.workers import EnvFactory
from pfp.tasks import compatibility

log = logging.getLogger(__name__)

# An episode's seed decides its start. Demonstrations take seeds from 0, and these two ranges follow, so that no start
# is shared between training, choosing the best checkpoint and reporting a result.
FIRST_SELECTION_SEED = 50_000
FIRST_REPORT_SEED = 100_000

MAX_DEFAULT_ENVS = 8

Expert = Callable[[Frame], NDArray]  # Plays one episode: it takes each frame in turn, and returns the action.
_Task = TypeVar("_Task", bound="Task")


@dataclass(frozen=True)
class Task:
    """A source of demonstrations, with no simulator. Every hook has a default.

    Training calls them in this order: `data_paths`, `fitted_to_all`, `adapt`, `further_data`, `obs_keys`, `check_data`,
    `complete`, `augmentation` and `data_faults`.
    """

    name: ClassVar[str]  # As in `task=NAME`.
    internal_fields: ClassVar[tuple[str, ...]] = ()  # The task's own methods set these. No config holds them.

    def config(self) -> dict[str, Any]:
        """Return the name and the fields as JSON values, from which the registry builds this task again."""
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        stored = {key: value for key, value in settings.items() if key not in self.internal_fields}
        return json.loads(json.dumps({"name": self.name, **stored}, default=asdict))

    def data_paths(self, keys: Collection[str]) -> list[Path]:
        """List the datasets to train on when the user gives no `data_path`. They must have the columns `keys`."""
        return [self.data_path(keys)]

    def data_path(self, keys: Collection[str] = ()) -> Path:
        """Locate the task's dataset: `$PFP_DATA/<name>` if that exists, or else `default_data(keys)`."""
        return self.provided_data() or self.default_data(keys)

    def provided_data(self) -> Path | None:
        """Return `$PFP_DATA/<name>`, if that exists."""
        data_root = os.environ.get("PFP_DATA")
        if not data_root:
            return None
        folder = Path(data_root).expanduser()
        if not folder.is_dir():
            raise PfpError(f"PFP_DATA is {data_root}, which is not a folder. Fix or unset it.")
        return folder / self.name if (folder / self.name).exists() else None

    def default_data(self, keys: Collection[str]) -> Path:
        """Download or collect a dataset that has at least the columns `keys`, and return its path."""
        raise PfpError(f"task={self.name} has no data of its own. Pass data_path=.")

    def fitted_to(self, episodes: Episodes) -> Self:
        """Return this task with its unset fields filled in from how the dataset was recorded."""
        return self

    def fitted_to_all(self, datasets: Sequence[Episodes], settings: DatasetSettings) -> Self:
        """Fit the task to every dataset, and refuse datasets that disagree. They were read with `settings`.

        What `pfp run` recorded says nothing of a simulator's settings, so it goes by the others.
        """
        demonstrations = [episodes for episodes in datasets if not _is_recorded_by_run(episodes)]
        fitted_tasks = [self.fitted_to(episodes) for episodes in demonstrations or datasets]
        reference = fitted_tasks[0]
        for task in fitted_tasks[1:]:
            if task != reference:
                differing = [key for key, value in task.config().items() if value != reference.config()[key]]
                raise PfpError(
                    f"The datasets were recorded with different task.{differing[0]}. Set it, or use task=real."
                )
        return reference

    def with_goals_set_apart_by(self, source: Source, settings: DatasetSettings) -> Self:
        """Return the task with its goals taken from the validation folder of `source`, if it has both."""
        return self

    def adapt(self, episodes: Episodes) -> Episodes:
        """Return the dataset with any columns that the task derives or renames."""
        return episodes

    def further_data(self, sources: Sequence[Source], keys: Collection[str], settings: DatasetSettings) -> list[Path]:
        """List the datasets that join the adapted `sources` of a user's `data_path`. They have the columns `keys`.

        Refuse any `settings` that do not go with them first, since collecting them may take hours.
        """
        return []

    def obs_keys(self, episodes: Episodes, obs_mode: str | None) -> Sequence[str]:
        """Choose the columns that a model observes, when the user gives no `obs_keys`."""
        return infer_obs_keys(episodes, obs_mode)

    def check_data(self, episodes: Episodes, obs_keys: Sequence[str]) -> None:
        """Raise a `PfpError` if the dataset was not recorded in this task."""

    def complete_dataset_settings(self, settings: DatasetSettings, obs_keys: Sequence[str]) -> DatasetSettings:
        """Fill in the `dataset.*` settings that the user left unset and the task knows, such as the layouts."""
        return settings

    def augmentation(self) -> Augmentation | None:
        """Return a function that varies a training batch by a symmetry of the task, if one is switched on."""
        return None

    def reflection(self) -> Callable[[str, NDArray], NDArray] | None:
        """Return the function that reflects a column's frames, if `augmentation` does that and nothing else.

        The mirrored frames' features can then be cached too. `pfp.data.sampling.mirror` chooses the samples.
        """
        return None

    def data_faults(self, episodes: Episodes, spec: Spec) -> Iterator[str]:
        """Yield each reason why a model trained on this dataset would be scored wrongly. A new run refuses any."""
        return iter(())

    def unused_settings(self, obs_keys: Collection[str], has_data_path: bool) -> dict[str, str]:
        """Name the `task.*` settings that cannot take effect, each with the reason. pfp refuses one that was typed.

        `obs_keys` are the columns that are observed. `has_data_path` says that the task's own data is not used.
        A reason completes the sentence "task.KEY has no effect, because ...".
        """
        return {}


class SimulatedTask(Task):
    """A task with a simulator, in which models are scored and demonstrations are collected and replayed.

    A subclass must supply the four attributes that have no default, the six properties that raise, and `env_factory`.
    A constant does for a property, as in `max_steps = 300`. Supply `expert` too if demonstrations can be collected.
    """

    metric: ClassVar[str]  # Chooses the best checkpoint: "success_rate", "score" or one of `other_metrics`.
    position_unit: ClassVar[str]  # Of the positions in the state, such as "m" or "px".
    replay_tolerance: ClassVar[float]  # How far a replayed position may drift from the recorded one, in that unit.
    packages: ClassVar[tuple[str, ...]]  # The simulator's packages, whose versions each result records.

    extra: ClassVar[tuple[str, str] | None] = None  # A module that the simulator needs, and pfp's extra that has it.
    has_goals: ClassVar[bool] = False  # Whether the simulator's `reset` gives a goal frame, as `info["goal"]`.
    orders: ClassVar[tuple[str, ...]] = ()  # Each `info["order"]` in which the task's parts can be finished.
    explores: ClassVar[bool] = False  # Whether the expert only explores, so that failed episodes are kept too.
    expert_corrects: ClassVar[bool] = False  # Whether the expert can take over from a policy, in any state.
    footprint: ClassVar[Footprint | None] = None  # Set it only if simulators in one process share no state.

    @property
    def control_hz(self) -> float | None:
        """The number of actions in a simulated second, or None if it is unknown."""
        raise NotImplementedError

    @property
    def max_steps(self) -> int:
        """The number of actions after which an episode is cut off."""
        raise NotImplementedError

    @property
    def obs_presets(self) -> Mapping[str, Sequence[str]]:
        """The columns that each `obs_mode` observes. The first mode is the default."""
        raise NotImplementedError

    @property
    def state_key(self) -> str:
        """The column that holds the robot's state."""
        raise NotImplementedError

    @property
    def state_layout(self) -> Sequence[str]:
        """The parts of that column, as in `dataset.state_layout`. It is empty if they are unknown."""
        raise NotImplementedError

    @property
    def action_layout(self) -> Sequence[str]:
        """The parts of an action, as in `dataset.action_layout`. It is empty if they are unknown."""
        raise NotImplementedError

    @property
    def other_metrics(self) -> Sequence[str]:
        """More numbers in a step's info that `rollout.metric` may name. Of each, more is better."""
        return ()

    # The simulator

    def env_factory(self, keys: Collection[str] = (), videos: bool = False) -> EnvFactory:
        """Return a function that builds the simulator. It is pickled, and called in each worker process.

        Args:
            keys: The columns that will be read. The simulator may leave out any other that needs a renderer.
            videos: Whether the simulator's `render` will be called.
        """
        raise NotImplementedError

    @property
    def default_num_envs(self) -> int:
        """The number of simulators that run side by side, unless the user sets it. Rollouts may choose more."""
        return min(usable_cores(), MAX_DEFAULT_ENVS)

    def footprint_with(self, keys: Collection[str]) -> Footprint | None:
        """Return `footprint`, or None if a simulator that observes `keys` needs a process of its own.

        So does one that renders them with OpenGL: its context takes a GPU's memory, which a footprint does not count.
        """
        return self.footprint

    def require_installed(self) -> None:
        """Raise a `PfpError` that says what to install, if the simulator's package is missing."""
        if self.extra:
            module, extra_name = self.extra
            require_extra(f"task={self.name}", extra_name, module)

    def keys_of_mode(self, obs_mode: str | None) -> Sequence[str]:
        """Return the columns that `obs_mode` observes. None stands for the default mode."""
        mode = obs_mode or next(iter(self.obs_presets))
        require_choice(f"With task={self.name}, obs_mode", mode, self.obs_presets)
        return self.obs_presets[mode]

    # Collecting and replaying demonstrations

    def expert(self, seed: int) -> Expert:
        """Return a new scripted expert for the episode `seed`."""
        raise PfpError(f"task={self.name} has no scripted expert, so its demonstrations cannot be collected.")

    def for_recording(self) -> Self:
        """Return the variant of this task in which demonstrations are collected and replayed."""
        return self

    def recorded_keys(self, keys: Sequence[str] | None) -> Sequence[str]:
        """List the columns to record when `keys` are asked for. None asks for all that need no renderer."""
        if keys:
            return keys
        make_env = self.env_factory()
        return list(make_env().observation_space)

    def recording_metadata(self) -> dict[str, Any]:
        """Describe a collected dataset. This is stored with it, and `fitted_to` reads it back."""
        return {"task": self.name, "control_hz": self.control_hz, "demonstrator": "scripted"}

    def recorded_start(self, episodes: Episodes, episode: int) -> dict[str, Any]:
        """Return the keywords with which the simulator's `reset` restores the start of a recorded episode."""
        if "seed" not in episodes.columns:
            raise PfpError(f"{episodes.path} has no column 'seed', from which task={self.name} restores a scene.")
        return {"seed": int(episodes.read("seed", episode, 0, 1).item())}

    # Scoring a model

    def for_model(self, trained_on: Collection[str]) -> Self:
        """Return the variant of this task that scores a model which has seen the episodes with these digests."""
        return self

    def env_factory_with_goals(self, keys: Collection[str], videos: bool) -> EnvFactory:
        """Return `env_factory` for a model that needs goals. Override it where making them is costly."""
        return self.env_factory(keys, videos)

    def check_spec(self, spec: Spec) -> None:
        """Raise a `PfpError` if a model with this spec cannot act in the simulator."""
        self.require_installed()
        env = self.env_factory(spec.raw_keys)()
        simulator_name = f"The {self.name} simulator"
        compatibility.require_observations(spec, env, self.has_goals, simulator_name)
        compatibility.require_action_size(spec, env, simulator_name)
        compatibility.require_action_layout(spec, self.action_layout, simulator_name)
        compatibility.require_control_rate(spec, self.control_hz, simulator_name)
        if spec.language and self.instruction_of(FIRST_REPORT_SEED) is None:
            raise PfpError(
                f"{simulator_name} gives no instructions, which a policy with language.encoder needs. Train without "
                "rollouts: rollout.episodes=0. If it is your own, give its task an `instruction_of`."
            )

    def check_seeds(self, seeds: range) -> None:
        """Raise a `PfpError` if these episodes cannot be played, as when there are too few stored starts."""

    def check_seeds_disjoint(self, selection: range, reported: range) -> None:
        """Raise a `PfpError` if a seed that chooses the best checkpoint gives the same episode as a reported one."""

    def labels_of(self, seed: int) -> dict[str, str]:
        """Label the episode `seed` before it starts. Results are broken down by each label."""
        return {}

    def instruction_of(self, seed: int) -> str | None:
        """Return the sentence that says what to do in the episode `seed`, if the task has sentences."""
        return None

    # The hooks of `Task`, answered from the simulator

    def adapt(self, episodes: Episodes) -> Episodes:
        """Give a LeRobot copy of this task's demonstrations the simulator's names back."""
        if episodes.metadata.get("task") != self.name:
            return episodes
        renamed = former_names(episodes.columns, {key for keys in self.obs_presets.values() for key in keys})
        return MappedEpisodes(episodes, renamed) if renamed else episodes

    def obs_keys(self, episodes: Episodes, obs_mode: str | None) -> Sequence[str]:
        return self.keys_of_mode(obs_mode)

    def check_data(self, episodes: Episodes, obs_keys: Sequence[str]) -> None:
        env = self.for_recording().env_factory()()  # Without cameras: training alone needs no renderer.
        target_key = "action" if episodes.has("action") else self.state_key
        compatibility.require_recorded_in(episodes, self.name)
        compatibility.require_recorded_mode(episodes, obs_keys, self.obs_presets, self.name)
        compatibility.require_columns(episodes, env, obs_keys, target_key, self.name)

    def complete_dataset_settings(self, settings: DatasetSettings, obs_keys: Sequence[str]) -> DatasetSettings:
        state_layout = settings.state_layout
        if not state_layout and self.state_key in obs_keys:
            state_layout = list(self.state_layout)
        action_layout = settings.action_layout or list(self.action_layout)
        return replace(
            settings,
            state_layout=state_layout or None,
            action_layout=action_layout or None,
            control_hz=settings.control_hz or self.control_hz,
        )


def _is_recorded_by_run(episodes: Episodes) -> bool:
    return "task" not in episodes.metadata and POLICY in episodes.episode_metadata(0)


def with_recorded_settings(task: _Task, episodes: Episodes, unrecorded: Mapping[str, Any]) -> _Task:
    """Fill in a task's unset fields from a dataset's `task_settings`, as `fitted_to` usually does.

    Args:
        task: A field that is None is unset. One that is set stays, with a warning if the dataset differs.
        episodes: The dataset.
        unrecorded: The fields to fill in, each with the value to take if the dataset does not record it.
    """
    recorded = episodes.metadata.get("task_settings", {})
    chosen = {}
    for name, fallback in unrecorded.items():
        configured = task.config()[name]
        if configured is None:
            chosen[name] = recorded.get(name, fallback)
            continue
        chosen[name] = configured
        as_square = [configured, configured]  # An image's one side stands for its height and its width.
        if name in recorded and recorded[name] not in (configured, as_square):
            log.warning("task.%s is %s, but %s was recorded with %s.", name, configured, episodes.path, recorded[name])
    return replace(task, **chosen)
