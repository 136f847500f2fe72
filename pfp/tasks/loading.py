"""From a command's settings to a task's demonstrations, the same way for training, inspecting and checking."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from pfp.core.columns import DataDescription
from pfp.core.errors import PfpError, suggest
from pfp.core.registry import build, names
from pfp.core.spec import Goal, Spec
from pfp.data.checks.faults import find_faults, find_notes
from pfp.data.checks.refine_spec import refine_spec_from_values
from pfp.data.column_names import entry_names
from pfp.data.columns import declare_columns, declare_only_cloud, inherit_kinds, is_training_only, require_kind
from pfp.data.description import describe_dataset, describe_videos, find_action_offset
from pfp.data.earlier_training import EarlierTraining, episode_digests
from pfp.data.episodes import Episodes, are_one_rate
from pfp.data.infer_spec import infer_spec, infer_video_spec, possible_actions
from pfp.data.instructions import distinct_instructions
from pfp.data.kinds import KINDS
from pfp.data.mapping import mapped_names
from pfp.data.mixing import require_same_cameras
from pfp.data.numbering import EpisodeChoice
from pfp.data.sampling.rigid_motion import rigid_motion
from pfp.data.sampling.split import Source, Split, open_source, open_sources, split_sources
from pfp.data.settings import DatasetSettings, DataSettings
from pfp.data.training_columns import TrainingColumns
from pfp.data.unlabelled import UnlabelledEpisodes
from pfp.data.window_lengths import Pace, observed_frames
from pfp.tasks.base import SimulatedTask, Task
from pfp.tasks.releases import task_for_release

log = logging.getLogger(__name__)

# Videos teach only what moves how, so their rate may differ from the other data's by up to this factor.
_MAX_VIDEO_RATE_RATIO = 1.5


@dataclass
class TaskData:
    """A task and its opened datasets. Call `open`, then `infer_spec`, then `split`.

    Attributes:
        settings: What the user asked for.
        task: The task, fitted to the datasets.
        sources: The datasets, with the columns that the task derives.
        videos: The indices in `sources` of the datasets that have no actions. The others are called labelled.
        declared_columns: The further columns that the model reads in training.
        imitates: Whether the model learns to act as the data does.
        unscored: Why no episode is played in the simulator that the settings name, if the data is another's.
    """

    settings: DataSettings
    task: Task
    sources: Sequence[Source]
    videos: Collection[int] = ()
    declared_columns: Sequence[str] = ()
    imitates: bool = True
    unscored: str | None = None

    @classmethod
    def open(
        cls,
        settings: DataSettings,
        allow_videos: bool = False,
        declared_columns: Sequence[str] = (),
        imitates: bool = True,
        earlier: EarlierTraining | None = None,
        finds_releases: bool = True,
    ) -> "TaskData":
        """Open the user's datasets, or else the task's. `allow_videos` is for a model that learns without actions.

        Unless the model `imitates`, failed episodes are kept. If the settings name no task, it is the one that the data
        was collected in, or else `real`. `earlier` is of a trained model that the data is read for. `finds_releases`
        lets a paper's released dataset change the task, as `task_for_release` does.
        """
        task: Task = build("task", settings.task or {"name": "real"})
        keys = needed_keys(task, settings)  # First, so that a wrong obs_mode is refused before any data is fetched.
        paths = settings.paths or task.data_paths(keys)

        def is_imitated(episodes: Episodes) -> bool:
            is_video = allow_videos and not settings.dataset.future_states and not possible_actions(episodes)
            return imitates and not is_video and not (isinstance(task, SimulatedTask) and task.explores)

        sources = open_sources(paths, settings.dataset, is_imitated, earlier)
        _declare_columns(sources, settings.dataset, declared_columns)
        videos = _find_videos(sources, settings.dataset) if allow_videos else []
        labelled = _labelled_datasets(sources, videos)
        if not labelled:
            return cls(settings, build("task", {"name": "real"}), sources, videos, declared_columns, imitates)

        if not settings.task:
            task = _recorded_task(labelled[0]) or task
        unscored = None
        if finds_releases:
            task, unscored = task_for_release(task, labelled, has_obs_keys=bool(settings.obs_keys))
        first_source = next(source for source in sources if source.train is labelled[0])
        task = task.with_goals_set_apart_by(first_source, settings.dataset)
        task = task.fitted_to_all(labelled, settings.dataset)
        adapted = [source if index in videos else source.map(task.adapt) for index, source in enumerate(sources)]
        if settings.paths:
            with_actions = [source for index, source in enumerate(adapted) if index not in videos]
            adapted += _open_further_data(task, with_actions, keys, settings.dataset, declared_columns)
        first = _labelled_datasets(adapted, videos)[0]
        if settings.obs_mode == "pcd" or settings.dataset.crop_box or settings.dataset.use_pc_color:
            declare_only_cloud(first, "key")
        elif isinstance(task, SimulatedTask) and "pcd" in task.obs_presets:
            declare_only_cloud(first, "task")
        return cls(settings, task, adapted, videos, declared_columns, imitates, unscored)

    @property
    def _labelled(self) -> list[Episodes]:
        return _labelled_datasets(self.sources, self.videos)

    @property
    def _validation_folders(self) -> list[Episodes]:
        sources = [source for index, source in enumerate(self.sources) if index not in self.videos]
        return [source.valid for source in sources if source.valid and source.valid.path != source.train.path]

    @property
    def has_data_path(self) -> bool:
        """Whether the data is the user's, and not the task's own."""
        return bool(self.settings.paths or self.task.provided_data())

    @property
    def trim_idle(self) -> bool | None:
        """`dataset.trim_idle`. It is left to the values only in a user's data: a task's own is its benchmark's."""
        typed = self.settings.dataset.trim_idle
        return typed if self.has_data_path else bool(typed)

    def infer_spec(self, for_policy: bool = True, loaded: Spec | None = None) -> Spec:
        """Work out what a model observes and outputs, from the first labelled dataset. The others must fit it.

        Args:
            for_policy: False for a world model, which reads no layouts.
            loaded: The spec of the model whose weights the run starts from, if there is one.
        """
        settings = self.settings
        control_hz = self._common_control_hz()
        labelled = self._labelled
        if not labelled:
            return self._infer_video_spec()

        if loaded:
            inherit_kinds(labelled[0], loaded)
        obs_keys = self._choose_obs_keys(labelled[0])
        if not settings.obs_keys and not isinstance(self.task, SimulatedTask):
            require_same_cameras(labelled, obs_keys)
        for episodes in (*labelled, *self._validation_folders):
            self.task.check_data(episodes, obs_keys)
        dataset_settings = self.task.complete_dataset_settings(
            replace(settings.dataset, control_hz=control_hz), obs_keys
        )
        has_sensors = any(_is_sensor(labelled[0], key) for key in obs_keys)
        spec = infer_spec(labelled[0], obs_keys, dataset_settings, *self._window(has_sensors))
        # Called for its refusals, which must come while an undeclared layout is still None.
        rigid_motion(spec, dataset_settings.rigid_motion)
        spec = refine_spec_from_values(spec, labelled, dataset_settings, for_policy, loaded)
        return self._with_goal(spec)

    def _infer_video_spec(self) -> Spec:
        settings = self.settings
        if settings.goal.source:
            raise PfpError("Videos alone are trained on without goal.source.")
        return infer_video_spec(self.sources[0].train, settings.obs_keys, settings.dataset, *self._window(True))

    def _window(self, has_sensors: bool) -> tuple[int, int]:
        """Count the observed frames and the predicted actions."""
        settings = self.settings
        return settings.n_obs_steps or observed_frames(has_sensors), settings.n_pred_steps or self.pace.predicted_steps

    @property
    def pace(self) -> Pace:
        simulated_hz = self.task.control_hz if isinstance(self.task, SimulatedTask) else None
        datasets = self._labelled or [source.train for source in self.sources]
        return Pace.of(datasets, self._common_control_hz() or simulated_hz, self.settings.dataset.subs_factor)

    def _choose_obs_keys(self, episodes: Episodes) -> Sequence[str]:
        obs_keys: Sequence[str] | None = self.settings.obs_keys
        if not obs_keys:  # What only training reads is never asked of the robot.
            preset = self.task.obs_keys(episodes, self.settings.obs_mode)
            obs_keys = [key for key in preset if not is_training_only(episodes, key)]
        if self.settings.proprioception:
            return obs_keys
        if not all(map(episodes.has, obs_keys)):  # The task says why. The name of an unobserved column would not.
            self.task.check_data(episodes, obs_keys)
        sensor_keys = [key for key in obs_keys if _is_sensor(episodes, key)]
        if not sensor_keys:
            raise PfpError(
                f"proprioception=false leaves nothing to observe of {', '.join(obs_keys)}. Choose an obs_mode that has "
                "a camera or a cloud, or set proprioception=true."
            )
        return sensor_keys

    def _with_goal(self, spec: Spec) -> Spec:
        """Add the goal, if there is one. It is shown by the images and clouds or, without those, by the vectors."""
        goal = self.settings.goal
        if not goal.source:
            return spec
        sensor_keys = tuple(observation.key for observation in spec.sensors)
        return replace(spec, goal=Goal(goal.source, sensor_keys or spec.keys, goal.frames, goal.min_gap))

    def _common_control_hz(self) -> float | None:
        """Return the rate that the settings or the datasets state, and refuse datasets that disagree."""
        if self.settings.dataset.control_hz:
            return self.settings.dataset.control_hz
        all_rates: list[float] = []
        action_rates: list[float] = []
        descriptions = []
        for index, source in enumerate(self.sources):
            for episodes in (source.train, source.valid):
                if not episodes or not episodes.rates:
                    continue
                all_rates += episodes.rates
                descriptions.append(f"{episodes.rates} in {episodes.path}")
                if index not in self.videos:
                    action_rates += episodes.rates

        are_far_apart = bool(all_rates) and max(all_rates) > _MAX_VIDEO_RATE_RATIO * min(all_rates)
        if are_far_apart or not are_one_rate(action_rates):
            raise PfpError(
                f"The data was recorded at different rates, in Hz: {'; '.join(descriptions)}. A step would "
                "stand for different times, so one policy cannot learn from both. Train on them apart or, "
                f"to take all of it for one rate anyway, set dataset.control_hz={(action_rates or all_rates)[0]:g}."
            )
        return action_rates[0] if action_rates else None

    def split(self, spec: Spec, seen: Collection[str] = ()) -> Split:
        """Split the episodes into training and validation. `seen` are digests of episodes already trained on."""
        dataset_settings = replace(self.settings.dataset, trim_idle=self.trim_idle)
        candidates = [self.task.augmentation(), rigid_motion(spec, dataset_settings.rigid_motion)]
        augmentations = [augmentation for augmentation in candidates if augmentation]
        sources = list(self.sources)
        for index in self.videos:
            sources[index] = sources[index].map(partial(UnlabelledEpisodes, spec=spec))
        task_by = self.settings.goal.task_by
        return split_sources(
            sources, spec, dataset_settings, augmentations, task_by, seen, self.declared_columns, self.imitates
        )

    def instructions(self) -> set[str]:
        """Collect the sentences of every episode that has actions."""
        sources = [source for index, source in enumerate(self.sources) if index not in self.videos]
        datasets = [episodes for source in sources for episodes in (source.train, source.valid) if episodes]
        return set().union(*map(distinct_instructions, datasets))

    def entry_names(self, spec: Spec) -> dict[str, list[str]]:
        """Say what the data calls the entries of the observed vectors and of the actions, where it does."""
        names = {}
        for episodes in reversed(self._labelled):  # The first dataset's order is the one that is trained on.
            for key in (*(vector.key for vector in spec.vectors), spec.action_key):
                if entries := entry_names(episodes, key):
                    names[key] = entries
        return names

    def describe(self, spec: Spec) -> DataDescription:
        """Describe the columns that the spec uses, by the first labelled dataset that names the most of them."""
        if not self._labelled:
            return describe_videos(self.sources[0].train, spec)
        keys = (*spec.keys, spec.action_key)
        episodes = max(self._labelled, key=lambda dataset: sum(bool(entry_names(dataset, key)) for key in keys))
        typed = self.settings.dataset
        unit = self.task.position_unit if isinstance(self.task, SimulatedTask) else None
        return describe_dataset(episodes, spec, typed, self.task.complete_dataset_settings(typed, spec.keys), unit)

    def excluded_digests(self, spec: Spec) -> set[str]:
        """Identify the episodes in `dataset.exclude_episodes`, unless they cannot be read or a copy of them is used."""
        if not any(source.train.options.choice.excluded for source in self.sources):
            return set()
        excluded: set[str] = set()
        used: set[str] = set()
        for index, source in enumerate(self.sources):
            path = self.settings.paths[index] if index < len(self.settings.paths) else source.train.path
            with suppress(PfpError):  # What is wrong with an excluded episode must not stop the run.
                dataset = self.settings.dataset
                names = mapped_names(source.train, dataset.columns)
                stored = open_source(path, dataset, is_mixed=True, choice=EpisodeChoice(), names=names).train
                choice = EpisodeChoice(excluded=source.train.options.choice.excluded)
                for number, digest in episode_digests(stored, spec.action_key).items():
                    (used if choice.includes(number) else excluded).add(digest)
        return excluded - used

    def action_lead(self, spec: Spec) -> int:
        """Return by how many steps `dataset.action_offset` goes beyond the lateness that the data shows."""
        typed = self.settings.dataset
        if typed.action_offset is None or not self._labelled:
            return 0
        try:
            shown = [find_action_offset(data, spec, replace(typed, action_offset=None)) for data in self._labelled]
        except PfpError:  # The values leave it open, and the key has settled it.
            return 0
        return typed.action_offset - max(lateness.value for lateness in shown)

    def has_whole_actions(self, spec: Spec) -> bool:
        """Tell whether the actions are stored as integers, and so must be sent to a robot as whole numbers."""
        dtypes = [episodes.require(spec.action_key).dtype for episodes in self._labelled]
        return bool(dtypes) and all(dtype.kind in "iub" for dtype in dtypes)

    def faults(self, data: Split, spec: Spec) -> list[str]:
        """List the problems in the data for which a new run is refused."""
        faults: list[str] = []
        for episodes in self._labelled:
            faults += self.task.data_faults(episodes, spec)
        return faults + find_faults(data.labelled(), spec, self.settings.dataset)

    def notes(self, data: Split, spec: Spec) -> list[str]:
        """List the oddities in a policy's data that deserve only a warning."""
        is_world_model = bool(spec.action_group)
        return [] if is_world_model else find_notes(data.labelled(), spec)


