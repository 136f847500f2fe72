"""From a command's settings to a task's demonstrations, the same way for training, inspecting and checking."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pfp.core.errors import PfpError
from pfp.core.registry import build, names
from pfp.core.spec import Goal, Spec
from pfp.data.checks.faults import find_faults, find_notes
from pfp.data.checks.settling import settled
from pfp.data.columns import kind_of
from pfp.data.episodes import Episodes, are_one_rate
from pfp.data.inference import infer_spec, infer_video_spec, possible_actions
from pfp.data.sampling.rigid_motion import rigid_motion
from pfp.data.sampling.split import Source, Split, open_source, split_sources
from pfp.data.settings import DataSettings
from pfp.data.unlabelled import UnlabelledEpisodes
from pfp.tasks.base import SimulatedTask, Task

log = logging.getLogger(__name__)

_VIDEO_RATES_APART = 1.5


@dataclass
class TaskData:
    """`videos` are the places in `sources` of the datasets without actions, for a model that learns from those."""

    settings: DataSettings
    task: Task
    sources: Sequence[Source]
    videos: Collection[int] = ()

    @classmethod
    def open(cls, settings: DataSettings, allow_videos: bool = False) -> "TaskData":
        """Where the settings name no task, it is the one that the dataset was collected in, or else `real`."""
        task: Task = build("task", settings.task or {"name": "real"})
        keys = list(settings.obs_keys or ())
        if isinstance(task, SimulatedTask) and not keys:
            keys += task.preset(settings.obs_mode)  # Refuses a wrong mode before any data is fetched.
        keys += ["pcd_color"] * settings.dataset.use_pc_color
        sources = [open_source(path, settings.dataset) for path in settings.paths or task.data_paths(keys)]
        videos = [
            index
            for index, own in enumerate(sources)
            if allow_videos and _is_video(own.train, settings.dataset.future_states)
        ]
        if len(videos) == len(sources) and settings.dataset.action_layout:
            videos = []  # The future states are the targets, as for any other policy.
        for index in videos:
            log.info("%s has no actions, so only its frames are learnt from.", sources[index].train.path)
        if len(videos) == len(sources):
            return cls(settings, build("task", {"name": "real"}), sources, videos)
        labelled = [own.train for index, own in enumerate(sources) if index not in videos]
        if not settings.task and (name := labelled[0].metadata.get("task")) in names("task"):
            task = build("task", {"name": name, **labelled[0].metadata.get("task_identity", {})})
        task = task.fitted_to_all(labelled, settings.dataset)
        adapted = [own if index in videos else own.map(task.adapt) for index, own in enumerate(sources)]
        return cls(settings, task, adapted, videos)

    def infer_spec(self, for_policy: bool = True, loaded: Spec | None = None) -> Spec:
        """From the first dataset with actions, which the others must fit. `settled` explains the arguments."""
        rate = self._one_rate()
        settings, labelled = self.settings, [own for index, own in enumerate(self.sources) if index not in self.videos]
        if not labelled:
            if settings.goal.source:
                raise PfpError("Videos alone are trained on without goal.source.")
            lengths = settings.n_obs_steps, settings.n_pred_steps
            return infer_video_spec(self.sources[0].train, settings.obs_keys, settings.dataset, *lengths)
        first = labelled[0].train
        obs_keys = settings.obs_keys or self.task.obs_keys(first, settings.obs_mode)
        if not settings.proprioception:
            obs_keys = [key for key in obs_keys if kind_of(first.require(key)) != "vector"]
            if not obs_keys:
                raise PfpError("proprioception=false leaves nothing to observe. Set obs_mode=rgb or obs_mode=pcd.")
        for source in labelled:
            self.task.check_data(source.train, obs_keys)
        dataset = self.task.complete(replace(settings.dataset, control_hz=rate), obs_keys)
        spec, goal = infer_spec(first, obs_keys, dataset, settings.n_obs_steps, settings.n_pred_steps), settings.goal
        rigid_motion(spec, dataset.rigid_motion)  # Refused now, while an undeclared layout is still None.
        spec = settled(spec, [source.train for source in labelled], dataset, for_policy, loaded)
        shown = tuple(item.key for item in spec.observations if item.kind != "vector") or spec.keys
        return replace(spec, goal=Goal(goal.source, shown, goal.frames, goal.min_gap)) if goal.source else spec

    def _one_rate(self) -> float | None:
        """In Hz, where the settings or the datasets state one."""
        if self.settings.dataset.control_hz:
            return self.settings.dataset.control_hz
        datasets = [(index, side) for index, own in enumerate(self.sources) for side in (own.train, own.valid) if side]
        rates = [rate for _, episodes in datasets for rate in episodes.rates]
        of_actions = [rate for index, episodes in datasets if index not in self.videos for rate in episodes.rates]
        # Videos teach only what moves how, so they need be only about as fast.
        if not are_one_rate(of_actions) or (rates and max(rates) > _VIDEO_RATES_APART * min(rates)):
            each = "; ".join(f"{episodes.rates} in {episodes.path}" for _, episodes in datasets if episodes.rates)
            raise PfpError(
                f"The data was recorded at different rates, in Hz: {each}. Train on them apart or, to take all of it "
                "for one rate anyway, set dataset.control_hz."
            )
        return of_actions[0] if of_actions else None

    def split(self, spec: Spec, seen: Collection[str] = ()) -> Split:
        dataset = self.settings.dataset
        augmentations = list(filter(None, [self.task.augmentation(), rigid_motion(spec, dataset.rigid_motion)]))
        as_unlabelled = partial(UnlabelledEpisodes, spec=spec)
        sources = [own.map(as_unlabelled) if index in self.videos else own for index, own in enumerate(self.sources)]
        return split_sources(sources, spec, dataset, augmentations, self.settings.goal.task_by, seen)

    def has_whole_actions(self, spec: Spec) -> bool:
        """Whether they are stored as integers, and so are to be sent as whole numbers."""
        labelled = [source.train for index, source in enumerate(self.sources) if index not in self.videos]
        return bool(labelled) and all(episodes.require(spec.action_key).dtype.kind in "iub" for episodes in labelled)

    def faults(self, data: Split, spec: Spec) -> list[str]:
        """What a new run refuses."""
        labelled = [source.train for index, source in enumerate(self.sources) if index not in self.videos]
        of_task = [fault for episodes in labelled for fault in self.task.data_faults(episodes, spec)]
        return of_task + find_faults(data.labelled(), spec, self.settings.dataset)

    def notes(self, data: Split, spec: Spec) -> list[str]:
        return [] if spec.action_group else find_notes(data.labelled(), spec)


def _is_video(episodes: Episodes, future_states: bool) -> bool:
    return not (future_states or possible_actions(episodes))