def _is_sensor(episodes: Episodes, key: str) -> bool:
    return KINDS[require_kind(episodes, key).value].is_sensor


def _declare_columns(sources: Sequence[Source], settings: DatasetSettings, declared_columns: Sequence[str]) -> None:
    datasets = [episodes for source in sources for episodes in (source.train, source.valid) if episodes]
    for section in ("kinds", "intrinsics"):
        for name in getattr(settings, section):
            if not any(episodes.has(name) for episodes in datasets):
                raise PfpError(f"dataset.{section}.{name} names no column. {suggest(name, datasets[0].columns)}")
    for episodes in datasets:
        declare_columns(episodes, settings, TrainingColumns(declared_columns, settings.sample_weight).names)


def _open_further_data(
    task: Task, given: Sequence[Source], keys: Collection[str], settings: DatasetSettings, declared: Sequence[str]
) -> list[Source]:
    """Open what the task adds to the user's datasets. The keys that say how to read those are not meant for it."""
    sources = [open_source(path, DatasetSettings()) for path in task.further_data(given, keys, settings)]
    for source in sources:
        declare_columns(source.train, DatasetSettings(), TrainingColumns(declared, settings.sample_weight).names)
    return [source.map(task.adapt) for source in sources]


def needed_keys(task: Task, settings: DataSettings) -> list[str]:
    """List the columns that the task's own data must have."""
    keys = list(settings.obs_keys or ())
    if not keys and isinstance(task, SimulatedTask):
        keys += task.keys_of_mode(settings.obs_mode)
    if settings.dataset.use_pc_color:
        keys.append("pcd_color")
    return keys


def _find_videos(sources: Sequence[Source], settings: DatasetSettings) -> list[int]:
    """Return the indices of the datasets that have nothing to serve as actions."""
    if settings.future_states:
        return []
    videos = [index for index, source in enumerate(sources) if not possible_actions(source.train)]
    if len(videos) == len(sources) and settings.action_layout:
        return []  # The future states are the targets, as for any other policy.
    for index in videos:
        log.info("%s has no actions, so only its frames are learnt from.", sources[index].train.path)
    return videos


def _labelled_datasets(sources: Sequence[Source], videos: Collection[int]) -> list[Episodes]:
    return [source.train for index, source in enumerate(sources) if index not in videos]


def _recorded_task(episodes: Episodes) -> Task | None:
    """Build the task that the dataset was collected in, if it names one that pfp knows."""
    name = episodes.metadata.get("task")
    if name not in names("task"):
        return None
    return build("task", {"name": name, **episodes.metadata.get("task_identity", {})})
